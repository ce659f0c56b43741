package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/graftbox/graftbox"
	"github.com/graftbox/graftbox/branded"
)

func commandRows() []row {
	return []row{{
		number: 16, name: "cli-enqueue", title: "graftbox enqueue, a million lines", headline: rate,
		method: "The command reads a file of JSON Lines, each with a job of 50 bytes, into a new volume. It is timed from its start to its exit.",
		contenders: []contender{{name: subject, run: func(t *trial) {
			enqueueByCommand(t, plainJobs(), t.scaled(1_000_000))
			t.Sample[rate] = 1 / t.Sample[cost]
			delete(t.Sample, cost)
		}}},
	}}
}

// program returns the graftbox command, which the first trial that needs it builds.
func (t *trial) program() string {
	path := filepath.Join(t.Scratch, "graftbox")
	if _, err := os.Stat(path); err != nil {
		build := exec.Command("go", "build", "-buildvcs=false", "-o", path, "./cmd/graftbox")
		build.Dir = repository()
		if output, err := build.CombinedOutput(); err != nil {
			t.Fatalf("building the graftbox command: %v: %s", err, output)
		}
	}
	return path
}

// costOfCommand measures the graftbox command as it makes so many operations.
func (t *trial) costOfCommand(operations int, stdout io.Writer, args ...string) {
	var stderr bytes.Buffer
	cmd := exec.Command(t.program(), args...)
	cmd.Env = []string{"PATH=" + os.Getenv("PATH")} // the user's own bus and bucket must stay out of it
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = stdout, &stderr, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	var peak float64
	t.costOf(operations, func() {
		t.must(cmd.Start())
		exited := make(chan error)
		go func() { exited <- cmd.Wait() }()
		// The peak that wait4 reports starts at the parent's, so the child's own is read while it lives.
		for tick := time.Tick(5 * time.Millisecond); ; {
			resident, _ := peakResident(cmd.Process.Pid) // it fails once the child has gone
			peak = max(peak, resident)
			select {
			case <-tick:
			case err := <-exited:
				if err != nil {
					t.Fatalf("graftbox %s: %v: %s", args[0], err, &stderr)
				}
				return
			}
		}
	})
	t.Sample[peakMemory] = peak
}

func enqueueByCommand(t *trial, k jobKind, n int) {
	dir, lines := t.TempDir(), filepath.Join(t.TempDir(), "jobs.jsonl")
	t.must(writeLines(lines, k, n))
	t.costOfCommand(n, io.Discard, "enqueue", dir, lines)
	t.expect("jobs", t.open(graftbox.Options{Dir: dir}).unsettled(), n)
}

func writeLines(path string, k jobKind, n int) error {
	type line struct {
		Queue     string     `json:"queue"`
		Payload   string     `json:"payload"`
		Name      string     `json:"name,omitzero"`
		Version   branded.ID `json:"version,omitzero"`
		Key       string     `json:"key,omitzero"`
		NotBefore time.Time  `json:"not_before,omitzero"`
	}
	f, err := os.Create(path)
	if err != nil {
		return err
	}
	buffered := bufio.NewWriter(f)
	encoder := json.NewEncoder(buffered)
	for i := 0; i < n && err == nil; i++ {
		in := k.job(i)
		err = encoder.Encode(line{in.Queue, string(in.Payload), in.Name, in.Version, in.Key, in.NotBefore})
	}
	return errors.Join(err, buffered.Flush(), f.Sync(), f.Close())
}

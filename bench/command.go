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
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = stdout, &stderr, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	t.costOf(operations, func() {
		if err := cmd.Run(); err != nil {
			t.Fatalf("graftbox %s: %v: %s", args[0], err, &stderr)
		}
	})
	// Linux starts a child's peak at its parent's, so this is never below what the trial holds.
	t.Sample[peakMemory] = float64(cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss << 10)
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

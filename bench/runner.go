package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// trialTimeout, with a multiple of -duration, ends a trial that hangs.
const trialTimeout = 10 * time.Minute

// runRow gives each contender its turns. The order reverses with each round, so
// that a drift in the machine's speed favours nobody.
func runRow(ctx context.Context, r row, s settings, scratch string) rowResult {
	result := rowResult{Number: r.number, Name: r.name, Title: r.title, Method: r.method, Headline: r.headline}
	var order []int
	for i, c := range r.contenders {
		result.Contenders = append(result.Contenders, contenderResult{Name: c.name})
		order = append(order, i)
	}
	for round := range s.Rounds {
		for _, i := range order {
			c, sofar := r.contenders[i], &result.Contenders[i]
			if round > 0 && (r.long || c.once || sofar.Skipped != "" || sofar.Failed != "") {
				continue
			}
			sofar.add(runTrial(ctx, assignment{settings: s, Row: r.name, Contender: c.name, Scratch: scratch}))
		}
		slices.Reverse(order)
	}
	result.judge(r.targets)
	return result
}

func runTrial(ctx context.Context, a assignment) (out outcome) {
	ctx, cancel := context.WithTimeout(ctx, trialTimeout+100*a.Duration)
	defer cancel()
	cmd, err := a.command(ctx)
	if err == nil {
		err = errors.Join(os.Mkdir(a.dir(), 0o700), os.Chmod(a.dir(), 0o711), flushFilesystem(a.Scratch))
	}
	if err != nil {
		return outcome{Failed: err.Error()}
	}
	defer os.RemoveAll(a.dir())
	output, err := cmd.Output()
	if err == nil {
		err = json.Unmarshal(output, &out)
	}
	if err != nil {
		return outcome{Failed: fmt.Sprint("the trial's process: ", errors.Join(err, ctx.Err()))}
	}
	return out
}

// flushFilesystem keeps one trial from paying for what the last left unwritten.
func flushFilesystem(dir string) error {
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer f.Close()
	return unix.Syncfs(int(f.Fd()))
}

const assignmentVariable = "GRAFTBOX_BENCH_TRIAL"

// An assignment tells a child process what to do.
type assignment struct {
	settings
	Row, Contender string
	// Scratch lasts for the whole run.
	Scratch string
	// Victim, if set, makes the child a writer that is there to be killed.
	Victim *victim
}

// An outcome is a child's answer.
type outcome struct {
	Sample          sample
	Version         string
	Skipped, Failed string
}

func (a assignment) dir() string { return filepath.Join(a.Scratch, "trial") }

func (a assignment) command(ctx context.Context) (*exec.Cmd, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	encoded, err := json.Marshal(a)
	cmd := exec.CommandContext(ctx, self)
	cmd.Env = append(os.Environ(), assignmentVariable+"="+string(encoded))
	cmd.Stderr = os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd, err
}

// serveParent returns at once unless this process is a child. Then it does its assignment and exits.
func serveParent() {
	encoded := os.Getenv(assignmentVariable)
	if encoded == "" {
		return
	}
	t := newTrial()
	t.run(func() {
		t.must(json.Unmarshal([]byte(encoded), &t.assignment))
		if t.Victim != nil {
			t.Victim.run(t)
			return
		}
		rows, err := choose(suite(t.Wide), t.Row, t.Contender)
		t.must(err)
		rows[0].contenders[0].run(t)
	})
	if err := json.NewEncoder(os.Stdout).Encode(t.outcome); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
	os.Exit(0)
}

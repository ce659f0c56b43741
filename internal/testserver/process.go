package testserver

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"time"
)

const (
	startTimeout = 60 * time.Second
	// Another process can take a port between FreeAddr and the server's bind.
	portAttempts = 4
)

// Process is a child that dies with its parent.
type Process struct {
	cmd    *exec.Cmd
	exited chan struct{}
}

// Spawn starts cmd. The caller must Kill it.
func Spawn(cmd *exec.Cmd) (*Process, error) {
	p := &Process{cmd: cmd, exited: make(chan struct{})}
	dieWithParent(cmd)
	started := make(chan error)
	go func() {
		// The parent-death signal fires when the forking thread ends, so that
		// thread is held for as long as the child lives.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(p.exited)
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait() // the status stays in cmd.ProcessState
		}
	}()
	return p, <-started
}

// Kill sends SIGKILL and waits for the process to end. It may be called again.
func (p *Process) Kill() {
	if p == nil {
		return
	}
	_ = p.cmd.Process.Kill() // fails only if it has ended already
	<-p.exited
}

// Exited is closed once the process has ended.
func (p *Process) Exited() <-chan struct{} { return p.exited }

// spawnServer starts cmd with its output in logPath, and waits until ready.
func spawnServer(cmd *exec.Cmd, logPath string, ready func() bool) (*Process, error) {
	log, err := os.Create(logPath)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	p, err := Spawn(cmd)
	if err != nil {
		return nil, err
	}
	if err := p.await(ready); err != nil {
		p.Kill()
		output, _ := os.ReadFile(logPath)
		return nil, fmt.Errorf("%s %w:\n%s", cmd.Path, err, strings.TrimSpace(string(output)))
	}
	return p, nil
}

func (p *Process) await(ready func() bool) error {
	deadline := time.After(startTimeout)
	for !ready() {
		select {
		case <-p.exited:
			return errors.New("exited while starting")
		case <-deadline:
			return errors.New("did not become ready")
		case <-time.After(10 * time.Millisecond):
		}
	}
	return nil
}

// onFreePort calls start with fresh addresses until it succeeds.
func onFreePort(t T, start func(addr string) error) {
	t.Helper()
	var err error
	for range portAttempts {
		if err = start(FreeAddr(t)); err == nil {
			return
		}
	}
	must(t, err)
}

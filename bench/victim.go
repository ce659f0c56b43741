package main

import (
	"bufio"
	"fmt"
	"syscall"
	"time"

	"github.com/graftbox/graftbox"
)

// A victim is a process that adds history to a volume, and is then killed with the volume open.
type victim struct {
	Dir     string
	Commits int
}

const victimReady = "ready\n"

func (v victim) run(t *trial) {
	t.open(graftbox.Options{Dir: v.Dir}).makeHistory(v.Commits, 64)
	fmt.Print(victimReady)
	time.Sleep(trialTimeout)
}

func (v victim) writeAndKill(t *trial) {
	a := t.assignment
	a.Victim = &v
	cmd, err := a.command(t.ctx)
	t.must(err)
	output, err := cmd.StdoutPipe()
	t.must(err)
	t.must(cmd.Start())
	answer, _ := bufio.NewReader(output).ReadString('\n')
	t.must(cmd.Process.Signal(syscall.SIGKILL))
	_ = cmd.Wait() // it reports the kill
	if answer != victimReady {
		t.Fatalf("the writer failed before it was killed: %s", answer)
	}
}

package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/graftbox/graftbox/worker"
)

const (
	// exitPermanent is EX_DATAERR of sysexits.h: the input is at fault, so a retry is no use.
	exitPermanent = 65
	// killDelay is how long a command has between SIGTERM and SIGKILL.
	killDelay = time.Second
	// reasonBytes is how much of a failed command's standard error is kept with the job.
	reasonBytes = 1 << 10
)

// jobCommand is a program that does jobs.
type jobCommand struct {
	argv           []string
	stdout, stderr io.Writer
}

// newJobCommand refuses a program that is not there, before it can use up any job's attempts.
func newJobCommand(argv []string, stdout, stderr io.Writer) (*jobCommand, error) {
	if _, err := exec.LookPath(argv[0]); err != nil {
		return nil, fmt.Errorf("%w; the command runs with no shell, so for a pipeline write -- sh -c '...'", err)
	}
	return &jobCommand{argv, stdout, stderr}, nil
}

func (c *jobCommand) run(ctx context.Context, job worker.Job) error {
	env, err := jobEnvironment(job)
	if err != nil {
		return worker.Permanent(err)
	}
	var complaint tail
	cmd := exec.CommandContext(ctx, c.argv[0], c.argv[1:]...)
	cmd.Env = append(os.Environ(), env...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(job.Payload), c.stdout, io.MultiWriter(&complaint, c.stderr)
	// In a group of its own, the command outlives a Ctrl-C by its grace period, and
	// a time-out also ends what it started.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM) }
	cmd.WaitDelay = killDelay

	err = cmd.Run()
	if ctx.Err() != nil && cmd.Process != nil {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) // the group is usually gone
	}
	switch {
	case err == nil, errors.Is(err, exec.ErrWaitDelay): // it succeeded, and left a child with its output
		return nil
	case ctx.Err() != nil:
		err = fmt.Errorf("%w: %w", context.Cause(ctx), err)
	}
	if text := bytes.TrimSpace(complaint); len(text) > 0 {
		err = fmt.Errorf("%w: %s", err, text)
	}
	if cmd.ProcessState.ExitCode() == exitPermanent {
		return worker.Permanent(err)
	}
	return err
}

// jobEnvironment sets every variable, also an empty one, so that none is inherited.
func jobEnvironment(job worker.Job) ([]string, error) {
	if strings.ContainsRune(job.Name+job.Key, 0) {
		return nil, errors.New("the job's name or key holds a NUL byte, which no environment variable can")
	}
	if job.Headers == nil {
		job.Headers = map[string]string{}
	}
	headers, err := json.Marshal(job.Headers)
	return []string{
		"GRAFTBOX_JOB_ID=" + job.ID.String(),
		"GRAFTBOX_QUEUE=" + job.Queue,
		"GRAFTBOX_NAME=" + job.Name,
		"GRAFTBOX_VERSION=" + job.Version.String(),
		"GRAFTBOX_KEY=" + job.Key,
		"GRAFTBOX_HEADERS=" + string(headers),
		"GRAFTBOX_ATTEMPT=" + strconv.Itoa(job.Attempt),
		"GRAFTBOX_GROUP=" + job.Group.String(),
		"GRAFTBOX_LSN=" + strconv.FormatUint(uint64(job.LSN), 10),
		"GRAFTBOX_RECORDED_AT=" + job.RecordedAt.UTC().Format(time.RFC3339Nano),
	}, err
}

// tail keeps the last reasonBytes of what is written to it.
type tail []byte

func (t *tail) Write(b []byte) (int, error) {
	*t = append(*t, b...)
	*t = (*t)[max(len(*t)-reasonBytes, 0):]
	return len(b), nil
}

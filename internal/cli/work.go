package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/graftbox/graftbox"
	"github.com/graftbox/graftbox/bus"
	"github.com/graftbox/graftbox/internal/control"
	"github.com/graftbox/graftbox/internal/record"
	"github.com/graftbox/graftbox/outbox"
	"github.com/graftbox/graftbox/volume"
	"github.com/graftbox/graftbox/worker"
)

// workFlags are the settings of one worker.
type workFlags struct {
	queue, bus, remote  string
	untilEmpty, ordered bool
	concurrency         int
	maxAttempts         int
	timeout, grace      time.Duration
}

func (a *app) workCommand() *cobra.Command {
	var f workFlags
	cmd := &cobra.Command{
		Use:   "work [DIR] --queue QUEUE [flags] -- COMMAND...",
		Short: "Run a command once for each job",
		Long: `Run COMMAND once for each job, with no shell. The payload is its standard input, and the
rest is in GRAFTBOX_JOB_ID, GRAFTBOX_QUEUE, GRAFTBOX_NAME, GRAFTBOX_VERSION, GRAFTBOX_KEY,
GRAFTBOX_HEADERS, GRAFTBOX_ATTEMPT, GRAFTBOX_GROUP, GRAFTBOX_LSN and GRAFTBOX_RECORDED_AT.

Exit status 0 settles the job, and 65 makes it a dead letter at once. Any other has it
tried again later.

With DIR, this process is the volume's writer, and works its jobs. Without DIR, it
works every volume's jobs on --bus, beside the applications that write them.`,
		Example: `  graftbox work data --queue email --until-empty -- ./send-email
  graftbox work --bus valkey://127.0.0.1:6379 --queue email --concurrency 8 -- ./send-email`,
		DisableFlagsInUseLine: true,
	}
	cmd.RunE = a.runs(func(ctx context.Context, args []string) error {
		dash := cmd.ArgsLenAtDash()
		if dash < 0 || dash > 1 || dash == len(args) {
			return usagef("put the command after --, and at most a directory before it")
		}
		var dir string
		if dash == 1 {
			dir = args[0]
		}
		f.bus = busURL(f.bus)
		if err := f.check(dir); err != nil {
			return err
		}
		return a.work(ctx, dir, &f, args[dash:])
	})
	flags := cmd.Flags()
	flags.StringVarP(&f.queue, "queue", "q", "", "the `queue` to work (required)")
	flags.BoolVar(&f.untilEmpty, "until-empty", false, "stop once every job that is due is done or dead")
	flags.BoolVar(&f.ordered, "ordered", false, "run the jobs of one name one at a time, in order")
	flags.IntVarP(&f.concurrency, "concurrency", "c", 1, "how many commands run at once")
	flags.IntVar(&f.maxAttempts, "max-attempts", worker.DefaultMaxAttempts, "how often a job may fail before it is a dead letter")
	flags.DurationVar(&f.timeout, "timeout", worker.DefaultTimeout, "when a command is stopped; 0 for never")
	flags.DurationVar(&f.grace, "grace", worker.DefaultGracePeriod, "how long running commands may take after a signal to stop")
	_ = cmd.MarkFlagRequired("queue")
	remoteFlag(cmd, &f.remote)
	busFlag(cmd, &f.bus)
	return cmd
}

func (f *workFlags) check(dir string) error {
	switch err := record.CheckQueueName(f.queue); {
	case err != nil:
		return usageError{err}
	case dir == "" && f.bus == "":
		return usagef("give a directory, or --bus, to take jobs from")
	case dir == "" && f.remote != "":
		return usagef("--remote goes with a directory")
	case f.concurrency < 1 || f.maxAttempts < 1:
		return usagef("--concurrency and --max-attempts must be at least 1")
	case f.timeout < 0 || f.grace < 0:
		return usagef("--timeout and --grace must not be negative")
	}
	return needDir(dir)
}

func (a *app) work(ctx context.Context, dir string, f *workFlags, argv []string) error {
	// With --json, standard output is the summary's alone.
	output := a.stdout
	if a.json {
		output = a.stderr
	}
	command, err := newJobCommand(argv, output, a.stderr)
	if err != nil {
		return err
	}
	var monitor worker.Monitor
	options := []worker.Option{
		worker.Concurrency(f.concurrency), worker.MaxAttempts(f.maxAttempts), worker.Timeout(f.timeout),
		worker.GracePeriod(f.grace), worker.Logger(a.logger()), worker.Observe(&monitor),
	}
	if f.ordered {
		options = append(options, worker.Ordered())
	}
	if dir == "" {
		err = workBus(ctx, f, command.run, options)
	} else {
		err = a.workDir(ctx, dir, f, command.run, options)
	}
	if err != nil {
		return err
	}

	stats := monitor.Stats()
	if a.json {
		err = a.printJSON(map[string]uint64{"done": stats.Done, "failed_attempts": stats.Failed, "dead": stats.Dead})
	} else {
		a.notef("%s done, %s, %s.", count(stats.Done, "job"), count(stats.Failed, "failed attempt"), count(stats.Dead, "dead letter"))
	}
	switch {
	case err != nil || !f.untilEmpty:
		return err
	case ctx.Err() != nil:
		return fmt.Errorf("stopped before the queue was empty: %w", context.Cause(ctx))
	case stats.Dead > 0:
		return errors.New("some jobs are dead letters: 'graftbox jobs VOLUME --state dead' lists them")
	}
	return nil
}

func workBus(ctx context.Context, f *workFlags, handler worker.Handler, options []worker.Option) error {
	b, err := bus.Open(f.bus)
	if err != nil {
		return err
	}
	if f.untilEmpty {
		options = append(options, worker.UntilEmpty())
	}
	return errors.Join(worker.Run(ctx, b, f.queue, handler, options...), b.Close())
}

func (a *app) workDir(ctx context.Context, dir string, f *workFlags, handler worker.Handler, options []worker.Option) error {
	// A worker that waits for jobs may be the first to open its volume.
	opts := graftbox.Options{Dir: dir, Remote: f.remote, Bus: f.bus, MustExist: f.untilEmpty}
	return a.withVolume(ctx, opts, func(box *graftbox.Box) error {
		handler := newerWins(box.Outbox(), handler)
		if !f.untilEmpty {
			return box.Work(ctx, f.queue, handler, options...)
		}
		if box.Volume().Queue(f.queue) == (volume.QueueStatus{Name: f.queue}) {
			a.notef("The volume has never had a job for queue %s.", f.queue)
		}
		if err := box.Drain(ctx, f.queue, handler, options...); !errors.Is(err, ctx.Err()) {
			return err
		}
		return nil
	}, func(control.Client) error {
		return fmt.Errorf("an application has %s open: leave out DIR, and give --bus with the bus that it publishes to", dir)
	})
}

// newerWins skips a stale version, and remembers one that has run. The command
// runs outside the transaction, so that a conflict does not run it again.
func newerWins(ob *outbox.Outbox, run worker.Handler) worker.Handler {
	remember := ob.Handler(func(context.Context, *volume.Tx, worker.Job) error { return nil })
	return func(ctx context.Context, job worker.Job) error {
		if job.Version.IsZero() {
			return run(ctx, job)
		}
		applied, ok, err := ob.LastApplied(ctx, job.Queue, job.Name)
		if err == nil && (!ok || job.Version.NewerThan(applied.Version)) {
			err = run(ctx, job)
		}
		if err != nil {
			return err
		}
		return remember(ctx, job)
	}
}

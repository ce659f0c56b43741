package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/graftbox/graftbox"
	"github.com/graftbox/graftbox/internal/control"
	"github.com/graftbox/graftbox/internal/record"
	"github.com/graftbox/graftbox/volume"
)

// batchesInFlight is how far submitting may run ahead of the disk and the bucket.
const batchesInFlight = 8

// loaded says exactly what a run of enqueue committed.
type loaded struct {
	control.Enqueued
	// CommittedLine is the last line of the committed part of the input, or 0.
	CommittedLine int `json:"committed_line"`
	// UnknownLine is the last of the lines after it that may yet land, or 0.
	UnknownLine int `json:"unknown_line,omitempty"`
}

func (a *app) enqueueCommand() *cobra.Command {
	var remoteURL, bus, queue string
	cmd := &cobra.Command{
		Use:   "enqueue DIR [FILE]",
		Short: "Commit jobs from JSON Lines",
		Long: `Commit a job for each line of FILE, or of standard input. The volume is created if need be.

Each line is an object with the fields queue, payload, name, version, key, headers and
not_before. A string payload is stored as its text, and any other value as it was typed.
A job whose key was used in the last 24 hours is skipped.

A bad line stops the load. The lines before it are committed, and none after it.`,
		Example: `  echo '{"queue":"email","payload":{"to":"ada@example.com"}}' | graftbox enqueue data
  graftbox enqueue data jobs.jsonl --queue email --remote s3://bucket/orders`,
		Args: takes(1, 2),
		RunE: a.runs(func(ctx context.Context, args []string) error {
			if err := needDir(args[0]); err != nil {
				return err
			}
			if err := record.CheckQueueName(queue); queue != "" && err != nil {
				return usageError{err}
			}
			opts, err := writing(args[0], remoteURL)
			if err != nil {
				return err
			}
			opts.Bus = busURL(bus)
			opts.MustExist, opts.ManualDrain = false, opts.Bus == ""
			return a.enqueue(ctx, opts, append(args, "-")[1], queue)
		}),
	}
	cmd.Flags().StringVarP(&queue, "queue", "q", "", "the `queue` for lines that name none")
	remoteFlag(cmd, &remoteURL)
	busFlag(cmd, &bus)
	return cmd
}

// openInput opens a file, or standard input for "-", and gives its size if that is known.
func (a *app) openInput(path string) (input io.ReadCloser, totalBytes int64, err error) {
	if path == "-" {
		return io.NopCloser(a.stdin), unknownTotal, nil
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, 0, err
	}
	info, err := file.Stat()
	switch {
	case err != nil:
		return nil, 0, errors.Join(err, file.Close())
	case info.IsDir():
		return nil, 0, errors.Join(fmt.Errorf("%s is a directory, and FILE must be a file: the volume comes first", path), file.Close())
	case info.Mode().IsRegular():
		return file, info.Size(), nil
	}
	return file, unknownTotal, nil
}

func (a *app) enqueue(ctx context.Context, opts graftbox.Options, path, queue string) error {
	input, totalBytes, err := a.openInput(path)
	if err != nil {
		return err
	}
	defer input.Close()
	if path == "-" && isTerminal(a.stdin) {
		a.notef("Reading jobs from the terminal, one JSON object on each line. End with Ctrl-D.")
		totalBytes = 0
	}
	var total *loaded
	load := func(submit submitter) (err error) {
		shown := a.newProgress("enqueueing", totalBytes)
		defer shown.end()
		total = new(loaded)
		return total.load(ctx, io.TeeReader(input, shown), queue, submit)
	}
	err = a.withVolume(ctx, opts,
		func(box *graftbox.Box) error { return load(submitTo(box.Volume())) },
		func(client control.Client) error { return load(submitThrough(client)) })
	if total == nil {
		return err
	}
	summary := "Enqueued " + count(total.Jobs, "job")
	if total.Duplicates > 0 {
		summary += ", and skipped " + count(total.Duplicates, "duplicate")
	}
	if err != nil {
		err = fmt.Errorf("%w\n%s", err, total.extent())
	}
	return errors.Join(err, a.result(total, "%s.", summary))
}

func (l *loaded) extent() string {
	switch {
	case l.UnknownLine > 0:
		return fmt.Sprintf("Every line before line %d is committed. Lines %[1]d to %d may or may not be, and no later line is.", l.CommittedLine+1, l.UnknownLine)
	case l.CommittedLine > 0:
		return fmt.Sprintf("Every line up to line %d is committed, and no later line is: go on with 'tail -n +%d'.", l.CommittedLine, l.CommittedLine+1)
	}
	return "Nothing is committed."
}

// submitter starts to commit a batch, and returns how to wait for it. more is
// false if the batch is known to fail, so that no later one may be submitted.
type submitter func(context.Context, []volume.Intent) (wait func() (control.Enqueued, error), more bool)

// An interrupt does not end a wait, which the commit time-out bounds, so that the report is exact.
func submitTo(vol *volume.Volume) submitter {
	return func(ctx context.Context, intents []volume.Intent) (func() (control.Enqueued, error), bool) {
		ctx = context.WithoutCancel(ctx)
		batch := control.Submit(ctx, vol, intents)
		return func() (control.Enqueued, error) { return batch.Wait(ctx) }, !batch.Refused()
	}
}

func submitThrough(client control.Client) submitter {
	return func(ctx context.Context, intents []volume.Intent) (func() (control.Enqueued, error), bool) {
		request := control.Request{Op: control.OpEnqueue, Intents: make([]control.Intent, len(intents))}
		for i, intent := range intents {
			request.Intents[i] = control.Intent(intent)
		}
		var done control.Enqueued
		err := client.Do(context.WithoutCancel(ctx), request, func(reply control.Reply) error {
			done = *reply.Enqueued
			return nil
		})
		return func() (control.Enqueued, error) { return done, err }, err == nil
	}
}

// load parses, submits and waits in three goroutines, so that none waits for another.
func (l *loaded) load(ctx context.Context, input io.Reader, queue string, submit submitter) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()

	// Nothing waits for the parser to end, because a read of a terminal or a pipe cannot be interrupted.
	parsed := make(chan lineBatch, 1)
	var parseErr error
	go func() {
		defer close(parsed)
		parseErr = readBatches(input, queue, func(batch lineBatch) bool {
			select {
			case parsed <- batch:
				return true
			case <-ctx.Done():
				return false
			}
		})
	}()

	submitted := make(chan flight, batchesInFlight)
	waited := make(chan error, 1)
	go func() { waited <- l.await(submitted, stop) }()

	var err error
	for more := true; more; {
		var batch lineBatch
		select {
		case batch, more = <-parsed:
		case <-ctx.Done():
		}
		switch {
		case ctx.Err() != nil:
			err, more = context.Cause(ctx), false
		case !more:
			err = parseErr
		default:
			f := flight{lines: batch.lines}
			f.wait, more = submit(ctx, batch.intents)
			submitted <- f
		}
	}
	close(submitted)
	return cmp.Or(<-waited, err)
}

// flight is a batch that has been submitted.
type flight struct {
	lines []int
	wait  func() (control.Enqueued, error)
}

// await counts what is acknowledged, and calls stop at the first failure.
func (l *loaded) await(submitted <-chan flight, stop func()) (failure error) {
	for f := range submitted {
		if failure != nil { // it was ordered behind a commit whose outcome is unknown
			l.UnknownLine = f.lines[len(f.lines)-1]
			continue
		}
		var done control.Enqueued
		done, failure = f.wait()
		l.Jobs, l.Duplicates = l.Jobs+done.Jobs, l.Duplicates+done.Duplicates
		if n := done.Jobs + done.Duplicates; n > 0 {
			l.CommittedLine = f.lines[n-1]
		}
		if errors.Is(failure, volume.ErrOutcomeUnknown) {
			l.UnknownLine = f.lines[len(f.lines)-1]
		}
		if failure != nil {
			stop()
		}
	}
	return failure
}

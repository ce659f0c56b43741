package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/graftbox/graftbox/outbox"
	"github.com/graftbox/graftbox/volume"
)

// progressInterval spaces the replies of a verification.
const progressInterval = 100 * time.Millisecond

// Target is a volume that this process has open.
type Target struct {
	Volume *volume.Volume
	Outbox *outbox.Outbox
}

// Health joins the volume's health and the outbox's.
func (t Target) Health() error {
	if err := t.Volume.Err(); err != nil {
		return err // the outbox would only repeat it
	}
	return errors.Join(t.Volume.Health(), t.Outbox.Health())
}

// Do implements [Operator].
func (t Target) Do(ctx context.Context, request Request, emit func(Reply) error) error {
	switch request.Op {
	case OpStatus:
		return t.status(ctx, emit)
	case OpJobs:
		return t.jobs(ctx, request, emit)
	case OpLog:
		return t.log(ctx, request, emit)
	case OpVerify:
		return t.verify(ctx, emit)
	case OpEnqueue:
		return t.enqueue(ctx, request, emit)
	case OpRedrive, OpDiscard, OpPause, OpResume:
		if err := t.checkQueue(request.Queue); err != nil {
			return err
		}
		return t.steer(ctx, request, emit)
	}
	return fmt.Errorf("unknown request %.40q: use a graftbox command of the application's version", request.Op)
}

// checkQueue catches a misspelt name, which would otherwise pass for an empty queue.
func (t Target) checkQueue(queue string) error {
	if queues := t.Volume.Queues(); !slices.Contains(queues, queue) {
		return fmt.Errorf("the volume has no queue %.130q; it has %q", queue, queues[:min(len(queues), 20)])
	}
	return nil
}

func (t Target) status(ctx context.Context, emit func(Reply) error) error {
	queues, err := t.Outbox.Stats(ctx)
	if err != nil && t.Volume.Err() == nil { // a volume that has stopped is a finding, not a failure
		return err
	}
	return emit(Reply{Status: statusOf(t.Volume.Status(), queues, t.Health())})
}

func (t Target) jobs(ctx context.Context, request Request, emit func(Reply) error) error {
	queues := t.Volume.Queues()
	if request.Queue != "" {
		if err := t.checkQueue(request.Queue); err != nil {
			return err
		}
		queues = []string{request.Queue}
	}
	// Dead letters come first, so that a long backlog does not hide them.
	for _, state := range []volume.State{volume.Dead, volume.Ready, volume.Scheduled} {
		if len(request.States) > 0 && !slices.Contains(request.States, state.String()) {
			continue
		}
		for _, queue := range queues {
			for entry, err := range t.Volume.Intents(ctx, queue, state) {
				if err == nil {
					err = emit(Reply{Job: JobOf(entry)})
				}
				if err != nil {
					return err
				}
			}
		}
	}
	return nil
}

func (t Target) log(ctx context.Context, request Request, emit func(Reply) error) error {
	status := t.Volume.Status()
	last := status.Head
	if status.Shadow != nil {
		last = status.Fenced
	}
	if !request.Follow && cmp.Or(request.From, status.Oldest) > last {
		return nil
	}
	for commit, err := range t.Volume.Subscribe(ctx, request.From) {
		if err == nil {
			err = emit(Reply{Commit: CommitOf(commit)})
		}
		if err != nil || !request.Follow && commit.LSN >= last {
			return err
		}
	}
	return nil
}

func (t Target) verify(ctx context.Context, emit func(Reply) error) error {
	var reported time.Time
	total, err := t.Volume.Verify(ctx, func(sofar volume.Verified) {
		if time.Since(reported) >= progressInterval {
			reported = time.Now()
			_ = emit(Reply{Verified: new(Verified(sofar))}) // the last one reports a failure
		}
	})
	if err != nil {
		return err
	}
	return emit(Reply{Verified: new(Verified(total))})
}

func (t Target) enqueue(ctx context.Context, request Request, emit func(Reply) error) error {
	intents := make([]volume.Intent, len(request.Intents))
	for i, intent := range request.Intents {
		intents[i] = volume.Intent(intent)
	}
	done, err := Submit(ctx, t.Volume, intents).Wait(ctx)
	return errors.Join(err, emit(Reply{Enqueued: &done}))
}

func (t Target) steer(ctx context.Context, request Request, emit func(Reply) error) (err error) {
	var settled int
	switch op, queue := request.Op, request.Queue; {
	case op == OpPause:
		return t.Outbox.Pause(ctx, queue)
	case op == OpResume:
		return t.Outbox.Resume(ctx, queue)
	case op == OpRedrive && request.AllDead:
		settled, err = t.Outbox.RedriveAll(ctx, queue)
	case op == OpRedrive:
		settled, err = t.Outbox.Redrive(ctx, queue, request.Jobs...)
	case request.AllDead:
		settled, err = t.Outbox.DiscardDead(ctx, queue)
	default:
		settled, err = t.Outbox.Discard(ctx, queue, request.Jobs...)
	}
	return errors.Join(err, emit(Reply{Settled: &settled}))
}

package outbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/graftbox/graftbox/internal/pace"
	"github.com/graftbox/graftbox/volume"
	"github.com/graftbox/graftbox/worker"
)

// drainPoll is how often Drain looks at the queue's depth.
const drainPoll = 5 * time.Millisecond

// Work works this volume's lane of a queue, as worker.Run does, until ctx ends, and
// then returns nil. If the outbox or the volume stops first, it returns the reason.
func (o *Outbox) Work(ctx context.Context, queue string, handler worker.Handler, options ...worker.Option) error {
	o.mu.Lock()
	err := o.writable()
	if err == nil {
		o.working.Add(1)
		defer o.working.Done()
	}
	o.mu.Unlock()
	if err != nil {
		return err
	}

	working, stop := context.WithCancel(ctx)
	defer stop()
	go func() {
		defer stop()
		select {
		case <-working.Done():
		case <-o.open.Done():
		case <-o.committer.Done():
		}
	}()
	options = slices.Concat([]worker.Option{worker.Logger(o.options.Logger)}, options, []worker.Option{worker.OnlyGroup(o.vol.Group())})
	if err := worker.Run(working, o.bus, queue, handler, options...); err != nil || ctx.Err() != nil {
		return err
	}
	return cmp.Or(o.writable(), o.committer.Err())
}

// Drain is Work until the queue has no job that is ready or due: each is done or
// dead, and settled. It waits for jobs that back off, but not for scheduled ones
// whose time is still to come. It fails on a paused queue, and if ctx ends first.
func (o *Outbox) Drain(ctx context.Context, queue string, handler worker.Handler, options ...worker.Option) error {
	working, stop := context.WithCancel(ctx)
	defer stop()
	worked := make(chan error, 1)
	go func() {
		worked <- o.Work(working, queue, handler, options...)
		stop()
	}()
	err := o.awaitEmpty(working, queue)
	stop()
	if workErr := <-worked; workErr != nil || err != nil {
		return cmp.Or(workErr, err)
	}
	o.syncLane(ctx, queue)
	// The depth fell when the last settlement was ordered, which is before it is durable.
	_, err = o.vol.Settle(ctx, nil)
	return err
}

func (o *Outbox) awaitEmpty(ctx context.Context, queue string) error {
	for {
		if o.options.ManualDrain || o.vol.Queue(queue).Ready == 0 {
			if err := o.publishDue(ctx); err != nil && !errors.Is(err, volume.ErrUnavailable) {
				return err
			}
		}
		switch status := o.vol.Queue(queue); {
		case status.Ready == 0:
			return nil
		case status.Paused:
			return fmt.Errorf("queue %s is paused with %d jobs ready: resume it first", queue, status.Ready)
		case o.options.ManualDrain:
			if err := o.committer.Offer(ctx, queue, status.Top); err != nil {
				return err
			}
		}
		if !pace.Sleep(ctx, drainPoll) {
			return ctx.Err()
		}
	}
}

package committer

import (
	"context"
	"errors"
	"fmt"

	"github.com/graftbox/graftbox/bus"
	"github.com/graftbox/graftbox/internal/pace"
	"github.com/graftbox/graftbox/volume"
)

var (
	errPaused     = errors.New("the queue is paused")
	errWindowFull = errors.New("the queue's window is full of earlier jobs")
)

// Offer returns once the bus has every ready intent of the queue up to lsn, which
// must be fenced. It waits for room in the window, and through outages, until ctx ends.
func (c *Committer) Offer(ctx context.Context, queue string, lsn volume.LSN) error {
	l, err := c.lane(queue)
	if err != nil {
		return err
	}
	var obstacle error
	for retries := pace.Backoff(collectGap, c.AuditInterval/2); ; {
		if c.vol.Queue(queue).Paused {
			return errPaused
		}
		reached := false
		err := l.exclusively(ctx, func(ctx context.Context) (err error) {
			reached, err = l.offer(ctx, lsn)
			return err
		})
		switch {
		case reached:
			return nil
		case errors.Is(err, volume.ErrClosed), errors.Is(err, volume.ErrDiverged), errors.Is(err, bus.ErrClosed):
			return err
		case c.Err() != nil:
			return c.Err()
		case err == nil:
			obstacle = errWindowFull
		case ctx.Err() == nil:
			obstacle = err
		}
		if !pace.Sleep(ctx, retries.NextBackOff()) {
			return errors.Join(ctx.Err(), obstacle)
		}
	}
}

func (l *lane) offer(ctx context.Context, lsn volume.LSN) (reached bool, err error) {
	if !l.attached {
		if _, err := l.attach(ctx, mend{create: true}); err != nil {
			return false, err
		}
	}
	l.inDemand = true
	limit := noLimit // the intents of other callers share the batch
	if l.Manual {
		limit = lsn
	}
	if l.cursor < lsn {
		if err := l.fill(ctx, limit); err != nil {
			return false, err
		}
	}
	// With room to spare, fill stopped because nothing more is ready.
	return l.cursor >= lsn || l.room() > 0, nil
}

// Replay counts what became of the unsettled, uncovered intents that were offered.
type Replay struct {
	// Replayed were missing from the bus, and are on it now.
	Replayed int
	// Deduplicated were on it already.
	Deduplicated int
	// Waiting stay in the volume for now: the window is full, or the queue is paused.
	Waiting int
}

// Replay compares the queue's lane with the log, and admits what it lacks.
func (c *Committer) Replay(ctx context.Context, queue string) (r Replay, err error) {
	if status := c.vol.Queue(queue); status.Paused || status.Ready == 0 {
		return Replay{Waiting: int(status.Ready)}, nil
	}
	l, err := c.lane(queue)
	if err != nil {
		return Replay{}, err
	}
	err = l.exclusively(ctx, func(ctx context.Context) (err error) {
		before := l.gauge.published.Load()
		if r.Deduplicated, err = l.attach(ctx, mend{create: true, now: true}); err != nil {
			return err
		}
		if err = l.fill(ctx, noLimit); err != nil {
			return err
		}
		r.Replayed = int(l.gauge.published.Load() - before)
		if l.room() == 0 {
			r.Waiting = max(int(c.vol.Queue(queue).Ready)-r.Replayed-r.Deduplicated, 0)
		}
		if l.cursor > 0 {
			c.vol.MarkPublished(queue, l.cursor)
		}
		return nil
	})
	if err != nil {
		return Replay{}, fmt.Errorf("queue %s: %w", queue, err)
	}
	return r, nil
}

// Sync makes one try to do at once what the lane would do shortly: to settle the
// reports, to remove the entries of settled intents, and to follow a pause.
func (c *Committer) Sync(ctx context.Context, queue string) error {
	l, err := c.lane(queue)
	if err != nil {
		return err
	}
	return l.exclusively(ctx, l.flush)
}

package worker

import (
	"context"
	"sync"
	"time"

	"github.com/graftbox/graftbox/branded"
	"github.com/graftbox/graftbox/bus"
	"github.com/graftbox/graftbox/internal/pace"
)

const (
	emptyPoll = 25 * time.Millisecond
	// settleWait is how long UntilEmpty waits for a writer to act on the last
	// reports, after which it may admit more of its backlog.
	settleWait = 3 * time.Second
)

// readLoop takes jobs that nobody has been given yet.
func (w *worker) readLoop(ctx context.Context) {
	retries, checked := pace.Retries(), time.Now()
	for {
		limit := w.hand.awaitRoom(ctx, w.hand.readRoom)
		if limit == 0 {
			return
		}
		var err error
		// Only other workers claim this one's idle jobs, so it looks for strays itself.
		if w.unsure.Swap(false) || time.Since(checked) > w.claimTimeout {
			checked, err = time.Now(), w.releaseStrays(ctx)
		}
		if err == nil {
			var deliveries []bus.Delivery
			deliveries, err = w.consumer.Read(ctx, limit)
			w.hand.add(deliveries)
		}
		if w.succeeded(ctx, reading, err) {
			retries.Reset()
			continue
		}
		w.unsure.Store(true)
		pace.Sleep(ctx, retries.NextBackOff())
	}
}

// releaseStrays hands back the jobs that the bus gave this worker in a reply that
// never came, before another worker would charge them an attempt.
func (w *worker) releaseStrays(ctx context.Context) error {
	w.claiming.Lock()
	defer w.claiming.Unlock()
	return w.consumer.Release(ctx, w.hand.holdings())
}

// sweepLoop takes jobs that are due again or have lost their worker: from every
// lane at each tick, and from a single lane when the agenda says so.
func (w *worker) sweepLoop(ctx context.Context) {
	timer := time.NewTimer(0)
	defer timer.Stop()
	var nextSweep time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-timer.C:
		case <-w.due.sooner:
		}
		limit := w.hand.awaitRoom(ctx, w.hand.sweepRoom)
		if limit == 0 {
			return
		}
		now := time.Now()
		groups := w.due.take(now)
		if !now.Before(nextSweep) {
			nextSweep = now.Add(w.tick())
			w.sweep(ctx, nil, limit)
		} else if len(groups) > 0 {
			w.sweep(ctx, groups, limit)
		}
		timer.Reset(time.Until(w.due.earliest(nextSweep)))
	}
}

func (w *worker) sweep(ctx context.Context, groups []branded.ID, limit int) {
	request := bus.ClaimRequest{Groups: groups, Limit: limit}
	// An outage silences every worker. The others get time to renew their jobs.
	if time.Since(time.Unix(0, w.failedAt.Load())) > w.claimTimeout {
		request.Idle = w.claimTimeout
	}
	w.claiming.Lock()
	defer w.claiming.Unlock()
	claimed, err := w.consumer.Claim(ctx, request)
	if !w.succeeded(ctx, sweeping, err) {
		w.unsure.Store(true)
		return
	}
	w.hand.add(claimed.Deliveries)
	for group, wait := range claimed.Next {
		w.due.add(group, wait)
	}
}

// awaitEmpty returns errEmpty once there is nothing left to do.
func (w *worker) awaitEmpty(ctx context.Context) error {
	busyAt, reachedAt := time.Now(), time.Now()
	for pace.Sleep(ctx, emptyPoll) {
		backlog, err := w.consumer.Backlog(ctx)
		if err != nil {
			if time.Since(reachedAt) > w.claimTimeout {
				return err
			}
			continue
		}
		reachedAt = time.Now()
		if backlog.Unfinished || len(w.hand.holdings()) > 0 {
			busyAt = time.Now()
		} else if !backlog.Unsettled || time.Since(busyAt) > settleWait {
			return errEmpty
		}
	}
	return ctx.Err()
}

// agenda says when each lane will next have something to claim.
type agenda struct {
	sooner pace.Bell

	mu    sync.Mutex
	times map[branded.ID]time.Time
}

func newAgenda() *agenda {
	return &agenda{sooner: pace.NewBell(), times: make(map[branded.ID]time.Time)}
}

func (a *agenda) add(group branded.ID, wait time.Duration) {
	a.mu.Lock()
	defer a.mu.Unlock()
	at := time.Now().Add(wait)
	if known, ok := a.times[group]; !ok || at.Before(known) {
		a.times[group] = at
		a.sooner.Ring()
	}
}

// take removes and returns the lanes whose time has come.
func (a *agenda) take(now time.Time) (groups []branded.ID) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for group, at := range a.times {
		if !at.After(now) {
			groups = append(groups, group)
			delete(a.times, group)
		}
	}
	return groups
}

// earliest returns the first time on the agenda, or limit if that is sooner.
func (a *agenda) earliest(limit time.Time) time.Time {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, at := range a.times {
		if at.Before(limit) {
			limit = at
		}
	}
	return limit
}

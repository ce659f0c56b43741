package committer

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/graftbox/graftbox/bus"
	"github.com/graftbox/graftbox/internal/pace"
	"github.com/graftbox/graftbox/volume"
)

const (
	// Reports gather for collectGap before they are settled in one commit. While
	// they keep trickling in that doubles, up to trickleGap, so that a steady queue
	// does not cost a sync and a PUT for every few jobs.
	collectGap = 5 * time.Millisecond
	trickleGap = 200 * time.Millisecond
	// idleAudit is how often a lane with nothing to do is checked, in case the bus
	// has gone back to a state that holds settled entries.
	idleAudit = time.Minute
	// idleRetry is how soon that check is tried again if the bus is away.
	idleRetry = 5 * time.Second
)

// lane drains one queue.
type lane struct {
	*Committer
	id       bus.Lane
	wake     pace.Bell // the queue has changed, or a settlement has returned
	reported pace.Bell // a worker in this process has reported
	gauge    gauge

	// turn is a lock that a context can give up on. It guards everything below.
	turn  chan struct{}
	ended bool

	// attached says that window, top and cursor describe the lane on the bus.
	attached bool
	window   window
	top      volume.LSN // the last LSN admitted
	cursor   volume.LSN // the last LSN admitted, or passed over as covered
	// offered is the highest that cursor has been. Earlier entries that turn up in
	// the lane are no news.
	offered volume.LSN

	covered  []volume.Settlement // to go with the next settlement
	settling *settlement         // in flight

	delivered volume.LSN // at the last look
	stocked   bool       // at the last look, no worker was waiting for more
	unworked  bool       // nor was one at work
	inDemand  bool       // a worker or a caller has wanted its jobs
	muted     bool

	activeAt  time.Time // when a job last moved
	collectAt time.Time
	settledAt time.Time     // when the last settlement began
	trickle   time.Duration // the gap that follows it
	sweptAt   time.Time
	retryAt   time.Time
	retries   *backoff.ExponentialBackOff
	rebuilds  rebuildHistory
}

func newLane(c *Committer, queue string) *lane {
	return &lane{
		Committer: c, id: bus.Lane{Queue: queue, Group: c.vol.Group()},
		wake: pace.NewBell(), reported: pace.NewBell(), turn: make(chan struct{}, 1), retries: pace.Retries(),
	}
}

func (l *lane) run() {
	defer l.end()
	defer l.bus.Notify(l.id, l.reported)()
	timer := time.NewTimer(idleAudit)
	defer timer.Stop()
	var armed time.Time
	for {
		reported := false
		select {
		case <-l.wake:
		case <-l.reported:
			reported = true
		case <-timer.C:
			armed = time.Time{}
		case <-l.stopping:
			if err := l.exclusively(l.ctx, l.flush); err != nil {
				l.Logger.Warn("stopped without the last exchange with the bus; the next start makes up for it", "queue", l.id.Queue, "error", err)
			}
			return
		case <-l.ctx.Done():
			return
		}
		if next := l.step(reported); !next.Equal(armed) {
			armed = next
			timer.Reset(time.Until(next))
		}
	}
}

// end waits for a verb that is under way, and refuses later ones.
func (l *lane) end() {
	l.turn <- struct{}{}
	l.ended = true
	<-l.turn
}

// step does what is due, and returns when to come back.
func (l *lane) step(reported bool) (next time.Time) {
	l.turn <- struct{}{}
	defer func() { <-l.turn }()
	now := time.Now()
	if reported {
		l.collectSoon(now)
	}
	status := l.vol.Queue(l.id.Queue)
	if status.Scheduled > 0 && !status.Paused {
		l.scheduled.Ring()
	}
	if now.Before(l.retryAt) {
		return l.retryAt
	}
	err := l.advance(l.ctx, status, now)
	if err != nil && l.vol.Queue(l.id.Queue).Ready == 0 && !errors.Is(err, volume.ErrDiverged) {
		// No job is held up, so it is no failure, and the next commit may try at once.
		l.detach()
		l.collectAt, err = time.Now().Add(idleRetry), nil
	}
	l.conclude(err)
	// Commits need not wake a lane that could not use their intents yet.
	if mute := err != nil || l.Manual || l.attached && (l.stocked || l.room() == 0); mute != l.muted {
		l.muted = mute
		l.watch.Mute(l.id.Queue, mute)
		l.wake.Ring()
	}
	switch {
	case err != nil:
		return l.retryAt
	case l.settling != nil && l.attached: // its return rings wake
		return now.Add(idleAudit).Truncate(time.Second)
	}
	return l.collectAt
}

// publishes says whether the lane is to be filled without being asked.
func (l *lane) publishes(status volume.QueueStatus) bool {
	return !l.Manual && !status.Paused && status.Ready > 0
}

func (l *lane) advance(ctx context.Context, status volume.QueueStatus, now time.Time) error {
	due := !now.Before(l.collectAt)
	if !l.attached && !l.publishes(status) && !due {
		return nil
	}
	if !l.attached || status.Paused && len(l.window.slots) > 0 {
		l.collectAt = now.Add(l.collectInterval(status, now))
		return l.level(ctx)
	}
	if l.settling != nil && l.settling.returned() {
		if err := l.retire(ctx); err != nil {
			return err
		}
	}
	if due && l.settling == nil {
		if err := l.collect(ctx, false); err != nil {
			return err
		}
	} else if l.stocked {
		return nil
	}
	return l.refill(ctx, status)
}

func (l *lane) refill(ctx context.Context, status volume.QueueStatus) error {
	if !l.publishes(status) {
		return nil
	}
	return l.fill(ctx, noLimit)
}

// conclude records how an exchange with the bus went. After a failure, what the
// lane holds is unknown.
func (l *lane) conclude(err error) {
	if err == nil {
		l.retries.Reset()
		l.retryAt = time.Time{}
		if l.gauge.setFailure(nil) {
			l.Logger.Info("publishing again", "queue", l.id.Queue)
		}
		return
	}
	wasAttached := l.attached
	l.detach()
	if _, foreign := errors.AsType[*bus.StampError](err); wasAttached && (foreign || errors.Is(err, bus.ErrLaneDamaged)) {
		l.retryAt = time.Now().Add(collectGap) // attach will look closer
		return
	}
	l.retryAt = time.Now().Add(l.retries.NextBackOff())
	if l.ctx.Err() == nil && l.gauge.setFailure(err) {
		l.Logger.Warn("cannot publish or settle, and will keep trying", "queue", l.id.Queue, "error", err)
	}
}

func (l *lane) detach() { l.attached, l.stocked, l.collectAt = false, false, time.Time{} }

// collectSoon notes that a job has moved, so that a report may follow.
func (l *lane) collectSoon(now time.Time) {
	l.activeAt = now
	if soon := now.Add(l.gap(now)); soon.Before(l.collectAt) {
		l.collectAt = soon
	}
}

// collectInterval grows with the time since a job last moved, and faster if no
// report is to be expected.
func (l *lane) collectInterval(status volume.QueueStatus, now time.Time) time.Duration {
	if status.Ready == 0 && len(l.window.slots) == 0 {
		return idleAudit
	}
	quiet := now.Sub(l.activeAt)
	if !l.unworked {
		quiet /= 4
	}
	return min(max(quiet, l.gap(now)), l.AuditInterval)
}

// gap is how long reports may gather now. It is short after a pause, and whenever
// the window is filling up.
func (l *lane) gap(now time.Time) time.Duration {
	if room, _ := l.window.room(l.Window/4, l.WindowBytes/4); room == 0 || now.Sub(l.settledAt) > 2*trickleGap {
		return collectGap
	}
	return min(l.trickle, l.AuditInterval)
}

// exclusively runs one exchange with the bus outside the lane's own rhythm.
func (l *lane) exclusively(ctx context.Context, exchange func(context.Context) error) error {
	select {
	case l.turn <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	defer l.wake.Ring()
	defer func() { <-l.turn }()
	if err := l.Err(); err != nil || l.ended {
		return cmp.Or(err, volume.ErrClosed)
	}
	err := exchange(ctx)
	if err != nil && ctx.Err() != nil { // the caller gave up: no fault of the bus
		l.detach()
		return err
	}
	l.conclude(err)
	return err
}

// flush is level, unless the lane is known to have nothing to do.
func (l *lane) flush(ctx context.Context) error {
	if l.vol.Queue(l.id.Queue).Ready == 0 && len(l.window.slots) == 0 && l.settling == nil {
		return nil
	}
	return l.level(ctx)
}

// level brings the volume level with the reports, and then the lane with the
// volume. In that order, a bus that is out of memory is drained before it is filled.
func (l *lane) level(ctx context.Context) error {
	status := l.vol.Queue(l.id.Queue)
	if !l.attached {
		if _, err := l.attach(ctx, mend{create: l.publishes(status), rebuild: !l.Manual}); err != nil || !l.attached {
			return err
		}
	}
	if status.Paused && len(l.window.slots) > 0 {
		if err := l.reset(ctx); err != nil {
			return err
		}
	}
	if err := l.settleNow(ctx); err != nil {
		return err
	}
	return l.refill(ctx, status)
}

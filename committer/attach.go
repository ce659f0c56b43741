package committer

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/graftbox/graftbox/bus"
	"github.com/graftbox/graftbox/internal/pace"
	"github.com/graftbox/graftbox/volume"
)

const (
	scanPage = 2048
	// Rebuilds less than rebuildMemory apart are repeated. From the
	// repeatedRebuilds-th on, they back off and show in health.
	rebuildMemory    = 30 * time.Second
	repeatedRebuilds = 3
)

// mend says what attach may do about a lane that it cannot adopt.
type mend struct {
	create  bool // make one that is not there
	rebuild bool // replace one that is damaged
	now     bool // and do not back off
}

// attach learns what the lane holds. It returns how many unsettled, uncovered
// intents it found there. If m forbids what is needed, the lane stays detached.
func (l *lane) attach(ctx context.Context, m mend) (found int, err error) {
	// Its reports are still on the bus, and will be collected again.
	if _, err := l.awaitSettlement(ctx); err != nil {
		return 0, err
	}
	l.attached, l.stocked, l.covered, l.window = false, false, nil, window{}
	found, err = l.adopt(ctx)
	foreign, _ := errors.AsType[*bus.StampError](err)
	if foreign != nil && !foreign.Missing {
		if err := l.succeed(ctx, foreign); err != nil {
			return 0, err
		}
		found, err = l.adopt(ctx)
		foreign, _ = errors.AsType[*bus.StampError](err)
	}
	unstamped := foreign != nil && foreign.Missing
	switch {
	case !unstamped && !errors.Is(err, bus.ErrLaneDamaged):
		return found, err
	case m.create, m.rebuild && (!unstamped || foreign.Top != 0):
		return 0, l.rebuild(ctx, err, m.now)
	}
	l.window = window{}
	l.gauge.observe(bus.State{}, 0, false, time.Now())
	return 0, nil
}

// succeed replaces a stamp that an earlier opening of this history left.
func (l *lane) succeed(ctx context.Context, found *bus.StampError) error {
	lineage := l.vol.Lineage()
	i := lineage.Index(found.Found.Nonce)
	switch {
	case i < 0 && found.Found.Claim > l.stamp.Claim:
		err := fmt.Errorf("%w: queue %s: %w, which is later than this writer's claim %d. "+
			"If no other writer has group %s, delete the key %s and reopen the volume",
			volume.ErrFenced, l.id.Queue, found, l.stamp.Claim, l.id.Group, l.id.StampKey())
		l.Logger.Error("the committer has stopped", "error", err)
		l.cancel(err)
		return err
	case i < 0:
		return l.diverged(found.Error() + ", which this volume does not descend from")
	case found.Top > lineage.LastIntent(i, l.lastIntent()):
		return l.diverged(fmt.Sprintf("the lane has had LSN %d, which is not in this volume's history", found.Top))
	}
	return l.bus.Restamp(ctx, l.id, found.Found, l.stamp)
}

func (l *lane) lastIntent() volume.LSN {
	return max(l.vol.Queue(l.id.Queue).Top, l.vol.Opening().StartIntent, l.offered)
}

func (l *lane) diverged(evidence string) error {
	return fmt.Errorf("%w: %s. Two histories share group %s: stop the other writer, or restore one of them "+
		"as a fork, and then delete the key %s", volume.ErrDiverged, evidence, l.id.Group, l.id.StampKey())
}

// adopt is the exact scan. It takes the lane as it is, if that holds every
// unsettled intent up to its top, each where a worker will get to it.
func (l *lane) adopt(ctx context.Context) (found int, err error) {
	state, err := l.bus.Inspect(ctx, l.id, l.stamp)
	if err != nil {
		return 0, err
	}
	if state.Top > l.lastIntent() {
		return 0, l.diverged(fmt.Sprintf("the lane has had LSN %d, which this volume has not reached", state.Top))
	}
	refs, err := l.scan(ctx)
	if err != nil {
		return 0, err
	}
	known := max(l.offered, l.vol.Queue(l.id.Queue).Published)
	found, unmarked, err := l.compare(ctx, refs, state.Top, known)
	if err == nil {
		err = l.window.audit(state, state.Top)
	}
	if err != nil {
		return 0, err
	}
	l.gauge.deduplicated.Add(uint64(unmarked))
	l.attached, l.top, l.window.delayed, l.sweptAt = true, state.Top, state.Delayed, time.Time{}
	l.passTo(state.Top)
	l.collectSoon(time.Now())
	return found, nil
}

func (l *lane) scan(ctx context.Context) (refs []bus.Ref, err error) {
	for after := volume.LSN(0); ; after = refs[len(refs)-1].LSN {
		page, err := l.bus.Scan(ctx, l.id, l.stamp, after, scanPage)
		if err != nil {
			return nil, err
		}
		for _, ref := range page {
			if ref.Job.IsZero() {
				return nil, fmt.Errorf("%w: no committer wrote its entry %d", bus.ErrLaneDamaged, ref.LSN)
			}
		}
		if refs = append(refs, page...); len(page) < scanPage {
			return refs, nil
		}
	}
}

// compare walks the log and the lane's entries together, and makes the window. It
// counts the uncovered intents that both have, and those of them above known.
func (l *lane) compare(ctx context.Context, refs []bus.Ref, top, known volume.LSN) (found, unmarked int, err error) {
	// passSettled takes in the entries below lsn, which the log must have settled.
	passSettled := func(lsn volume.LSN) error {
		for ; len(refs) > 0 && refs[0].LSN < lsn; refs = refs[1:] {
			if !l.vol.IsSettled(l.id.Queue, refs[0].LSN) {
				return fmt.Errorf("%w: its entry %d is not in the log", bus.ErrLaneDamaged, refs[0].LSN)
			}
			l.window.add(refs[0].LSN, 0)
		}
		return nil
	}
	b := batches.Get().(*batch)
	defer b.release()
	for after, more := volume.LSN(0), true; more; after = b.last() {
		if more, err = l.read(ctx, b, after, top, batchJobs, batchBytes); err != nil || len(b.entries) == 0 {
			break
		}
		covered, err := l.coverage(ctx, b.entries)
		if err != nil {
			return 0, 0, err
		}
		for i := range b.entries {
			e := &b.entries[i]
			if err := passSettled(e.LSN); err != nil {
				return 0, 0, err
			}
			if len(refs) > 0 && refs[0] == (bus.Ref{LSN: e.LSN, Job: e.JobID}) {
				l.window.add(e.LSN, entryBytes(e))
				refs = refs[1:]
			} else if !covered(i) {
				return 0, 0, fmt.Errorf("%w: it lacks job %s", bus.ErrLaneDamaged, e.JobID)
			}
			if covered(i) {
				l.supersede(e)
			} else if found++; e.LSN > known {
				unmarked++
			}
		}
	}
	if err != nil {
		return 0, 0, err
	}
	return found, unmarked, passSettled(noLimit)
}

// rebuild replaces the lane with an empty one, which fill will then stock.
func (l *lane) rebuild(ctx context.Context, cause error, now bool) error {
	// A lane that never had a job has lost nothing.
	lost := l.offered > 0 || l.vol.Queue(l.id.Queue).Published >= volume.OutboxBase
	if lost && !now && time.Now().Before(l.rebuilds.notBefore) {
		return fmt.Errorf("backing off from repeated rebuilds: %w", cause)
	}
	if err := l.reset(ctx); err != nil {
		return err
	}
	if lost {
		l.Logger.Info("rebuilt a lane from the log", "queue", l.id.Queue, "cause", cause)
		l.gauge.rebuilt(l.rebuilds.add(time.Now()), cause)
	}
	// Settling the reports that were kept spares their jobs a second run.
	return l.settleNow(ctx)
}

// reset empties the lane.
func (l *lane) reset(ctx context.Context) error {
	if err := l.bus.Rebuild(ctx, l.id, l.stamp); err != nil {
		return err
	}
	l.attached, l.stocked, l.covered, l.window = true, false, nil, window{}
	l.top, l.cursor, l.delivered = 0, 0, 0
	return nil
}

// rebuildHistory spaces out repeated rebuilds, each of which runs some jobs again.
type rebuildHistory struct {
	streak    int
	last      time.Time
	notBefore time.Time
	waits     *backoff.ExponentialBackOff
}

// add returns how many rebuilds there have been in a row.
func (h *rebuildHistory) add(now time.Time) int {
	if h.waits == nil || now.Sub(h.last) > rebuildMemory {
		*h = rebuildHistory{waits: pace.Backoff(50*time.Millisecond, 4*time.Second)}
	}
	h.last = now
	if h.streak++; h.streak >= repeatedRebuilds {
		h.notBefore = now.Add(h.waits.NextBackOff())
	}
	return h.streak
}

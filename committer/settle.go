package committer

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/graftbox/graftbox/bus"
	"github.com/graftbox/graftbox/volume"
)

const (
	// sweepInterval is how often the whole window is checked for intents that were
	// settled without a report, when nothing suggests that any was.
	sweepInterval = time.Minute
	// stockedJobs undelivered jobs will last the workers until the next look.
	stockedJobs = 2048
)

// settlement is one commit of reports. It runs beside the lane, which goes on
// admitting while the disk or the bucket takes its time.
type settlement struct {
	settlements []volume.Settlement
	batches     int          // of reports, to remove afterwards
	swept       []volume.LSN // found settled by others

	done    chan struct{}
	applied []bool
	err     error
}

func (s *settlement) returned() bool {
	select {
	case <-s.done:
		return true
	default:
		return false
	}
}

// collect audits the lane, and starts to settle what is reported.
func (l *lane) collect(ctx context.Context, sweep bool) error {
	state, err := l.bus.Inspect(ctx, l.id, l.stamp)
	if err != nil {
		return err
	}
	if err := l.window.audit(state, l.top); err != nil {
		return err
	}
	now, status := time.Now(), l.vol.Queue(l.id.Queue)
	undelivered := len(l.window.slots) - l.window.upTo(state.Delivered)
	moved := state.Delivered != l.delivered || state.Batches > 0
	if moved {
		l.activeAt = now
	}
	l.inDemand = l.inDemand || state.Delivered > 0
	l.delivered, l.window.delayed = state.Delivered, state.Delayed
	l.stocked = undelivered >= min(stockedJobs, l.Window) || undelivered > 0 && !moved
	l.unworked = l.stocked && !moved && state.Pending == 0
	l.collectAt = now.Add(l.collectInterval(status, now))
	l.gauge.observe(state, undelivered, moved, now)

	var swept []volume.LSN
	if sweep || int(status.Ready) < len(l.window.slots)-len(state.Reports) || now.Sub(l.sweptAt) > sweepInterval {
		l.sweptAt = now
		for _, s := range l.window.slots {
			if l.vol.IsSettled(l.id.Queue, s.lsn) {
				swept = append(swept, s.lsn)
			}
		}
	}
	if state.Batches > 0 || len(swept) > 0 || len(l.covered) > 0 {
		l.trickle, l.settledAt = min(2*l.gap(now), trickleGap), now
		l.startSettlement(state, swept)
	}
	return nil
}

func (l *lane) startSettlement(state bus.State, swept []volume.LSN) {
	s := &settlement{batches: state.Batches, swept: swept, done: make(chan struct{})}
	s.settlements, l.covered = slices.Grow(l.covered, len(state.Reports)), nil
	for _, report := range state.Reports {
		settlement := volume.Settlement{Queue: l.id.Queue, LSN: report.LSN, JobID: report.Job, Outcome: volume.Done}
		if report.Dead {
			settlement.Outcome, settlement.Attempts, settlement.Reason = volume.Park, report.Attempts, report.Reason
		}
		s.settlements = append(s.settlements, settlement)
	}
	l.settling = s
	l.running.Go(func() {
		s.applied, s.err = l.vol.Settle(l.ctx, s.settlements)
		close(s.done)
		l.wake.Ring()
	})
}

// awaitSettlement returns the settlement in flight once it is over, or nil if there is none.
func (l *lane) awaitSettlement(ctx context.Context) (*settlement, error) {
	s := l.settling
	if s == nil {
		return nil, nil
	}
	select {
	case <-s.done:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	l.settling = nil
	if s.err != nil {
		return nil, fmt.Errorf("settling reports: %w", s.err)
	}
	for i, applied := range s.applied {
		if applied && s.settlements[i].Outcome == volume.Park {
			l.gauge.parked.Add(1)
		}
	}
	return s, nil
}

// retire waits for the settlement in flight, and takes its reports and entries off the bus.
func (l *lane) retire(ctx context.Context) error {
	s, err := l.awaitSettlement(ctx)
	if s == nil {
		return err
	}
	settled := slices.Grow(s.swept, len(s.settlements))
	for i, settlement := range s.settlements {
		if s.applied[i] || l.vol.IsSettled(l.id.Queue, settlement.LSN) {
			settled = append(settled, settlement.LSN)
		}
	}
	slices.Sort(settled)
	settled = slices.Compact(settled)
	held := len(l.window.slots)
	l.window.drop(settled)
	l.gauge.settled.Add(uint64(held - len(l.window.slots)))

	// Filling first means that a lane is never empty while a backlog waits behind it.
	// If that fails the removal still goes ahead, since it may be what frees the memory.
	status := l.vol.Queue(l.id.Queue)
	fillErr := l.refill(ctx, status)
	removal := bus.Removal{Settled: settled, Floor: l.top + 1, Batches: s.batches, Drained: status.Ready == 0}
	if len(l.window.slots) > 0 {
		removal.Floor = l.window.slots[0].lsn
	}
	more, err := l.bus.Remove(ctx, l.id, l.stamp, removal)
	if more {
		l.collectSoon(time.Now())
	}
	return cmp.Or(fillErr, err)
}

// settleNow settles what is reported, and waits until that is off the bus.
func (l *lane) settleNow(ctx context.Context) error {
	if err := l.retire(ctx); err != nil {
		return err
	}
	if err := l.collect(ctx, true); err != nil {
		return err
	}
	return l.retire(ctx)
}

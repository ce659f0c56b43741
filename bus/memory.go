package bus

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"
)

// NewMemory returns a bus that lives in this process. It behaves like Valkey,
// starts no goroutine, and works under testing/synctest.
func NewMemory() Bus { return &memory{queues: make(map[string][]*memoryLane)} }

// memory is the in-process Bus. This file has the committer's side.
type memory struct {
	signals

	mu     sync.Mutex
	queues map[string][]*memoryLane
	err    error // an injected outage
	closed bool
}

// locked runs f under the lock, unless the bus is failing.
func (m *memory) locked(ctx context.Context, f func() error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closed {
		return ErrClosed
	}
	if m.err != nil {
		return m.err
	}
	return f()
}

// lane returns the lane's keys, which may all be missing.
func (m *memory) lane(lane Lane) *memoryLane {
	for _, l := range m.queues[lane.Queue] {
		if l.group == lane.Group {
			return l
		}
	}
	l := newMemoryLane(lane.Group)
	m.queues[lane.Queue] = append(m.queues[lane.Queue], l)
	return l
}

func (m *memory) stamped(ctx context.Context, lane Lane, stamp Stamp, f func(*memoryLane) error) error {
	return m.locked(ctx, func() error {
		l := m.lane(lane)
		if err := l.checkStamp(stamp); err != nil {
			return err
		}
		return f(l)
	})
}

func (m *memory) Admit(ctx context.Context, lane Lane, stamp Stamp, top LSN, entries []Entry) (appended int, err error) {
	err = m.stamped(ctx, lane, stamp, func(l *memoryLane) error {
		if !l.hasStream || l.top != top {
			return fmt.Errorf("%w: its last entry is not the one last admitted", ErrLaneDamaged)
		}
		for _, e := range entries {
			if e.LSN > l.top {
				l.entries, l.top = append(l.entries, &e), e.LSN
				appended++
			}
		}
		return nil
	})
	if appended > 0 {
		m.wakeConsumers(lane)
	}
	return appended, err
}

func (m *memory) Inspect(ctx context.Context, lane Lane, stamp Stamp) (state State, err error) {
	err = m.stamped(ctx, lane, stamp, func(l *memoryLane) error {
		if !l.hasStream || !l.hasGroup || !l.listed {
			return fmt.Errorf("%w: its stream, its consumer group or its listing is missing", ErrLaneDamaged)
		}
		if held := len(l.dueAt) - l.timed.Len(); held > 0 && held >= len(l.lineOf) {
			return fmt.Errorf("%w: entries wait for a turn that will not come", ErrLaneDamaged)
		}
		if len(l.lineOf) > len(l.pending)+len(l.dueAt) {
			return fmt.Errorf("%w: a lost entry holds its place in a line", ErrLaneDamaged)
		}
		now := time.Now()
		state = State{
			Top: l.top, Delivered: l.delivered, Length: len(l.entries), Pending: len(l.pending),
			Quiet: l.quiet(now), Delayed: len(l.dueAt), Due: len(l.due(now, len(l.dueAt))),
			Reports: append([]Report(nil), l.reports...), Batches: len(l.reports),
		}
		return nil
	})
	return state, err
}

func (m *memory) Scan(ctx context.Context, lane Lane, stamp Stamp, after LSN, limit int) (refs []Ref, err error) {
	err = m.stamped(ctx, lane, stamp, func(l *memoryLane) error {
		for _, e := range l.after(after, limit) {
			refs = append(refs, Ref{e.LSN, e.Job})
		}
		return nil
	})
	return refs, err
}

func (m *memory) Remove(ctx context.Context, lane Lane, stamp Stamp, r Removal) (more bool, err error) {
	err = m.stamped(ctx, lane, stamp, func(l *memoryLane) error {
		l.reports = slices.Delete(l.reports, 0, min(r.Batches, len(l.reports)))
		l.remove(r.Settled, r.Floor)
		if r.Drained {
			clear(l.attempts)
		}
		more = len(l.reports) > 0
		return nil
	})
	return more, err
}

func (m *memory) Rebuild(ctx context.Context, lane Lane, stamp Stamp) error {
	return m.locked(ctx, func() error {
		l := m.lane(lane)
		if err := l.checkStamp(stamp); err != nil && l.stamp != nil {
			return err
		}
		l.dropStream()
		l.dropDelayed()
		l.dropOrder()
		l.hasStream, l.hasGroup, l.listed, l.stamp = true, true, true, &stamp
		return nil
	})
}

func (m *memory) Restamp(ctx context.Context, lane Lane, from, to Stamp) error {
	return m.stamped(ctx, lane, from, func(l *memoryLane) error {
		l.stamp = &to
		return nil
	})
}

func (m *memory) Close() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.closed, m.queues = true, nil
	return nil
}

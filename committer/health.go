package committer

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/graftbox/graftbox/bus"
	"github.com/graftbox/graftbox/volume"
)

// Stats is what a committer knows of one lane. The counters start at 0 with each opening.
type Stats struct {
	// Published counts admissions to the lane, those after a rebuild included.
	Published uint64
	// Deduplicated counts intents that were not marked as published, and turned out
	// to be on the bus already.
	Deduplicated uint64
	// Settled counts entries that left the lane settled, and Parked those of them
	// that became dead letters.
	Settled, Parked uint64
	// Rebuilds counts the times that the lane was found lost or damaged.
	Rebuilds uint64
	// Undelivered, Running and Delayed are the lane's jobs at the last audit.
	Undelivered, Running, Delayed int
}

// gauge is the part of a lane that may be read while the lane is busy.
type gauge struct {
	published, deduplicated, settled, parked, rebuilds atomic.Uint64

	mu                            sync.Mutex
	undelivered, running, delayed int
	unattendedSince               time.Time // zero while workers keep up, or nothing waits

	failure      error
	failingSince time.Time

	rebuildStreak int
	rebuiltAt     time.Time
	rebuildCause  error
}

// observe records an audit. A job that runs for long is attended, as long as its
// worker renews it.
func (g *gauge) observe(state bus.State, undelivered int, moved bool, now time.Time) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.undelivered, g.running, g.delayed = undelivered, state.Pending, state.Delayed
	switch {
	case moved || undelivered+state.Pending+state.Due == 0:
		g.unattendedSince = time.Time{}
	case state.Pending > 0:
		g.unattendedSince = now.Add(-state.Quiet)
	case g.unattendedSince.IsZero():
		g.unattendedSince = now
	}
}

// setFailure returns whether the lane has just begun or ceased to fail.
func (g *gauge) setFailure(err error) (changed bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if changed = (err == nil) != (g.failure == nil); changed {
		g.failingSince = time.Now()
	}
	g.failure = err
	return changed
}

func (g *gauge) rebuilt(streak int, cause error) {
	g.rebuilds.Add(1)
	g.mu.Lock()
	defer g.mu.Unlock()
	g.rebuildStreak, g.rebuiltAt, g.rebuildCause = streak, time.Now(), cause
}

func (g *gauge) health(stallAfter time.Duration) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case g.failure != nil:
		return fmt.Errorf("not publishing for %v: %w", time.Since(g.failingSince).Round(time.Second), g.failure)
	case g.rebuildStreak >= repeatedRebuilds && time.Since(g.rebuiltAt) < rebuildMemory:
		return fmt.Errorf("its lane was rebuilt %d times in a row; look for eviction or another client on its keys: %w",
			g.rebuildStreak, g.rebuildCause)
	case !g.unattendedSince.IsZero() && time.Since(g.unattendedSince) > stallAfter:
		return fmt.Errorf("jobs have waited for %v with no worker at work: start one, or pause the queue",
			time.Since(g.unattendedSince).Round(time.Second))
	}
	return nil
}

func (c *Committer) gaugeOf(queue string) *gauge {
	c.mu.Lock()
	defer c.mu.Unlock()
	if l := c.lanes[queue]; l != nil {
		return &l.gauge
	}
	return new(gauge)
}

// Diverged returns the evidence that the queue's lane belongs to another history
// of this group, or nil if the last look at it found none.
func (c *Committer) Diverged(queue string) error {
	g := c.gaugeOf(queue)
	g.mu.Lock()
	defer g.mu.Unlock()
	if errors.Is(g.failure, volume.ErrDiverged) {
		return g.failure
	}
	return nil
}

// Stats returns what is known of a queue's lane, without asking the bus.
func (c *Committer) Stats(queue string) Stats {
	g := c.gaugeOf(queue)
	g.mu.Lock()
	defer g.mu.Unlock()
	return Stats{
		Published: g.published.Load(), Deduplicated: g.deduplicated.Load(), Settled: g.settled.Load(),
		Parked: g.parked.Load(), Rebuilds: g.rebuilds.Load(),
		Undelivered: g.undelivered, Running: g.running, Delayed: g.delayed,
	}
}

// maxComplaints keeps an outage from being reported once for each of 1,000 queues.
const maxComplaints = 5

// Health is nil while jobs move, or none waits. It does no I/O.
func (c *Committer) Health() error {
	if err := c.Err(); err != nil {
		return err
	}
	var complaints []error
	c.mu.Lock()
	if c.requeueErr != nil {
		complaints = append(complaints, fmt.Errorf("requeueing due jobs: %w", c.requeueErr))
	}
	c.mu.Unlock()
	for _, l := range c.sortedLanes() {
		if err := l.gauge.health(c.StallAfter); err != nil {
			complaints = append(complaints, fmt.Errorf("queue %s: %w", l.id.Queue, err))
		}
	}
	if more := len(complaints) - maxComplaints; more > 0 {
		complaints = append(complaints[:maxComplaints], fmt.Errorf("and %d more queues", more))
	}
	return errors.Join(complaints...)
}

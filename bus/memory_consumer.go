package bus

import (
	"context"
	"slices"
	"time"

	"github.com/graftbox/graftbox/branded"
)

// memoryConsumer is the worker's side of the in-process bus.
type memoryConsumer struct {
	Membership
	bus        *memory
	admitted   chan struct{}
	stopNotify func()

	readTurn, claimTurn int // guarded by bus.mu
}

func (m *memory) Join(membership Membership) Consumer {
	c := &memoryConsumer{Membership: membership, bus: m, admitted: make(chan struct{}, 1)}
	c.stopNotify = m.consumers.add(Lane{c.Queue, c.Group}, c.admitted)
	return c
}

func (c *memoryConsumer) Close() error {
	c.stopNotify()
	return nil
}

// lanes returns the consumer's lanes that keep is true of.
func (c *memoryConsumer) lanes(keep func(*memoryLane) bool) (lanes []*memoryLane) {
	for _, l := range c.bus.queues[c.Queue] {
		if l.hasGroup && (l.group == c.Group || c.Group.IsZero() && l.listed) && (keep == nil || keep(l)) {
			lanes = append(lanes, l)
		}
	}
	return lanes
}

// inTurn returns up to limit of the lanes, going on from where the last call stopped.
func inTurn(lanes []*memoryLane, turn *int, limit int) []*memoryLane {
	if len(lanes) < 2 {
		return lanes
	}
	first, n := *turn%len(lanes), min(len(lanes), limit)
	*turn = first + n
	return slices.Concat(lanes[first:], lanes[:first])[:n]
}

func hasUndelivered(l *memoryLane) bool { return len(l.after(l.delivered, 1)) > 0 }

func (c *memoryConsumer) Read(ctx context.Context, limit int) ([]Delivery, error) {
	deliveries, found, err := c.take(ctx, limit)
	if found || err != nil {
		return deliveries, err
	}
	timeout := time.NewTimer(readBlock)
	defer timeout.Stop()
	select {
	case <-ctx.Done():
	case <-timeout.C:
	case <-c.admitted:
	}
	deliveries, _, err = c.take(ctx, limit)
	return deliveries, err
}

func (c *memoryConsumer) take(ctx context.Context, limit int) (deliveries []Delivery, found bool, err error) {
	err = c.bus.locked(ctx, func() error {
		lanes, holder := inTurn(c.lanes(hasUndelivered), &c.readTurn, limit), lease{c.Name, time.Now()}
		for _, l := range lanes {
			found = true
			entries := l.after(l.delivered, limit/len(lanes))
			deliveries = slices.Grow(deliveries, len(entries))
			for _, e := range entries {
				l.delivered = e.LSN
				if !c.Ordered || e.Name == "" || l.lineUp(e) {
					deliveries = append(deliveries, l.handOver(e, holder))
				} else {
					l.delay(e.LSN, time.Time{})
				}
			}
		}
		return nil
	})
	return deliveries, found, err
}

func (c *memoryConsumer) Claim(ctx context.Context, request ClaimRequest) (Claimed, error) {
	claimed := Claimed{Next: make(map[branded.ID]time.Duration)}
	err := c.bus.locked(ctx, func() error {
		lanes := c.lanes(func(l *memoryLane) bool { return request.Groups == nil || slices.Contains(request.Groups, l.group) })
		c.claimTurn++ // all are visited, but the first may use up the limit
		for _, l := range inTurn(lanes, &c.claimTurn, len(lanes)) {
			c.claim(l, request, &claimed)
		}
		return nil
	})
	return claimed, err
}

func (c *memoryConsumer) claim(l *memoryLane, request ClaimRequest, claimed *Claimed) {
	now := time.Now()
	take := func(lsn LSN) {
		delete(l.pending, lsn)
		if e := l.after(lsn-1, 1); len(e) == 1 && e[0].LSN == lsn {
			claimed.Deliveries = append(claimed.Deliveries, l.handOver(e[0], lease{c.Name, now}))
		} else {
			l.leaveLine(lsn)
		}
	}
	var lost []LSN
	for lsn, holder := range l.pending {
		if request.Idle > 0 && holder.consumer != c.Name && now.Sub(holder.renewed) >= request.Idle {
			lost = append(lost, lsn)
		}
	}
	slices.Sort(lost)
	for _, lsn := range lost {
		if len(claimed.Deliveries) >= request.Limit {
			claimed.Next[l.group] = 0
			break
		}
		l.attempts[lsn]++
		take(lsn)
		if l.attempts[lsn] >= suspectAttempts {
			claimed.Next[l.group] = suspectPause
			break
		}
	}
	for _, lsn := range l.due(now, request.Limit-len(claimed.Deliveries)) {
		l.undelay(lsn)
		take(lsn)
	}
	if first, ok := l.timed.Min(); ok {
		wait := max(first.at.Sub(now), 0)
		if sooner, ok := claimed.Next[l.group]; !ok || wait < sooner {
			claimed.Next[l.group] = wait
		}
	}
}

func (c *memoryConsumer) Renew(ctx context.Context, group branded.ID, lsns []LSN) (taken []LSN, err error) {
	err = c.bus.locked(ctx, func() error {
		l := c.bus.lane(Lane{c.Queue, group})
		for _, lsn := range lsns {
			if holder, ok := l.pending[lsn]; holder.consumer == c.Name {
				l.pending[lsn] = lease{c.Name, time.Now()}
			} else if ok {
				taken = append(taken, lsn)
			}
		}
		return nil
	})
	return taken, err
}

func (c *memoryConsumer) Finish(ctx context.Context, group branded.ID, results []Result) error {
	lane := Lane{c.Queue, group}
	defer c.bus.committers.ring(lane)
	return c.bus.locked(ctx, func() error {
		l := c.bus.lane(lane)
		for _, r := range results {
			c.finish(l, r)
		}
		return nil
	})
}

// finish follows finish.lua.
func (c *memoryConsumer) finish(l *memoryLane, r Result) {
	held := l.pending[r.LSN].consumer == c.Name
	counts := held || r.LSN > l.delivered
	if r.Outcome == Done && !c.Ordered {
		counts = len(l.entries) > 0 || r.LSN > l.top
	}
	switch {
	case !counts:
	case r.Outcome == Delay:
		if r.Attempts > l.attempts[r.LSN] {
			l.attempts[r.LSN] = r.Attempts
		}
		if held {
			l.delay(r.LSN, time.Now().Add(r.After))
		}
	default:
		report := Report{Ref: r.Ref}
		if r.Outcome == Dead {
			report.Dead, report.Attempts, report.Reason = true, r.Attempts, r.Reason
		}
		l.reports = append(l.reports, report)
		delete(l.pending, r.LSN)
		l.leaveLine(r.LSN)
	}
}

func (c *memoryConsumer) Release(ctx context.Context, keep map[branded.ID][]LSN) error {
	return c.bus.locked(ctx, func() error {
		for _, l := range c.bus.queues[c.Queue] {
			for lsn, holder := range l.pending {
				if holder.consumer == c.Name && !slices.Contains(keep[l.group], lsn) {
					l.delay(lsn, time.Now())
				}
			}
		}
		return nil
	})
}

func (c *memoryConsumer) Backlog(ctx context.Context) (backlog Backlog, err error) {
	err = c.bus.locked(ctx, func() error {
		for _, l := range c.lanes(nil) {
			backlog.Unfinished = backlog.Unfinished || len(l.pending) > 0 || len(l.dueAt) > 0 || hasUndelivered(l)
			backlog.Unsettled = backlog.Unsettled || len(l.entries) > 0
		}
		return nil
	})
	return backlog, err
}

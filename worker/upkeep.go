package worker

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/graftbox/graftbox/branded"
	"github.com/graftbox/graftbox/bus"
	"github.com/graftbox/graftbox/internal/pace"
)

// reportGap is the least time between two batches of results. The first result
// after a pause goes out at once.
const reportGap = 2 * time.Millisecond

func (w *worker) reportLoop(ctx context.Context) {
	retries := pace.Retries()
	for {
		select {
		case <-ctx.Done():
			return
		case <-w.hand.results:
		}
		if !w.succeeded(ctx, reporting, w.report(ctx)) {
			pace.Sleep(ctx, retries.NextBackOff())
			continue
		}
		retries.Reset()
		if !w.ordered { // there, the next job of a name waits for the report
			pace.Sleep(ctx, reportGap)
		}
	}
}

// report sends every result in the hand, one step for each lane.
func (w *worker) report(ctx context.Context) (err error) {
	tasks := w.hand.takeResults()
	slices.SortStableFunc(tasks, func(a, b *task) int { return cmp.Compare(a.Group.Snowflake(), b.Group.Snowflake()) })
	for len(tasks) > 0 {
		n := 1
		for n < len(tasks) && tasks[n].Group == tasks[0].Group {
			n++
		}
		// A damaged lane is passed over. Any other failure would befall the rest too.
		if err == nil || errors.Is(err, bus.ErrLaneDamaged) {
			err = cmp.Or(w.reportLane(ctx, tasks[:n]), err)
		} else {
			w.hand.unsent(tasks[:n])
		}
		tasks = tasks[n:]
	}
	return err
}

func (w *worker) reportLane(ctx context.Context, tasks []*task) error {
	group, results := tasks[0].Group, make([]bus.Result, len(tasks))
	for i, t := range tasks {
		results[i] = t.result
	}
	if err := w.consumer.Finish(ctx, group, results); err != nil {
		w.hand.unsent(tasks)
		return err
	}
	w.hand.sent(tasks)
	for _, result := range results {
		if result.Outcome == bus.Delay {
			w.due.add(group, result.After)
		}
	}
	if w.ordered {
		w.due.add(group, 0)
	}
	return nil
}

// renewLoop is the heartbeat that keeps other workers from claiming this one's jobs.
func (w *worker) renewLoop(ctx context.Context) {
	renewedAt := time.Now()
	for pace.Sleep(ctx, w.tick()) {
		now := time.Now()
		w.hand.handBackOlder(now.Add(-w.tick()))
		leases, overdue := w.hand.leases()
		w.monitor.overdue.Store(int64(overdue))
		if w.succeeded(ctx, renewing, w.renew(ctx, leases)) {
			renewedAt = now
		} else if w.ordered && time.Since(renewedAt) > w.claimTimeout {
			// Another worker may be past these jobs by now.
			w.hand.interruptAll()
		}
	}
}

func (w *worker) renew(ctx context.Context, leases map[branded.ID][]bus.LSN) error {
	for group, lsns := range leases {
		taken, err := w.consumer.Renew(ctx, group, lsns)
		if err != nil {
			return err
		}
		if len(taken) > 0 {
			w.hand.interrupt(func(t *task) bool { return t.Group == group && slices.Contains(taken, t.LSN) })
		}
	}
	return nil
}

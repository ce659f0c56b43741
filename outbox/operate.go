package outbox

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"

	"github.com/graftbox/graftbox/branded"
	"github.com/graftbox/graftbox/internal/record"
	"github.com/graftbox/graftbox/volume"
)

// One commit of an operator's settlements holds at most this much.
const (
	settleJobs  = 1024
	settleBytes = 4 << 20
)

// ErrNoJob says that Redrive or Discard did not find a job that it was given.
var ErrNoJob = errors.New("no such job")

// Pending lists a queue's unsettled intents: the ready ones in order, then the
// scheduled ones.
func (o *Outbox) Pending(ctx context.Context, queue string) iter.Seq2[volume.Entry, error] {
	return o.intents(ctx, queue, volume.Ready, volume.Scheduled)
}

// Dead lists a queue's dead letters, each with its reason and attempts.
func (o *Outbox) Dead(ctx context.Context, queue string) iter.Seq2[volume.Entry, error] {
	return o.intents(ctx, queue, volume.Dead)
}

func (o *Outbox) intents(ctx context.Context, queue string, states ...volume.State) iter.Seq2[volume.Entry, error] {
	return func(yield func(volume.Entry, error) bool) {
		if err := record.CheckQueueName(queue); err != nil {
			yield(volume.Entry{}, err)
			return
		}
		for _, state := range states {
			for e, err := range o.vol.Intents(ctx, queue, state) {
				if !yield(e, err) || err != nil {
					return
				}
			}
		}
	}
}

// Redrive queues the given dead letters again, under their job ids and with fresh
// attempts. It returns how many it found, and ErrNoJob if that is not all.
func (o *Outbox) Redrive(ctx context.Context, queue string, jobs ...branded.ID) (int, error) {
	return o.settleJobs(ctx, o.Dead(ctx, queue), volume.Requeue, jobs, "among the dead letters of queue "+queue)
}

// RedriveAll is Redrive for every dead letter of the queue.
func (o *Outbox) RedriveAll(ctx context.Context, queue string) (int, error) {
	return o.settleWhere(ctx, o.Dead(ctx, queue), volume.Requeue, nil)
}

// Discard settles the given jobs without running them, whether they are dead,
// scheduled or ready. One that a worker already holds may still run. It returns how
// many it found, and ErrNoJob if that is not all.
func (o *Outbox) Discard(ctx context.Context, queue string, jobs ...branded.ID) (int, error) {
	n, err := o.settleJobs(ctx, o.intents(ctx, queue, volume.Dead, volume.Scheduled, volume.Ready), volume.Done, jobs, "in queue "+queue)
	if n > 0 {
		o.syncLane(ctx, queue)
	}
	return n, err
}

// DiscardDead is Discard for every dead letter of the queue.
func (o *Outbox) DiscardDead(ctx context.Context, queue string) (int, error) {
	return o.settleWhere(ctx, o.Dead(ctx, queue), volume.Done, nil)
}

// Pause stops a queue, also across restarts, and takes its jobs off the bus. Jobs
// that workers already hold finish. Intents are still recorded.
func (o *Outbox) Pause(ctx context.Context, queue string) error { return o.setPaused(ctx, queue, true) }

// Resume undoes Pause.
func (o *Outbox) Resume(ctx context.Context, queue string) error {
	return o.setPaused(ctx, queue, false)
}

func (o *Outbox) setPaused(ctx context.Context, queue string, paused bool) error {
	if err := o.writable(); err != nil {
		return err
	}
	if err := o.vol.SetPaused(ctx, queue, paused); err != nil {
		return err
	}
	o.syncLane(ctx, queue)
	return nil
}

// syncLane shows a committed change on the bus at once. A failure is not the
// caller's: the committer keeps trying, and Health tells of it.
func (o *Outbox) syncLane(ctx context.Context, queue string) { _ = o.committer.Sync(ctx, queue) }

// settleJobs settles the entries that have the given ids, and reads no further than the last.
func (o *Outbox) settleJobs(ctx context.Context, entries iter.Seq2[volume.Entry, error], outcome volume.Outcome, jobs []branded.ID, where string) (int, error) {
	missing := make(map[branded.ID]bool, len(jobs))
	for _, job := range jobs {
		missing[job] = true
	}
	n, err := o.settleWhere(ctx, func(yield func(volume.Entry, error) bool) {
		for e, err := range entries {
			if (err != nil || missing[e.JobID]) && !yield(e, err) {
				return
			}
			if delete(missing, e.JobID); len(missing) == 0 {
				return
			}
		}
	}, outcome, nil)
	if err == nil && len(missing) > 0 {
		err = fmt.Errorf("%w %s: %v", ErrNoJob, where, slices.SortedFunc(maps.Keys(missing), branded.ID.Compare))
	}
	return n, err
}

// settleWhere settles the entries that choose picks, or all of them if it is nil,
// in commits of bounded size. It returns how many were not settled already.
func (o *Outbox) settleWhere(ctx context.Context, entries iter.Seq2[volume.Entry, error], outcome volume.Outcome,
	choose func([]volume.Entry) ([]bool, error),
) (settled int, err error) {
	if err := o.writable(); err != nil {
		return 0, err
	}
	for batch, err := range batches(entries) {
		var chosen []bool
		if err == nil && choose != nil {
			chosen, err = choose(batch)
		}
		if err != nil {
			return settled, err
		}
		var settlements []volume.Settlement
		for i := range batch {
			if choose == nil || chosen != nil && chosen[i] {
				settlements = append(settlements, batch[i].Settlement(outcome))
			}
		}
		if len(settlements) == 0 {
			continue
		}
		applied, err := o.vol.Settle(ctx, settlements)
		if err != nil {
			return settled, err
		}
		settled += len(slices.DeleteFunc(applied, func(applied bool) bool { return !applied }))
	}
	return settled, nil
}

// batches groups entries. Each batch is valid until the next.
func batches(entries iter.Seq2[volume.Entry, error]) iter.Seq2[[]volume.Entry, error] {
	return func(yield func([]volume.Entry, error) bool) {
		var batch []volume.Entry
		var bytes int
		for e, err := range entries {
			if err != nil {
				yield(nil, err)
				return
			}
			batch, bytes = append(batch, e), bytes+len(e.Payload)+len(e.Name)
			if len(batch) == settleJobs || bytes >= settleBytes {
				if !yield(batch, nil) {
					return
				}
				batch, bytes = batch[:0], 0
			}
		}
		if len(batch) > 0 {
			yield(batch, nil)
		}
	}
}

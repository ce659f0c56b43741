package outbox

import (
	"context"
	"errors"
	"fmt"

	"github.com/graftbox/graftbox/branded"
	"github.com/graftbox/graftbox/committer"
	"github.com/graftbox/graftbox/internal/record"
	"github.com/graftbox/graftbox/volume"
)

// ErrNotEnqueued says that an intent is recorded, but was not seen to reach the
// bus. It is safe in the volume and will be published: do not record it again.
var ErrNotEnqueued = errors.New("the job is recorded but not yet on the bus")

// Record commits one intent. Success and failure mean what they do for volume.Commit.
func (o *Outbox) Record(ctx context.Context, intent volume.Intent) (volume.Receipt, error) {
	return o.RecordMany(ctx, []volume.Intent{intent})
}

// RecordMany commits the intents together, or none of them.
func (o *Outbox) RecordMany(ctx context.Context, intents []volume.Intent) (volume.Receipt, error) {
	return o.vol.Commit(ctx, volume.Change{Intents: intents})
}

// IntendAndEnqueue records an intent and returns its job id once the bus has the
// job. One whose NotBefore is still to come is only recorded. With an error that
// matches ErrNotEnqueued, the id is valid and the job will run.
func (o *Outbox) IntendAndEnqueue(ctx context.Context, intent volume.Intent) (branded.ID, error) {
	if err := o.writable(); err != nil {
		return branded.ID{}, err
	}
	scheduled := intent.NotBefore.After(o.vol.Now())
	receipt, err := o.Record(ctx, intent)
	if err != nil {
		return branded.ID{}, err
	}
	if scheduled {
		return receipt.JobID(0), nil
	}
	if err := o.enqueue(ctx, intent.Queue, receipt.FirstIntent, receipt.LSN); err != nil {
		return receipt.JobID(0), err
	}
	o.vol.MarkPublished(intent.Queue, receipt.FirstIntent)
	return receipt.JobID(0), nil
}

// Enqueue is the step between Record and MarkEnqueued, for ManualDrain. It returns
// once the bus has the queue's ready intents up to lsn, such as a receipt's FirstIntent.
func (o *Outbox) Enqueue(ctx context.Context, queue string, lsn volume.LSN) error {
	if err := o.checkIntent(queue, lsn); err != nil {
		return err
	}
	return o.enqueue(ctx, queue, lsn, o.vol.Head())
}

func (o *Outbox) enqueue(ctx context.Context, queue string, intent, commit volume.LSN) error {
	ctx, cancel := context.WithTimeout(ctx, o.options.EnqueueTimeout)
	defer cancel()
	err := o.vol.WaitReplicated(ctx, commit)
	if err == nil {
		err = o.committer.Offer(ctx, queue, intent)
	}
	if err != nil {
		return fmt.Errorf("%w: queue %s: %w", ErrNotEnqueued, queue, err)
	}
	return nil
}

// MarkEnqueued raises the queue's published frontier to lsn. The committer does
// that by itself unless ManualDrain is set. The frontier is a hint, saved with the
// queue's next settlement: a mark that is lost, or untrue, loses no job.
func (o *Outbox) MarkEnqueued(queue string, lsn volume.LSN) error {
	if err := o.checkIntent(queue, lsn); err != nil {
		return err
	}
	o.vol.MarkPublished(queue, lsn)
	return nil
}

func (o *Outbox) checkIntent(queue string, lsn volume.LSN) error {
	if err := errors.Join(o.writable(), record.CheckQueueName(queue)); err != nil {
		return err
	}
	if lsn < volume.OutboxBase || lsn > o.vol.Queue(queue).Top {
		return fmt.Errorf("queue %s has no intent at LSN %d: pass an intent's LSN, such as a receipt's FirstIntent", queue, lsn)
	}
	return nil
}

// ReplayResult counts what Replay found.
type ReplayResult = committer.Replay

// Replay offers every unsettled, uncovered intent to the bus again under its job
// id, as far as each queue's window allows, and marks it as enqueued. The committer
// does the same by itself whenever it is needed, unless ManualDrain is set.
func (o *Outbox) Replay(ctx context.Context) (total ReplayResult, err error) {
	if err := o.publishDue(ctx); err != nil {
		return total, err
	}
	for _, queue := range o.vol.Queues() {
		r, err := o.committer.Replay(ctx, queue)
		if err != nil {
			return total, err
		}
		total.Replayed += r.Replayed
		total.Deduplicated += r.Deduplicated
		total.Waiting += r.Waiting
	}
	return total, nil
}

// publishDue makes every intent that is acknowledged and due publishable.
func (o *Outbox) publishDue(ctx context.Context) error {
	if err := o.writable(); err != nil {
		return err
	}
	for now := o.vol.Now(); ; {
		next, err := o.vol.RequeueDue(ctx)
		if err != nil {
			return err
		}
		if next.IsZero() || next.After(now) {
			return o.vol.WaitReplicated(ctx, o.vol.Head())
		}
	}
}

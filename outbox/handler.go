package outbox

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/graftbox/graftbox/volume"
	"github.com/graftbox/graftbox/worker"
)

// outageSnooze is how long a job waits when the volume, not the job, is at fault.
const outageSnooze = time.Second

// TxHandler does a job inside a transaction. Like any closure of volume.Update it
// may run again after a conflict, so its effects outside tx can repeat.
type TxHandler = func(ctx context.Context, tx *volume.Tx, job worker.Job) error

// Handler returns a worker handler whose effect on the volume happens exactly once
// for each job, however often the job is delivered. It skips a stale version. The
// jobs may come from this volume or from others.
func (o *Outbox) Handler(handle TxHandler) worker.Handler {
	return func(ctx context.Context, job worker.Job) error {
		var read volume.LSN
		receipt, err := o.vol.Update(ctx, func(tx *volume.Tx) error {
			read = tx.LSN()
			fresh, err := o.Apply(tx, job)
			if !fresh || err != nil {
				return err
			}
			return handle(ctx, tx, job)
		})
		return o.Confirm(ctx, max(read, receipt.LSN), err)
	}
}

// Apply is the first half of Handler, for code that opens its own transactions. It
// records in tx that the job is done, and returns whether the job's effect is still
// to be made: false means that it is stale or was done before. Submit tx in either
// case, or discard it if the effect fails, and then call Confirm.
func (o *Outbox) Apply(tx *volume.Tx, job worker.Job) (fresh bool, err error) {
	own := job.Group == o.vol.Group()
	if own {
		settled, err := tx.Settle(volume.Settlement{Queue: job.Queue, LSN: job.LSN, JobID: job.ID, Outcome: volume.Done})
		if err != nil {
			return false, err
		}
		if !settled {
			return false, o.checkDoneBefore(job)
		}
	} else {
		tx.Exempt()
	}
	switch {
	case versioned(job.Name, job.Version):
		if stale, err := isStale(tx, job.Queue, job.Name, job.Version); stale || err != nil {
			return false, err
		}
		o.compactor.note(job.Queue)
		err = tx.SetMark(appliedKey(job.Queue, job.Name), Applied{job.Version, job.LSN}.encode(), 0)
	case !own: // the volume's own events are remembered by their settlement
		key := eventKey(job.Queue, job.Group, job.ID)
		if _, seen, err := tx.Mark(key); seen || err != nil {
			return false, err
		}
		err = tx.SetMark(key, []byte{appliedFormat}, o.options.EventMemory)
	}
	return err == nil, err
}

// checkDoneBefore keeps "I have no such job" from passing for "it is done". A
// writer that was taken over while idle is given its successor's jobs, and so is
// one of two histories that share a group.
func (o *Outbox) checkDoneBefore(job worker.Job) error {
	if o.committer != nil {
		if err := o.committer.Diverged(job.Queue); err != nil {
			return err
		}
	}
	if o.vol.IsSettled(job.Queue, job.LSN) {
		return nil
	}
	if o.committer != nil {
		o.committer.Mind(job.Queue) // it finds the successor's stamp, and that ends Work
	}
	return fmt.Errorf("%w: job %s has this volume's group, and is not in its log; close this volume", volume.ErrFenced, job.ID)
}

// Confirm is the second half of Handler. It takes the last LSN that a transaction
// read or wrote and its error, and returns what the handler should. It waits until
// that LSN is fenced, so that no report can outlive what it rests on, and it turns
// an outage of the volume into a snooze, which uses no attempt.
func (o *Outbox) Confirm(ctx context.Context, lsn volume.LSN, err error) error {
	outages := []error{
		volume.ErrUnavailable, volume.ErrOutcomeUnknown, volume.ErrDiskFull,
		volume.ErrReadOnly, volume.ErrClosed, volume.ErrFenced, volume.ErrDiverged,
	}
	if err == nil || o.vol.Err() == nil && !slices.ContainsFunc(outages, func(outage error) bool { return errors.Is(err, outage) }) {
		fenceErr := o.vol.WaitReplicated(ctx, lsn)
		if fenceErr == nil {
			return err
		}
		err = fenceErr
	}
	return fmt.Errorf("%w: %w", worker.Snooze(outageSnooze), err)
}

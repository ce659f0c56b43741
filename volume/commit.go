package volume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/graftbox/graftbox/branded"
	"github.com/graftbox/graftbox/internal/record"
)

// Commit writes a change atomically, and returns once it is acknowledged.
//
// An error that matches [ErrOutcomeUnknown] means that the commit may still
// land. Any other means that nothing happened. Cancelling ctx ends every wait
// but that for a disk write which this call is making itself.
func (v *Volume) Commit(ctx context.Context, change Change) (Receipt, error) {
	pending, err := v.Submit(ctx, change)
	if err != nil {
		return Receipt{}, err
	}
	// Wait would do this too, but each frame that a parked writer returns through is a cache miss.
	if pending.group != nil && v.acked == v.synced && v.finish(ctx, pending.group, pending.receipt.LSN) == nil {
		return pending.receipt, nil
	}
	return pending.Wait(ctx)
}

// Submit is the first half of [Volume.Commit]: it orders the change. After an
// error nothing has happened. Otherwise call Wait, which is what writes the
// commit; waiting for a later one writes it too. One that nobody waits for is
// written within seconds.
func (v *Volume) Submit(ctx context.Context, change Change) (Pending, error) {
	if in := v.plainIntent(ctx, &change); in != nil && ctx.Err() == nil {
		if g, receipt := v.extendStreak(in); g != nil {
			return Pending{v: v, group: g, receipt: receipt}, nil
		}
	}
	return v.submitChange(ctx, &change)
}

func (v *Volume) submitChange(ctx context.Context, change *Change) (Pending, error) {
	d := newDraft()
	defer d.release()
	if err := v.draftChange(ctx, d, change); err != nil {
		return Pending{}, err
	}
	if d.empty() {
		// The receipt may become the next base, so it must not pass commits that were not checked.
		return v.reading(cmp.Or(change.Base, v.Head())), v.usable(ctx)
	}
	return v.submit(ctx, d)
}

func (v *Volume) draftChange(ctx context.Context, d *draft, change *Change) error {
	if change.Base != 0 {
		if head := v.ordered(); change.Base > head {
			return fmt.Errorf("the base %d is ahead of the head %d: pass the LSN of a snapshot of this volume", change.Base, head)
		}
		d.base = change.Base
		d.reads.Pages(0, MaxPageIdx)
	} else if len(change.Pages)+len(change.Deletes) > 0 {
		return errors.New("a change with pages needs a base: set Base to the LSN of the snapshot that was read, or use Update")
	}
	d.final = true
	if len(change.Pages) > 0 {
		for idx, data := range change.Pages {
			if err := d.setPage(record.Page{Idx: idx, Data: data}, -1); err != nil {
				return err
			}
		}
	}
	for _, idx := range change.Deletes {
		if _, written := change.Pages[idx]; written {
			return fmt.Errorf("page %d is in both Pages and Deletes: name it in one", idx)
		}
		if err := d.setPage(record.Page{Idx: idx, Deleted: true}, -1); err != nil {
			return err
		}
	}
	for i := range change.Intents {
		if err := d.enqueue(ctx, v, &change.Intents[i], branded.ID{}); err != nil {
			return fmt.Errorf("intent %d: %w", i, err)
		}
	}
	return nil
}

// Pending is a commit that is ordered and not yet known to be acknowledged. The
// zero Pending stands for no commit, and waits for nothing.
type Pending struct {
	v       *Volume
	group   *group // nil if nothing was written, and only reads are waited for
	receipt Receipt
}

func (v *Volume) reading(lsn LSN) Pending { return Pending{v: v, receipt: Receipt{LSN: lsn}} }

// LSN returns the commit's LSN, which a later change may use as its base at once.
func (p Pending) LSN() LSN { return p.receipt.LSN }

// Wait returns once the commit, and with it every earlier one, is acknowledged.
// If anything was written, its errors match [ErrOutcomeUnknown]. It may be called again.
func (p Pending) Wait(ctx context.Context) (Receipt, error) {
	if p.v == nil {
		return Receipt{}, nil
	}
	return p.waitFor(ctx, p.v.acked)
}

func (p Pending) waitFor(ctx context.Context, stage *watermark) (Receipt, error) {
	var err error
	if p.group != nil && stage == p.v.synced {
		err = p.v.finish(ctx, p.group, p.receipt.LSN)
	} else {
		err = p.v.reachInTime(ctx, stage, p.receipt.LSN)
	}
	switch {
	case err == nil || stage.lsn() >= p.receipt.LSN:
		return p.receipt, nil
	case p.group != nil:
		err = fmt.Errorf("commit %d: %w: %w", p.receipt.LSN, ErrOutcomeUnknown, err)
	}
	return Receipt{}, err
}

// errRetry is the conflict of a draft that is not final.
var errRetry = fmt.Errorf("%w: retrying", ErrConflict)

// submit orders a draft. A refusal that rests on another commit is returned
// only once that one is acknowledged, since it might yet be lost.
func (v *Volume) submit(ctx context.Context, d *draft) (Pending, error) {
	pending, cause, err := v.order(ctx, d)
	if cause != 0 {
		if err := v.reachInTime(ctx, v.acked, cause); err != nil {
			return Pending{}, err
		}
	}
	return pending, err
}

// order admits, checks, numbers and applies a draft. With a refusal it may return the commit that caused it.
func (v *Volume) order(ctx context.Context, d *draft) (_ Pending, cause LSN, err error) {
	if err := v.usable(ctx); err != nil {
		return Pending{}, 0, err
	}
	d.reads.Prepare()
	stored, err := v.searchStoredClaims(d)
	if err != nil {
		return Pending{}, 0, err
	}
	if err := v.admit(ctx, d); err != nil {
		return Pending{}, 0, err
	}
	defer v.mu.Unlock()
	if cause, err := v.check(d, stored); err != nil {
		return Pending{}, cause, err
	}
	head, receipt, err := v.number(d.intents)
	if err != nil {
		return Pending{}, 0, err
	}
	if d.chosen != nil {
		receipt.chosen = new(d.chosen)
	}
	v.enter(d, head, receipt)
	return Pending{v: v, group: v.open, receipt: receipt}, 0, nil
}

// enter puts a draft in the open group and in the ordered state, as the commits
// from the receipt's up to head. The caller holds mu.
func (v *Volume) enter(d *draft, head record.Head, first Receipt) {
	delta := d.stamp(head, first)
	v.join(delta)
	v.apply(delta)
	if d.intents > 0 && v.replicates() {
		v.wanted.raise(head)
	}
}

// check decides whether a draft may follow the ordered head. The caller holds mu.
func (v *Volume) check(d *draft, stored storedClaims) (cause LSN, err error) {
	conflict := v.history.Check(d.base, &d.reads)
	for i := range d.queues {
		q := &d.queues[i]
		q.state = v.queues.byName[q.name]
		for _, span := range q.settled {
			if q.state.settled.contains(span.Last) {
				conflict = v.head.LSN
			}
		}
	}
	if conflict != 0 && !d.final {
		return 0, errRetry
	}
	// A change that is sent again after ErrOutcomeUnknown conflicts with itself,
	// and its sender must also hear that it landed.
	cause, err = v.findDuplicate(d, stored)
	if conflict != 0 {
		return max(cause, conflict), errors.Join(err, fmt.Errorf("%w: its base is %d, and commit %d came after; read again and retry", ErrConflict, d.base, conflict))
	}
	if err != nil {
		return cause, err
	}
	return 0, v.checkBacklog(d)
}

// number takes a commit's LSNs, time and job ids. The caller holds mu.
func (v *Volume) number(intents int) (record.Head, Receipt, error) {
	head := v.head
	head.LSN, head.LastIntent = head.LSN+1, head.LastIntent+LSN(intents)
	if head.LSN > record.MaxCommitLSN || head.LastIntent > record.MaxIntentLSN || v.minter.Last() > branded.MaxSnowflake-MaxCommitBytes {
		return head, Receipt{}, fmt.Errorf("%w: the volume has used up a range of LSNs or ids; copy its data to a new volume", ErrTooLarge)
	}
	head.Time = v.openGroup().time
	receipt := Receipt{LSN: head.LSN, Intents: intents}
	if intents > 0 {
		receipt.FirstIntent = v.head.LastIntent + 1
		receipt.firstMinted = v.minter.Reserve(intents, time.Unix(0, head.Time))
	}
	head.Minted = v.minter.Last()
	return head, receipt, nil
}

// apply makes a delta part of the ordered state. It is the one way in, for new
// commits, recovery, replicas and restores. It keeps the delta's pages and marks,
// and copies its runs. The caller holds mu.
func (v *Volume) apply(d *record.Delta) {
	bytes := commitOverheadBytes
	if len(d.Pages)+len(d.Marks) > 0 {
		v.history.Record(d)
		v.layersMu.Lock()
		bytes += v.layers.active.add(d)
		v.layersMu.Unlock()
	}
	bytes += v.queues.apply(d)
	v.charge(bytes)
	v.advanceOrdered(d.Head)
}

func (v *Volume) advanceOrdered(head record.Head) {
	if head.Time != v.head.Time {
		v.orderedTime.Store(head.Time)
	}
	v.head = head
	v.orderedLSN.Store(uint64(head.LSN))
}

// commitOverheadBytes is about what a commit takes in the log beyond its contents.
const commitOverheadBytes = 48

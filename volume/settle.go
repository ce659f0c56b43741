package volume

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/graftbox/graftbox/branded"
	"github.com/graftbox/graftbox/internal/record"
)

// Outcome is what a settlement does with an intent.
type Outcome uint8

// The outcomes of a settlement.
const (
	Done    Outcome = iota // forget it
	Park                   // keep it as a dead letter
	Requeue                // record it again, under a new LSN and the same job id
)

const (
	maxReasonBytes = 4 << 10
	// settleCommitBytes ends one commit of a long list of settlements.
	settleCommitBytes = 4 << 20
)

// Settlement ends an intent. As a literal it names a ready one; for the other
// states use [Entry.Settlement].
type Settlement struct {
	Queue   string
	LSN     LSN
	JobID   branded.ID
	Outcome Outcome
	// Reason and Attempts are kept with a dead letter. A long reason is cut short.
	Reason   string
	Attempts int
	// NotBefore is the due time of a requeued intent. Zero means now.
	NotBefore time.Time

	heldIn string // the mark that holds a scheduled intent or a dead letter
}

// Settlement returns the settlement that gives this entry an outcome.
func (e Entry) Settlement(outcome Outcome) Settlement {
	s := Settlement{Queue: e.Queue, LSN: e.LSN, JobID: e.JobID, Outcome: outcome}
	switch e.State {
	case Scheduled:
		s.heldIn = scheduledKey(e.Queue, e.NotBefore, e.LSN)
	case Dead:
		s.heldIn = deadKey(e.Queue, e.LSN)
	}
	return s
}

// Settle adds a settlement to the transaction, which then conflicts with any
// other that settles the same intent. It reports false, and does nothing, if the
// intent is settled already, was never there, or has another job id.
func (tx *Tx) Settle(s Settlement) (bool, error) {
	switch {
	case tx.d == nil:
		return false, errTxEnded
	case s.Outcome > Requeue:
		return false, fmt.Errorf("unknown outcome %d: use Done, Park or Requeue", s.Outcome)
	case s.heldIn != "":
		return tx.settleHeld(&s)
	}
	return tx.settleReady(&s)
}

func (tx *Tx) settleReady(s *Settlement) (bool, error) {
	v := tx.snapshot.v
	span, found, err := tx.finder.find(v, s.Queue, s.LSN)
	// The intent table is ahead of the snapshot, and the answer rests on it.
	tx.seen = max(tx.seen, tx.finder.loadedAt)
	tx.peeked = tx.peeked || !found && tx.seen > tx.snapshot.lsn
	run := &tx.finder.reader
	if !found || run.JobID() != s.JobID {
		return false, err
	}
	at := 0
	if q := tx.d.findQueue(s.Queue); q != nil {
		var twice bool
		if at, twice = slices.BinarySearchFunc(q.settled, s.LSN, func(a record.Span, lsn LSN) int { return cmp.Compare(a.Last, lsn) }); twice {
			return false, nil
		}
	}
	if s.Outcome != Done {
		if err := tx.carryOver(s, entryAt(run, s.Queue)); err != nil {
			return false, err
		}
	}
	q := tx.d.queue(s.Queue)
	q.settled = slices.Insert(q.settled, at, span)
	q.tally.Ready--
	q.tally.Bytes -= int64(run.Weight)
	tx.d.weight += itemOverhead
	tx.d.exempt = true
	return true, nil
}

func (tx *Tx) settleHeld(s *Settlement) (bool, error) {
	value, found, err := tx.mark(s.heldIn)
	if !found {
		return false, err
	}
	entry, err := decodeHeld(s.heldIn, value)
	if err != nil || entry.JobID != s.JobID || entry.State == Dead && s.Outcome == Park {
		return false, err
	}
	err = tx.release(s, entry)
	return err == nil, err
}

// release settles a held intent that the transaction has read.
func (tx *Tx) release(s *Settlement, entry Entry) error {
	// With room for both steps, the second cannot fail after the first.
	if need := tx.d.weight + entry.stored().Weight() + 4*maxReasonBytes; need > MaxCommitBytes {
		return tooLarge("the commit", need, MaxCommitBytes, "split it into several")
	}
	if err := tx.carryOver(s, entry); err != nil {
		return err
	}
	q := tx.d.queue(entry.Queue)
	if entry.State == Dead {
		q.tally.Dead--
	} else {
		q.tally.Scheduled--
		q.tally.Bytes -= int64(entry.stored().Weight())
	}
	tx.d.exempt, tx.d.contends = true, true
	return tx.d.setMark(record.Mark{Key: s.heldIn, Deleted: true})
}

// carryOver records what becomes of an intent that is parked or requeued.
func (tx *Tx) carryOver(s *Settlement, entry Entry) error {
	v := tx.snapshot.v
	switch s.Outcome {
	case Park:
		reason := strings.ToValidUTF8(s.Reason[:min(len(s.Reason), maxReasonBytes)], "")
		value, run := appendHeld(&entry.Intent, s.Attempts, reason)
		record.Stamp(run, entry.LSN, entry.RecordedAt.UnixNano(), 0)
		if err := tx.d.setMark(record.Mark{Key: deadKey(entry.Queue, entry.LSN), Value: value}); err != nil {
			return err
		}
		tx.d.queue(entry.Queue).tally.Dead++
	case Requeue:
		if !s.NotBefore.IsZero() || entry.NotBefore.After(v.Now()) {
			entry.NotBefore = s.NotBefore
		}
		if err := entry.checkContents(); err != nil {
			return err
		}
		return tx.d.addIntent(v, &entry.Intent, 0)
	}
	return nil
}

// runFinder looks up unsettled ready intents, and is fastest in LSN order.
type runFinder struct {
	queue    string
	run      record.Run
	settled  record.Spans
	loadedAt LSN
	reader   record.RunReader // stands at the intent that was found
	before   LSN              // the queue's intent before that
}

// find returns the part of the queue's LSNs that settling lsn covers.
func (f *runFinder) find(v *Volume, queue string, lsn LSN) (span record.Span, found bool, err error) {
	if lsn < OutboxBase {
		return span, false, nil
	}
	if queue != f.queue || lsn < f.reader.LSN || lsn <= f.run.After || lsn > f.run.Last {
		f.run, f.settled, err = v.loadRunAfter(queue, lsn-1, f.settled[:0])
		f.queue, f.loadedAt, f.reader = queue, v.ordered(), record.NewRunReader(f.run.Data)
		if err != nil {
			f.run = record.Run{}
			return span, false, err
		}
	}
	for f.reader.LSN < lsn {
		f.before = max(f.reader.LSN, f.run.After)
		if !f.reader.Next() {
			return span, false, f.reader.Err()
		}
	}
	return record.Span{After: f.before, Last: lsn}, f.reader.LSN == lsn && !f.settled.Contains(lsn), nil
}

// Settle commits settlements, and reports which of them applied. It returns once
// they and every commit that was ordered before are fenced, even if none applied.
// A long list takes several commits.
func (v *Volume) Settle(ctx context.Context, settlements []Settlement) (applied []bool, err error) {
	order := make([]int, len(settlements))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(i, j int) int {
		a, b := &settlements[i], &settlements[j]
		return cmp.Or(strings.Compare(a.Queue, b.Queue), cmp.Compare(a.LSN, b.LSN))
	})
	applied = make([]bool, len(settlements))
	for {
		taken := 0
		pending, err := v.transact(ctx, func(tx *Tx) (err error) {
			for taken = 0; taken < len(order) && tx.d.weight < settleCommitBytes && err == nil; taken++ {
				applied[order[taken]], err = tx.Settle(settlements[order[taken]])
			}
			return err
		})
		if err == nil {
			_, err = pending.waitFor(ctx, v.fenced)
		}
		if err != nil {
			return nil, err
		}
		if order = order[taken:]; len(order) == 0 {
			return applied, nil
		}
	}
}

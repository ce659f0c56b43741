package volume

import (
	"context"
	"time"

	"github.com/graftbox/graftbox/internal/record"
)

// dueBatch bounds the intents that one commit requeues.
const dueBatch = 4096

// dueSearch is one queue's part in a RequeueDue.
type dueSearch struct {
	q *queue
	// from is the queue's floor before the search, and to its first key that stays.
	from, to string
}

// RequeueDue makes a batch of scheduled intents ready, in the queues that are not
// paused, and returns once that is acknowledged. It returns when the next one is
// due, which may be now, or the zero time if none is scheduled.
func (v *Volume) RequeueDue(ctx context.Context) (next time.Time, err error) {
	if err := v.requeuing.Acquire(ctx, 1); err != nil {
		return next, contextError(ctx)
	}
	defer v.requeuing.Release(1)
	now := v.Now()
	searches := v.beginDueSearches(now)
	var pending Pending
	if len(searches) > 0 {
		pending, err = v.transact(ctx, func(tx *Tx) (err error) {
			for i := 0; i < len(searches) && err == nil; i++ {
				searches[i].to, err = tx.requeueDue(searches[i], now, max(dueBatch/len(searches), 1))
			}
			return err
		})
	}
	next = v.endDueSearches(searches, err == nil)
	if err == nil {
		_, err = pending.Wait(ctx)
	}
	return next, err
}

func (q *queue) awaitsDue() bool { return q.tally.Scheduled > 0 && q.tally.Switch != record.Pause }

// beginDueSearches lifts each floor that it takes, so that an intent scheduled
// during the search lowers it again. The floors spare a search the tombstones of
// all the intents that came due before.
func (v *Volume) beginDueSearches(now time.Time) (searches []dueSearch) {
	v.lock()
	defer v.mu.Unlock()
	for _, q := range v.queues.byName {
		if q.awaitsDue() && !dueOf(q.dueFloor).After(now) {
			searches = append(searches, dueSearch{q: q, from: q.dueFloor})
			q.dueFloor = lastMarkKey
		}
	}
	return searches
}

func (v *Volume) endDueSearches(searches []dueSearch, committed bool) (next time.Time) {
	v.lock()
	defer v.mu.Unlock()
	for _, s := range searches {
		if !committed {
			s.to = s.from
		}
		s.q.dueFloor = min(s.q.dueFloor, s.to)
	}
	for _, q := range v.queues.byName {
		if !q.awaitsDue() || q.dueFloor == lastMarkKey {
			continue
		}
		due := dueOf(q.dueFloor)
		if due.IsZero() { // it has not been searched yet
			due = v.Now()
		}
		if next.IsZero() || due.Before(next) {
			next = due
		}
	}
	return next
}

// requeueDue returns the first scheduled key that it leaves.
func (tx *Tx) requeueDue(search dueSearch, now time.Time, limit int) (string, error) {
	_, last := queueMarkRange(scheduledMark, search.q.name)
	for mark, err := range tx.snapshot.marks(search.from, last) {
		if err != nil || limit == 0 || tx.d.weight >= settleCommitBytes || dueOf(mark.Key).After(now) {
			return mark.Key, err
		}
		entry, err := decodeHeld(mark.Key, mark.Value)
		if err != nil {
			return "", err
		}
		tx.d.reads.Mark(mark.Key)
		if err := tx.release(&Settlement{Outcome: Requeue, heldIn: mark.Key}, entry); err != nil {
			return "", err
		}
		limit--
	}
	return lastMarkKey, nil
}

package volume

import (
	"context"
	"fmt"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/graftbox/graftbox/internal/record"
)

// State is where an intent that is not done stands.
type State uint8

// The states of an intent.
const (
	Ready     State = iota // waiting for a worker, or with one
	Scheduled              // waiting for its due time
	Dead                   // parked until it is redriven or discarded
)

func (s State) String() string {
	switch s {
	case Ready:
		return "ready"
	case Scheduled:
		return "scheduled"
	case Dead:
		return "dead"
	}
	return fmt.Sprintf("State(%d)", uint8(s))
}

// Entry is an intent as the volume holds it. Its JobID is always set.
type Entry struct {
	Intent
	LSN        LSN
	RecordedAt time.Time
	State      State
	// Reason and Attempts say why a dead letter was parked.
	Reason   string
	Attempts int
}

func entryAt(run *record.RunReader, queue string) Entry {
	return Entry{Intent: Intent(run.Intent(queue)), LSN: run.LSN, RecordedAt: time.Unix(0, run.Time).UTC()}
}

// Publishable yields, in LSN order, a queue's intents above after that are
// ready, unsettled and fenced: all that a bus may hear of.
func (v *Volume) Publishable(ctx context.Context, queue string, after LSN) iter.Seq2[Entry, error] {
	return v.ready(ctx, queue, after, v.fenced)
}

// Intents yields a queue's acknowledged intents in one state: scheduled ones by
// due time, the others by LSN. A settlement may show before it is acknowledged.
func (v *Volume) Intents(ctx context.Context, queue string, state State) iter.Seq2[Entry, error] {
	if state == Ready {
		return v.ready(ctx, queue, 0, v.acked)
	}
	kind := deadMark
	if state == Scheduled {
		kind = scheduledMark
	}
	return func(yield func(Entry, error) bool) {
		err := v.View(ctx, func(s *Snapshot) error {
			for mark, err := range s.marks(queueMarkRange(kind, queue)) {
				if err != nil {
					return err
				}
				entry, err := decodeHeld(mark.Key, mark.Value)
				if err != nil || !yield(entry, nil) {
					return err
				}
			}
			return nil
		})
		if err != nil {
			yield(Entry{}, err)
		}
	}
}

func (v *Volume) ready(ctx context.Context, queue string, after LSN, stage *watermark) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		if err := v.walkReady(ctx, queue, after, stage.head().LastIntent, yield); err != nil {
			yield(Entry{}, err)
		}
	}
}

func (v *Volume) walkReady(ctx context.Context, queue string, after, last LSN, yield func(Entry, error) bool) error {
	var payloads []byte // one allocation serves many small ones
	var room [4]record.Span
	for {
		if err := v.usable(ctx); err != nil || after >= last {
			return err
		}
		run, settled, err := v.loadRunAfter(queue, after, room[:0])
		if err != nil || run.Data == nil {
			return err
		}
		reader := record.NewRunReader(run.Data)
		for reader.Next() && reader.LSN <= last {
			if reader.LSN <= after || settled.Contains(reader.LSN) {
				continue
			}
			entry := entryAt(&reader, queue)
			n := len(entry.Payload)
			if n > cap(payloads)-len(payloads) {
				payloads = make([]byte, 0, max(n, min(4*cap(payloads), record.RunBytes)))
			}
			payloads = append(payloads, entry.Payload...)
			entry.Payload = slices.Clip(payloads[len(payloads)-n:])
			if !yield(entry, nil) {
				return nil
			}
		}
		if err := reader.Err(); err != nil {
			return err
		}
		after = run.Last
	}
}

// loadRunAfter returns a queue's first run with an LSN above the given one, and
// what is settled of it, in room. The run's Data is nil if there is none, and must not be changed.
func (v *Volume) loadRunAfter(queue string, lsn LSN, room record.Spans) (found record.Run, settled record.Spans, err error) {
	v.lock()
	q, stored := v.queues.byName[queue], v.layers.stored
	if q != nil {
		if r := q.runAfter(lsn); r != nil {
			found, settled = r.Run, q.settled.appendOverlapping(room, r.After, r.Last)
		}
	}
	stored.Retain()
	v.mu.Unlock()
	defer stored.Release()

	if found.Last == 0 || found.Data != nil {
		return found, settled, nil
	}
	if loaded := q.lastLoaded.Load(); loaded != nil && loaded.Last == found.Last {
		return *loaded, settled, nil
	}
	if found.Data, err = stored.Run(queue, record.Span{After: found.After, Last: found.Last}); err == nil {
		q.lastLoaded.Store(new(found))
	}
	return found, settled, err
}

// IsSettled reports whether a ready intent's settlement has been ordered.
func (v *Volume) IsSettled(queue string, lsn LSN) bool {
	v.lock()
	defer v.mu.Unlock()
	q := v.queues.byName[queue]
	return q != nil && q.settled.contains(lsn)
}

// QueueStatus is a queue's bookkeeping at the ordered head. Its LSNs are 0 where there is none.
type QueueStatus struct {
	Name                   string
	Ready, Scheduled, Dead int64
	// Bytes is what the ready and scheduled intents count for against the backlog limit.
	Bytes  int64
	Paused bool
	// Published is how far the bus has been told, as a hint. Settled is the LSN up
	// to which every ready intent is settled. Top is the last that was ever ready.
	Published, Settled, Top LSN
}

// Queue returns a queue's status. One that was never used has only a name.
func (v *Volume) Queue(name string) QueueStatus {
	v.lock()
	defer v.mu.Unlock()
	q := v.queues.byName[name]
	if q == nil {
		return QueueStatus{Name: name}
	}
	t := &q.tally
	orNone := func(lsn LSN) LSN {
		if lsn < OutboxBase {
			return 0
		}
		return lsn
	}
	return QueueStatus{
		Name: name, Ready: t.Ready, Scheduled: t.Scheduled, Dead: t.Dead, Bytes: t.Bytes, Paused: t.Switch == record.Pause,
		Published: orNone(max(t.Published, q.published)), Settled: orNone(q.settled.floor()), Top: orNone(t.Top),
	}
}

// Queues returns the names of the queues that the volume has used, sorted.
func (v *Volume) Queues() []string {
	v.lock()
	defer v.mu.Unlock()
	return slices.Sorted(maps.Keys(v.queues.byName))
}

// MarkPublished raises a queue's published frontier. That is a hint, and is
// saved only with the queue's next settlement.
func (v *Volume) MarkPublished(queue string, lsn LSN) {
	v.lock()
	defer v.mu.Unlock()
	if q := v.queues.byName[queue]; q != nil {
		q.published = max(q.published, min(lsn, q.tally.Top))
	}
}

// SetPaused commits a queue's paused state. A paused queue still takes intents.
func (v *Volume) SetPaused(ctx context.Context, queue string, paused bool) error {
	if err := record.CheckQueueName(queue); err != nil {
		return err
	}
	d := newDraft()
	defer d.release()
	d.queue(queue).tally.Switch = record.Resume
	if paused {
		d.queue(queue).tally.Switch = record.Pause
	}
	pending, err := v.submit(ctx, d)
	if err == nil {
		_, err = pending.waitFor(ctx, v.fenced)
	}
	return err
}

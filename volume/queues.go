package volume

import (
	"slices"
	"strings"
	"sync/atomic"

	"github.com/tidwall/btree"

	"github.com/graftbox/graftbox/internal/record"
)

// queueTable is the intent table at the ordered head. The volume's mu guards it.
//
// Ready intents lie in runs, whose bytes stay in memory only until the next
// checkpoint. Settling one adds its span to the queue's settled set and leaves
// its run alone; a run goes when the set covers it. Scheduled intents and dead
// letters, which can outlast their neighbours by far, are marks instead.
type queueTable struct {
	byName      map[string]*queue
	unsaved     []*queue // changed since the last cut
	unannounced []*queue // changed since the fenced head
}

type queue struct {
	name    string
	tally   record.Tally // but for its Settled
	settled settledSet
	runs    btree.Map[LSN, *run] // by After
	tail    *run                 // the last run, while it may grow

	fresh   []*run        // not in any cut yet
	retired []record.Span // in an earlier cut, and settled since

	published LSN    // saved with the next settlement
	dueFloor  string // no scheduled key is below it
	changedAt LSN

	unsaved, unannounced bool
	// lastLoaded spares the store a read for each intent of the run being worked.
	lastLoaded atomic.Pointer[record.Run]
}

// run is a record.Run whose Data is nil once the store has it.
type run struct {
	record.Run
	cut, settled bool
}

func (r *run) span() record.Span { return record.Span{After: r.After, Last: r.Last} }

func (t *queueTable) get(name string) *queue {
	q := t.byName[name]
	if q == nil {
		q = &queue{name: strings.Clone(name)}
		q.dueFloor, _ = queueMarkRange(scheduledMark, name)
		t.byName[q.name] = q
	}
	return q
}

// load fills an empty table from a checkpoint.
func (t *queueTable) load(stored []record.Queue) {
	*t = queueTable{byName: map[string]*queue{}}
	for _, s := range stored {
		q := t.get(s.Name)
		q.addTally(s.Tally)
		for _, r := range s.Runs {
			q.runs.Load(r.After, &run{Run: r, cut: true})
		}
	}
}

// apply returns the bytes that it took.
func (t *queueTable) apply(d *record.Delta) (bytes int) {
	for i := range d.Queues {
		change := &d.Queues[i]
		q := t.get(change.Name)
		q.addTally(change.Tally)
		for _, r := range change.Runs {
			q.addRun(r)
			bytes += len(r.Data)
		}
		for _, span := range change.Tally.Settled {
			q.retireRuns(span)
			bytes += itemOverhead
		}
		q.changedAt = d.Head.LSN
		if !q.unsaved {
			q.unsaved, t.unsaved = true, append(t.unsaved, q)
		}
		if !q.unannounced {
			q.unannounced, t.unannounced = true, append(t.unannounced, q)
		}
	}
	for i := range d.Marks {
		if m := &d.Marks[i]; !m.Deleted && strings.HasPrefix(m.Key, scheduledMark) {
			q := t.get(queueOfMark(m.Key))
			q.dueFloor = min(q.dueFloor, m.Key)
		}
	}
	return bytes
}

func (q *queue) addTally(change record.Tally) {
	for _, span := range change.Settled {
		q.settled.add(span)
	}
	change.Settled = nil
	q.tally.Add(change)
}

func (q *queue) addRun(r record.Run) {
	if q.tail != nil && q.tail.CanJoin(r) {
		// Readers hold only a prefix of the tail, so appending does not disturb them.
		q.tail.Last, q.tail.Data = r.Last, append(q.tail.Data, r.Data...)
		return
	}
	if q.settled.covers(r.After, r.Last) {
		return
	}
	room := len(r.Data)
	if q.tail != nil && room < record.RunBytes/4 { // the last one filled up, so this one will
		room = record.RunBytes
	}
	r.Data = append(make([]byte, 0, room), r.Data...)
	q.tail = &run{Run: r}
	q.runs.Set(r.After, q.tail)
	q.fresh = append(q.fresh, q.tail)
}

// runAfter returns the first run that holds an LSN above lsn, or nil.
func (q *queue) runAfter(lsn LSN) (found *run) {
	take := func(_ LSN, r *run) bool {
		found = r
		return false
	}
	if q.runs.Descend(lsn, take); found == nil || found.Last <= lsn {
		found = nil
		q.runs.Ascend(lsn, take)
	}
	return found
}

// retireRuns drops the runs in a span that are now wholly settled.
func (q *queue) retireRuns(span record.Span) {
	for r := q.runAfter(span.After); r != nil && r.After < span.Last; r = q.runAfter(r.Last) {
		if !q.settled.covers(r.After, r.Last) {
			continue
		}
		q.runs.Delete(r.After)
		r.settled, r.Data = true, nil
		if r.cut {
			q.retired = append(q.retired, r.span())
		}
		if r == q.tail {
			q.tail = nil
		}
		if loaded := q.lastLoaded.Load(); loaded != nil && loaded.Last == r.Last {
			q.lastLoaded.Store(nil)
		}
	}
}

// queueCut is what a checkpoint must write for one queue.
type queueCut struct {
	record.Queue
	retired []record.Span
	sources []*run // of Runs
}

// cut hands over everything that changed since the last cut.
func (t *queueTable) cut() []queueCut {
	cuts := make([]queueCut, len(t.unsaved))
	for i, q := range t.unsaved {
		c := queueCut{Queue: record.Queue{Name: q.name, Tally: q.tally}, retired: q.retired}
		c.Tally.Settled = q.settled.appendOverlapping(nil, record.NoIntent, record.MaxIntentLSN)
		c.sources = slices.DeleteFunc(q.fresh, func(r *run) bool { return r.settled })
		for _, r := range c.sources {
			r.cut, c.Runs = true, append(c.Runs, r.Run)
		}
		cuts[i] = c
		q.tail, q.fresh, q.retired, q.unsaved = nil, nil, nil, false
	}
	t.unsaved = nil
	return cuts
}

package bus

import (
	"bytes"
	"maps"
	"slices"
	"sort"
	"time"

	"github.com/graftbox/graftbox/branded"
	"github.com/tidwall/btree"
)

// memoryLane has one part for each key of a lane in Valkey, so that tests can
// lose each alone.
type memoryLane struct {
	group  branded.ID
	listed bool
	stamp  *Stamp

	hasStream bool
	entries   []*Entry // in LSN order
	top       LSN

	hasGroup  bool
	delivered LSN
	pending   map[LSN]lease

	reports  []Report // each is a batch
	attempts map[LSN]int

	dueAt map[LSN]time.Time // the delayed entries; zero for one that waits its turn
	timed *btree.BTreeG[dueEntry]

	lines  map[string][]LSN
	lineOf map[LSN]string
}

type lease struct {
	consumer string
	renewed  time.Time
}

type dueEntry struct {
	at  time.Time
	lsn LSN
}

func newMemoryLane(group branded.ID) *memoryLane {
	l := &memoryLane{group: group, attempts: make(map[LSN]int)}
	l.dropStream()
	l.dropDelayed()
	l.dropOrder()
	return l
}

func (l *memoryLane) dropStream() {
	l.hasStream, l.entries, l.top = false, nil, 0
	l.dropGroup()
}

func (l *memoryLane) dropGroup() {
	l.hasGroup, l.delivered, l.pending = false, 0, make(map[LSN]lease)
}

func (l *memoryLane) dropDelayed() {
	l.dueAt = make(map[LSN]time.Time)
	l.timed = btree.NewBTreeG(func(a, b dueEntry) bool {
		return a.at.Before(b.at) || a.at.Equal(b.at) && a.lsn < b.lsn
	})
}

func (l *memoryLane) dropOrder() {
	l.lines, l.lineOf = make(map[string][]LSN), make(map[LSN]string)
}

func (l *memoryLane) checkStamp(stamp Stamp) error {
	switch {
	case l.stamp == nil:
		return &StampError{Missing: true, Top: l.top}
	case *l.stamp != stamp:
		return &StampError{Found: *l.stamp, Top: l.top}
	}
	return nil
}

// after returns up to limit of the entries above lsn.
func (l *memoryLane) after(lsn LSN, limit int) []*Entry {
	rest := l.entries[sort.Search(len(l.entries), func(i int) bool { return l.entries[i].LSN > lsn }):]
	return rest[:min(limit, len(rest))]
}

func (l *memoryLane) remove(settled []LSN, floor LSN) {
	for _, lsn := range settled {
		delete(l.pending, lsn)
		delete(l.attempts, lsn)
		l.undelay(lsn)
		l.leaveLine(lsn)
	}
	l.entries = slices.DeleteFunc(l.entries, func(e *Entry) bool {
		for len(settled) > 0 && settled[0] < e.LSN {
			settled = settled[1:]
		}
		return e.LSN < floor || len(settled) > 0 && settled[0] == e.LSN
	})
}

// handOver gives the consumer a copy of e, since handlers may change what they get.
func (l *memoryLane) handOver(e *Entry, holder lease) Delivery {
	l.pending[e.LSN] = holder
	d := Delivery{Entry: *e, Group: l.group, Attempt: l.attempts[e.LSN] + 1}
	d.Payload, d.Headers = bytes.Clone(e.Payload), maps.Clone(e.Headers)
	return d
}

// quiet returns how long ago any pending entry was last renewed.
func (l *memoryLane) quiet(now time.Time) time.Duration {
	var last time.Time
	for _, holder := range l.pending {
		if holder.renewed.After(last) {
			last = holder.renewed
		}
	}
	if last.IsZero() {
		return 0
	}
	return now.Sub(last)
}

// delay sets an entry aside until at, or until its turn if at is zero.
func (l *memoryLane) delay(lsn LSN, at time.Time) {
	delete(l.pending, lsn)
	l.undelay(lsn)
	l.dueAt[lsn] = at
	if !at.IsZero() {
		l.timed.Set(dueEntry{at, lsn})
	}
}

func (l *memoryLane) undelay(lsn LSN) {
	if at, ok := l.dueAt[lsn]; ok {
		delete(l.dueAt, lsn)
		l.timed.Delete(dueEntry{at, lsn})
	}
}

// due returns up to limit of the delayed entries whose time has come.
func (l *memoryLane) due(now time.Time, limit int) (lsns []LSN) {
	l.timed.Scan(func(e dueEntry) bool {
		if e.at.After(now) || len(lsns) >= limit {
			return false
		}
		lsns = append(lsns, e.lsn)
		return true
	})
	return lsns
}

// lineUp returns whether the entry is the first of its name.
func (l *memoryLane) lineUp(e *Entry) bool {
	l.lineOf[e.LSN] = e.Name
	l.lines[e.Name] = append(l.lines[e.Name], e.LSN)
	return len(l.lines[e.Name]) == 1
}

// leaveLine makes the next entry of the name due.
func (l *memoryLane) leaveLine(lsn LSN) {
	name, ok := l.lineOf[lsn]
	if !ok {
		return
	}
	delete(l.lineOf, lsn)
	line := l.lines[name]
	if i, _ := slices.BinarySearch(line, lsn); i == 0 {
		line = line[1:]
	} else {
		line = slices.Delete(line, i, i+1)
	}
	if len(line) == 0 {
		delete(l.lines, name)
		return
	}
	l.lines[name] = line
	if at, delayed := l.dueAt[line[0]]; delayed && at.IsZero() {
		l.delay(line[0], time.Now())
	}
}

package occ

import (
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/graftbox/graftbox/internal/record"
)

// History remembers recent writes. Pages and marks are kept apart, so that a
// flood of one never makes a reader of the other conflict.
type History struct {
	// Readable, if set, tells the mark writes that a reader can depend on. The
	// others are not remembered, so they push nothing out.
	Readable func(*record.Mark) bool

	pages, marks writes
}

// NewHistory returns a History that knows nothing of the commits up to head,
// and remembers at least limit page writes and limit mark writes after it.
func NewHistory(head record.LSN, limit int) *History {
	empty := writes{forgotten: head, limit: limit}
	return &History{pages: empty, marks: empty}
}

// Record adds a commit, which must be later than all before it.
func (h *History) Record(d *record.Delta) {
	for i := range d.Pages {
		h.pages.add(d.Head.LSN, uint64(d.Pages[i].Idx))
	}
	for i := range d.Marks {
		if mark := &d.Marks[i]; h.Readable == nil || h.Readable(mark) {
			h.marks.add(d.Head.LSN, xxh3.HashString(mark.Key))
		}
	}
}

// Check returns a commit above base that changed, or may have changed,
// something in reads. It returns 0 if there is none.
func (h *History) Check(base record.LSN, reads *Reads) record.LSN {
	reads.Prepare()
	return max(h.pages.touching(base, &reads.pages), h.marks.touching(base, &reads.marks))
}

// writes is a plain list, because recording is on every commit's path and a
// base is nearly always within a few writes of the end.
type writes struct {
	list      []write
	forgotten record.LSN // writes up to here may be missing from list
	limit     int
}

type write struct {
	lsn record.LSN
	key uint64
}

func (w *writes) add(lsn record.LSN, key uint64) {
	if len(w.list) >= 2*w.limit {
		w.forgotten = w.list[w.limit-1].lsn
		w.list = slices.Delete(w.list, 0, w.limit)
	}
	w.list = append(w.list, write{lsn, key})
}

func (w *writes) touching(base record.LSN, reads *ranges) record.LSN {
	if len(reads.list) == 0 {
		return 0
	}
	if base < w.forgotten {
		return w.forgotten
	}
	for _, write := range slices.Backward(w.list) {
		if write.lsn <= base {
			break
		}
		if reads.contains(write.key) {
			return write.lsn
		}
	}
	return 0
}

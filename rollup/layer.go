package rollup

import (
	"encoding/binary"
	"iter"
	"sort"

	"github.com/graftbox/graftbox/internal/record"
)

// extent locates one block, and vouches for its bytes.
type extent struct {
	object      objectID
	offset      int64
	stored, raw int
	checksum    uint64
}

func (e extent) end() int64 { return e.offset + int64(e.stored) }

// table refers to a sorted run of pages: frames of page bodies, and right
// behind them the index.
type table struct {
	first, last record.PageIdx
	entries     int64
	bytes       int64 // of its pages, uncompressed
	// portable says that it fills an object alone and holds no deletion, so a
	// merge may take it over without rewriting it.
	portable bool
	index    extent
}

// entryWeight is what a page counts for beyond its bytes, so that empty pages
// and deletions weigh something too.
const entryWeight = 16

func (t *table) weight() int64 { return t.bytes + entryWeight*t.entries }

// layer is the net effect of the commits first to last: one rollup, or several
// merged. A volume is a stack of layers, in which the newest entry wins.
type layer struct {
	first, last record.LSN
	merged      bool    // false while it belongs to the tail
	tables      []table // sorted and disjoint
	// Each of these blocks is a record.Delta with one kind of content.
	marks, runs, tallies []extent
	// markCount and backlog, the net change in the queues' bytes, guide merging.
	markCount, backlog int64
}

func rawBytes(extents []extent) (total int64) {
	for _, e := range extents {
		total += int64(e.raw)
	}
	return total
}

func (l *layer) pageTotals() (entries, weight int64) {
	for i := range l.tables {
		entries, weight = entries+l.tables[i].entries, weight+l.tables[i].weight()
	}
	return entries, weight
}

// weight is about the layer's size in memory.
func (l *layer) weight() int64 {
	_, pages := l.pageTotals()
	return pages + rawBytes(l.marks) + rawBytes(l.runs) + rawBytes(l.tallies)
}

func totalWeight(layers []*layer) (total int64) {
	for _, l := range layers {
		total += l.weight()
	}
	return total
}

// tablesIn returns the tables that overlap the pages first to last.
func (l *layer) tablesIn(first, last record.PageIdx) []table {
	from := sort.Search(len(l.tables), func(i int) bool { return l.tables[i].last >= first })
	to := sort.Search(len(l.tables), func(i int) bool { return l.tables[i].first > last })
	return l.tables[from:max(from, to)]
}

// extents yields every extent that the layer names.
func (l *layer) extents() iter.Seq[*extent] {
	return func(yield func(*extent) bool) {
		for i := range l.tables {
			if !yield(&l.tables[i].index) {
				return
			}
		}
		for _, blocks := range [...][]extent{l.marks, l.runs, l.tallies} {
			for i := range blocks {
				if !yield(&blocks[i]) {
					return
				}
			}
		}
	}
}

// objectsOf returns the objects that the layers are stored in.
func objectsOf(layers []*layer) map[objectID]bool {
	objects := map[objectID]bool{}
	for _, l := range layers {
		for e := range l.extents() {
			objects[e.object] = true
		}
	}
	return objects
}

func appendList[T any](b []byte, items []T, appendItem func([]byte, T) []byte) []byte {
	b = binary.AppendUvarint(b, uint64(len(items)))
	for _, item := range items {
		b = appendItem(b, item)
	}
	return b
}

func appendNumbers(b []byte, numbers ...uint64) []byte {
	for _, n := range numbers {
		b = binary.AppendUvarint(b, n)
	}
	return b
}

func appendExtent(b []byte, e extent) []byte {
	if b = appendNumbers(b, uint64(e.object.slot), e.object.seq); e.object.seq != 0 {
		b = append(b, e.object.nonce[:]...)
	}
	return binary.LittleEndian.AppendUint64(appendNumbers(b, uint64(e.offset), uint64(e.stored), uint64(e.raw)), e.checksum)
}

func appendTable(b []byte, t table) []byte {
	b = appendNumbers(b, uint64(t.first), uint64(t.last-t.first), uint64(t.entries), uint64(t.bytes))
	return appendExtent(record.AppendBool(b, t.portable), t.index)
}

func appendLayer(b []byte, l *layer) []byte {
	b = record.AppendBool(appendNumbers(b, uint64(l.first), uint64(l.last), uint64(l.markCount)), l.merged)
	b = appendList(binary.AppendVarint(b, l.backlog), l.tables, appendTable)
	for _, blocks := range [...][]extent{l.marks, l.runs, l.tallies} {
		b = appendList(b, blocks, appendExtent)
	}
	return b
}

// The fewest bytes that each takes when encoded.
const (
	minExtentBytes = 13
	minTableBytes  = 5 + minExtentBytes
	minLayerBytes  = 9
)

// readBounded reads a number that must not exceed limit.
func readBounded(r *record.Reader, limit int64) int64 {
	n := r.Uvarint()
	if n > uint64(limit) {
		r.Fail()
		return 0
	}
	return int64(n)
}

func readNonce(r *record.Reader) (n record.Nonce) {
	copy(n[:], r.Take(uint64(len(n))))
	return n
}

func readExtent(r *record.Reader) (e extent) {
	const maxOffset = 1 << 32
	if e.object = (objectID{slot: slotNumber(r.Uvarint()), seq: r.Uvarint()}); e.object.seq != 0 {
		e.object.nonce = readNonce(r)
	}
	e.offset, e.stored, e.raw = readBounded(r, maxOffset), int(readBounded(r, maxBlockBytes)), int(readBounded(r, maxBlockBytes))
	if e.checksum = r.Uint64(); e.stored == 0 || !plausibleBlock(uint64(e.stored), uint64(e.raw)) {
		r.Fail()
	}
	return e
}

func readTable(r *record.Reader) (t table) {
	t.first = record.PageIdx(r.Uvarint())
	t.last = t.first + record.PageIdx(r.Uvarint())
	t.entries, t.bytes = readBounded(r, tableEntries), readBounded(r, tableRawBytes+maxFrameBytes)
	t.portable, t.index = r.Bool(), readExtent(r)
	if t.last < t.first || t.entries == 0 || t.index.raw > maxIndexBytes {
		r.Fail()
	}
	return t
}

func readLayer(r *record.Reader) *layer {
	const maxLSN = int64(record.MaxCommitLSN)
	l := &layer{first: record.LSN(readBounded(r, maxLSN)), last: record.LSN(readBounded(r, maxLSN)), markCount: readBounded(r, maxLSN)}
	l.merged, l.backlog = r.Bool(), r.Varint()
	l.tables = record.ReadList(r, minTableBytes, readTable)
	for _, blocks := range [...]*[]extent{&l.marks, &l.runs, &l.tallies} {
		*blocks = record.ReadList(r, minExtentBytes, readExtent)
	}
	for i := 1; i < len(l.tables); i++ {
		if l.tables[i].first <= l.tables[i-1].last {
			r.Fail()
		}
	}
	if l.first == 0 || l.last < l.first {
		r.Fail()
	}
	return l
}

// readStack reads layers that must cover the commits 1 to head without a gap.
func readStack(r *record.Reader, head record.LSN) []*layer {
	layers := record.ReadList(r, minLayerBytes, readLayer)
	var covered record.LSN
	for _, l := range layers {
		if l.first != covered+1 {
			r.Fail()
		}
		covered = l.last
	}
	if covered != head || head == 0 {
		r.Fail()
	}
	return layers
}

package rollup

import (
	"encoding/binary"
	"sort"

	"github.com/zeebo/xxh3"

	"github.com/graftbox/graftbox/internal/record"
)

const (
	// frameBytes of pages are compressed together, and fetched together.
	frameBytes    = 64 << 10
	maxPageBytes  = 1 << 20
	maxFrameBytes = frameBytes + maxPageBytes

	// A table is full at any of these.
	tableStoredBytes = 4 << 20
	tableRawBytes    = 16 << 20
	tableEntries     = 64 << 10

	maxIndexBytes = 32 * tableEntries
)

// tableBuilder encodes pages, which must come in rising order.
type tableBuilder struct {
	codec *codec
	// expected is about how many bytes are still to come, to size the buffers by.
	expected int64
	table    table
	// data is a segment's signature and then the finished frames.
	data         []byte
	frames       int
	index        []byte // of the finished frames
	hasDeletions bool

	frame, frameIndex []byte
	frameEntries      int
}

func (b *tableBuilder) add(page record.Page) {
	if b.table.entries == 0 {
		b.table.first, b.table.last = page.Idx, page.Idx
		b.data = appendSignature(make([]byte, 0, min(max(b.expected, 0), tableStoredBytes+2*frameBytes)), segmentMagic)
	}
	size := uint64(len(page.Data)) + 1
	if page.Deleted {
		size, page.Data, b.hasDeletions = 0, nil, true
	}
	b.frameIndex = appendNumbers(b.frameIndex, uint64(page.Idx-b.table.last), size)
	b.frame = append(b.frame, page.Data...)
	b.frameEntries++
	b.table.last, b.table.entries, b.table.bytes = page.Idx, b.table.entries+1, b.table.bytes+int64(len(page.Data))
	if len(b.frame) >= frameBytes {
		b.endFrame()
	}
}

func (b *tableBuilder) full() bool {
	return len(b.data) >= tableStoredBytes || b.table.bytes >= tableRawBytes || b.table.entries >= tableEntries
}

func (b *tableBuilder) endFrame() {
	if b.frameEntries == 0 {
		return
	}
	start := len(b.data)
	b.data = b.codec.pack(b.data, b.frame)
	b.index = appendNumbers(b.index, uint64(b.frameEntries), uint64(len(b.data)-start))
	b.index = append(binary.LittleEndian.AppendUint64(b.index, xxh3.Hash(b.data[start:])), b.frameIndex...)
	b.frame, b.frameIndex, b.frameEntries = b.frame[:0], b.frameIndex[:0], 0
	b.frames++
}

// finish returns the table, and a segment that holds just it. The builder starts afresh.
func (b *tableBuilder) finish() (table, []byte) {
	b.endFrame()
	t, data := b.table, b.data
	data, t.index = appendBlock(b.codec, data, append(binary.AppendUvarint(nil, uint64(b.frames)), b.index...))
	t.portable = !b.hasDeletions
	*b = tableBuilder{codec: b.codec, expected: b.expected - t.weight(), index: b.index[:0], frame: b.frame, frameIndex: b.frameIndex}
	return t, data
}

// appendBlock packs raw onto a segment, and returns where it went.
func appendBlock(c *codec, segment, raw []byte) ([]byte, extent) {
	start := len(segment)
	segment = c.pack(segment, raw)
	return segment, extent{offset: int64(start), stored: len(segment) - start, raw: len(raw), checksum: xxh3.Hash(segment[start:])}
}

// tableIndex says which pages a table holds, and in which frames.
type tableIndex struct {
	entries []pageEntry
	frames  []frame
}

type pageEntry struct {
	idx    record.PageIdx
	offset int32 // in its frame
	size   int32 // -1 for a deletion
}

type frame struct {
	extent
	from, to int // its entries
}

func decodeIndex(t *table, raw []byte) (*tableIndex, error) {
	const minEntryBytes, minFrameBytes = 2, 12
	r := record.NewReader(raw)
	x := &tableIndex{entries: make([]pageEntry, 0, min(t.entries, int64(len(raw)/minEntryBytes)))}
	idx, stored, bytes := t.first, int64(0), int64(0)
	x.frames = record.ReadList(&r, minFrameBytes, func(r *record.Reader) frame {
		count := r.Count(minEntryBytes)
		f := frame{from: len(x.entries), to: len(x.entries) + count}
		f.extent = extent{object: t.index.object, offset: stored, stored: int(readBounded(r, maxFrameBytes)), checksum: r.Uint64()}
		for range count {
			next := idx + record.PageIdx(r.Uvarint())
			if isFirst := len(x.entries) == 0; next < idx || (next == idx) != isFirst || f.raw >= frameBytes {
				r.Fail()
				break
			}
			idx = next
			size := int32(readBounded(r, maxPageBytes+1)) - 1
			x.entries = append(x.entries, pageEntry{idx, int32(f.raw), size})
			f.raw += int(max(size, 0))
		}
		if count == 0 || !plausibleBlock(uint64(f.stored), uint64(f.raw)) {
			r.Fail()
		}
		stored, bytes = stored+int64(f.stored), bytes+int64(f.raw)
		return f
	})
	if idx != t.last || int64(len(x.entries)) != t.entries || bytes != t.bytes || stored > t.index.offset {
		r.Fail()
	}
	for i := range x.frames {
		x.frames[i].offset += t.index.offset - stored
	}
	return x, r.Finish("page index")
}

// search returns the position of the first entry at or after idx.
func (x *tableIndex) search(idx record.PageIdx) int {
	return sort.Search(len(x.entries), func(i int) bool { return x.entries[i].idx >= idx })
}

// frameOf returns the position of the frame that holds an entry.
func (x *tableIndex) frameOf(entry int) int {
	return sort.Search(len(x.frames), func(i int) bool { return x.frames[i].to > entry })
}

// memory is about what the index takes.
func (x *tableIndex) memory() int { return 16*len(x.entries) + 80*len(x.frames) }

// page cuts the entry's page out of its frame.
func (e pageEntry) page(frame []byte) record.Page {
	if e.size < 0 {
		return record.Page{Idx: e.idx, Deleted: true}
	}
	return record.Page{Idx: e.idx, Data: frame[e.offset : e.offset+e.size : e.offset+e.size]}
}

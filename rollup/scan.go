package rollup

import (
	"cmp"
	"context"
	"iter"
	"math"

	"github.com/graftbox/graftbox/internal/record"
)

// readAhead is the memory that a scan may fill ahead of its reader.
type readAhead struct {
	bytes int64
	// gradual makes a scan start small, so that one that stops early has fetched little.
	gradual bool
}

const (
	// A merge runs beside commits, and takes less memory than a restore.
	restoreReadAhead = 20 << 20
	mergeReadAhead   = 8 << 20

	// One ranged GET of a scan covers this many bytes of pages.
	minSpanBytes = frameBytes
	maxSpanBytes = 2 << 20
	indexesAhead = 3
)

// scanPages yields the newest entry of each page from first to last, deletions
// included, in order. The layers share the read-ahead by their size.
func (b *bucket) scanPages(ctx context.Context, layers []*layer, first, last record.PageIdx, ahead readAhead) iter.Seq2[record.Page, error] {
	return func(yield func(record.Page, error) bool) {
		total := float64(totalWeight(layers))
		var sources []*prefetcher[[]record.Page]
		for _, l := range layers {
			tables := l.tablesIn(first, last)
			if len(tables) == 0 {
				continue
			}
			share := int64(float64(ahead.bytes) * float64(l.weight()) / total)
			scan := b.scanLayer(ctx, tables, first, last, readAhead{max(share, 4*minSpanBytes), ahead.gradual})
			defer scan.close()
			sources = append(sources, scan.spans)
		}
		newestOf(sources, func(a, b *record.Page) int { return cmp.Compare(a.Idx, b.Idx) })(yield)
	}
}

// layerScan cuts one layer's tables into spans of adjacent frames.
type layerScan struct {
	bucket      *bucket
	first, last record.PageIdx
	indexes     *prefetcher[*tableIndex]
	spans       *prefetcher[[]record.Page]

	index    *tableIndex
	from, to int // the entries of index that are not planned yet

	readAhead int64
	wanted    int64 // the bytes that the reader has asked for, or is sure to
}

func (b *bucket) scanLayer(ctx context.Context, tables []table, first, last record.PageIdx, ahead readAhead) *layerScan {
	s := &layerScan{bucket: b, first: first, last: last, readAhead: ahead.bytes}
	if !ahead.gradual {
		s.wanted = 2 * ahead.bytes
	}
	s.indexes = prefetch(ctx, indexesAhead, math.MaxInt64, planEach(tables, func(t table) fetch[*tableIndex] {
		return fetch[*tableIndex]{run: func(ctx context.Context) (*tableIndex, error) { return b.readIndex(ctx, &t) }}
	}))
	s.spans = prefetch(ctx, parallelReads, 0, s.planSpan)
	return s
}

func (s *layerScan) close() {
	s.spans.close()
	s.indexes.close()
}

func (s *layerScan) planSpan() (_ fetch[[]record.Page], err error) {
	for s.from == s.to {
		if s.index, err = s.indexes.next(); err != nil {
			return fetch[[]record.Page]{}, err
		}
		s.from, s.to = s.index.search(s.first), s.index.search(s.last)
		if s.to < len(s.index.entries) && s.index.entries[s.to].idx == s.last {
			s.to++
		}
	}
	// Both the span and the read-ahead grow with what the reader has shown that it wants.
	spanBytes := min(max(s.wanted, minSpanBytes), max(s.readAhead/8, 4*minSpanBytes), maxSpanBytes)
	s.spans.budget = min(s.wanted/2, s.readAhead)

	index, from := s.index, s.from
	frames := index.frames[index.frameOf(from):]
	var count int
	var bytes int64
	for ; s.from < s.to && bytes < spanBytes; count++ {
		f := &frames[count]
		s.from, bytes = min(f.to, s.to), bytes+int64(f.raw+pageOverhead*(f.to-f.from))
	}
	s.wanted += bytes
	to := s.from
	return fetch[[]record.Page]{bytes, func(ctx context.Context) ([]record.Page, error) {
		return s.bucket.readPages(ctx, index, frames[:count], from, to)
	}}, nil
}

// pageOverhead is the size of a record.Page.
const pageOverhead = 40

// readPages returns the entries from to to, which lie in the given frames.
func (b *bucket) readPages(ctx context.Context, index *tableIndex, frames []frame, from, to int) ([]record.Page, error) {
	blocks, err := b.readFrames(ctx, frames)
	if err != nil {
		return nil, err
	}
	pages := make([]record.Page, 0, to-from)
	for i, f := range frames {
		for _, entry := range index.entries[max(f.from, from):min(f.to, to)] {
			pages = append(pages, entry.page(blocks[i]))
		}
	}
	return pages, nil
}

package rollup

import (
	"context"
	"iter"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/graftbox/graftbox/internal/record"
)

const (
	indexCacheBytes = 24 << 20
	frameCacheBytes = 8 << 20
	// A read that follows a cached frame is taken for a scan, and brings this many.
	framesAhead = 16
)

// base serves the pages of one state from the bucket, to a volume that does
// not hold them yet.
type base struct {
	bucket *bucket
	// The layers stay readable until the boundary passes checkpoint.
	checkpoint slotNumber
	layers     []*layer

	indexes *cache[extent, *tableIndex]
	frames  *cache[extent, []byte]
}

func (b *bucket) newBase(checkpoint slotNumber, layers []*layer) *base {
	return &base{
		bucket: b, checkpoint: checkpoint, layers: layers,
		indexes: newCache[extent](indexCacheBytes, (*tableIndex).memory),
		frames:  newCache[extent](frameCacheBytes, func(frame []byte) int { return len(frame) }),
	}
}

func (b *base) lsn() record.LSN { return b.layers[len(b.layers)-1].last }

// descriptor is what a directory keeps to find the base again without reading the log.
func (b *base) descriptor() []byte {
	return b.bucket.codec.seal(descriptorMagic, appendList(appendNumbers(nil, uint64(b.checkpoint), uint64(b.lsn())), b.layers, appendLayer))
}

func (b *bucket) decodeBase(descriptor []byte) (*base, error) {
	r, err := b.codec.unseal(descriptorMagic, descriptor)
	if err != nil {
		return nil, err
	}
	checkpoint := slotNumber(r.Uvarint())
	layers := readStack(r, record.LSN(r.Uvarint()))
	return b.newBase(checkpoint, layers), r.Finish("restore descriptor")
}

// Read returns one page. With the indexes cached, it costs at most one ranged GET.
func (b *base) Read(ctx context.Context, idx record.PageIdx) (data []byte, ok bool, err error) {
	page, err := b.find(ctx, idx)
	if err != nil {
		return nil, false, b.bucket.explain(ctx, b.checkpoint, err)
	}
	return slices.Clone(page.Data), !page.Deleted, nil
}

func (b *base) find(ctx context.Context, idx record.PageIdx) (record.Page, error) {
	indexes, err := b.indexesOver(ctx, idx)
	if err != nil {
		return record.Page{}, err
	}
	for _, index := range slices.Backward(indexes) {
		if index == nil {
			continue
		}
		at := index.search(idx) // inside the index, whose last entry is at or after idx
		entry := index.entries[at]
		if entry.idx != idx {
			continue
		}
		if entry.size < 0 {
			break
		}
		frame, err := b.frame(ctx, index, index.frameOf(at))
		if err != nil {
			return record.Page{}, err
		}
		return entry.page(frame), nil
	}
	return record.Page{Deleted: true}, nil
}

// indexesOver returns, for each layer, the index of the table that spans idx, or nil.
func (b *base) indexesOver(ctx context.Context, idx record.PageIdx) ([]*tableIndex, error) {
	indexes := make([]*tableIndex, len(b.layers))
	var group errgroup.Group
	group.SetLimit(parallelReads)
	for i, l := range b.layers {
		tables := l.tablesIn(idx, idx)
		if len(tables) == 0 {
			continue
		}
		var cached bool
		if indexes[i], cached = b.indexes.get(tables[0].index); !cached {
			group.Go(func() (err error) {
				if indexes[i], err = b.bucket.readIndex(ctx, &tables[0]); err == nil {
					b.indexes.add(tables[0].index, indexes[i])
				}
				return err
			})
		}
	}
	return indexes, group.Wait()
}

func (b *base) frame(ctx context.Context, index *tableIndex, at int) ([]byte, error) {
	if frame, ok := b.frames.get(index.frames[at].extent); ok {
		return frame, nil
	}
	end := at + 1
	if at > 0 {
		if _, sequential := b.frames.get(index.frames[at-1].extent); sequential {
			for bytes := index.frames[at].raw; end < len(index.frames) && bytes < framesAhead*frameBytes; end++ {
				bytes += index.frames[end].raw
			}
		}
	}
	frames, err := b.bucket.readFrames(ctx, index.frames[at:end])
	if err != nil {
		return nil, err
	}
	for i, frame := range frames {
		b.frames.add(index.frames[at+i].extent, frame)
	}
	return frames[0], nil
}

// Scan yields the pages first to last in order, fetching ahead in parallel.
func (b *base) Scan(ctx context.Context, first, last record.PageIdx) iter.Seq2[record.Page, error] {
	return func(yield func(record.Page, error) bool) {
		if first > last {
			return
		}
		for page, err := range b.bucket.scanPages(ctx, b.layers, first, last, readAhead{bytes: restoreReadAhead, gradual: true}) {
			if !page.Deleted && !yield(page, b.bucket.explain(ctx, b.checkpoint, err)) {
				return
			}
		}
		if last == record.MaxPageIdx { // as a rule this was the hydration, after which nobody asks
			b.indexes.purge()
			b.frames.purge()
		}
	}
}

package rollup

import (
	"context"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/graftbox/graftbox/internal/record"
)

const (
	// chunkBytes of marks, runs or tallies make one block.
	chunkBytes = 512 << 10
	// Blocks that do not fill an object alone share one, up to about this size.
	sharedBytes = 4 << 20
)

// storeFunc writes an object once.
type storeFunc = func(context.Context, objectID, []byte) error

// destination says where the segments of a layer go.
type destination struct {
	name  func() objectID
	store storeFunc
	// inline keeps the last shared segment back, to be the body of a slot.
	// Somebody waits for such a layer, so more of its segments go up at once.
	inline bool
}

func (d destination) parallelUploads() int {
	if d.inline {
		return 4
	}
	return 2
}

// builder writes one layer in bounded memory, uploading segments as they fill.
// Pages and marks must come in rising order.
type builder struct {
	ctx     context.Context
	uploads *errgroup.Group
	to      destination
	codec   *codec

	layer layer
	pages tableBuilder
	// shared is the segment that extents with a zero object lie in so far.
	shared []byte

	marks, runs, tallies chunk
	lastMark             string
	scratch              []byte
}

// chunk is the part of a block that is not written yet.
type chunk struct {
	record.Delta
	bytes int
}

// build runs fill, which adds about the given weight, on a new builder.
func (c *codec) build(ctx context.Context, to destination, weight int64, fill func(*builder) error) (_ *layer, body []byte, _ error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	b := &builder{to: to, codec: c, pages: tableBuilder{codec: c, expected: weight}}
	b.uploads, b.ctx = errgroup.WithContext(ctx)
	b.uploads.SetLimit(to.parallelUploads())
	if err := fill(b); err != nil {
		cancel()
		_ = b.uploads.Wait() // a failed upload has already surfaced as err
		return nil, nil, err
	}
	b.endChunks(0)
	b.endTable()
	if !to.inline {
		b.uploadShared()
	}
	built := b.layer
	return &built, b.shared, b.uploads.Wait()
}

// add takes a rollup, or the next piece of an image.
func (b *builder) add(d *record.Delta) error {
	for _, page := range d.Pages {
		if err := b.addPage(page); err != nil {
			return err
		}
	}
	for _, mark := range d.Marks {
		if b.layer.markCount > 0 && mark.Key <= b.lastMark {
			return fmt.Errorf("mark %q is out of order", mark.Key)
		}
		b.lastMark, b.layer.markCount = mark.Key, b.layer.markCount+1
		b.marks.Marks = append(b.marks.Marks, mark)
		b.marks.bytes += entryWeight + len(mark.Key) + len(mark.Value)
		b.endChunks(chunkBytes)
	}
	for _, queue := range d.Queues {
		b.addQueue(queue)
	}
	return context.Cause(b.ctx)
}

func (b *builder) addQueue(queue record.Queue) {
	for i, run := range queue.Runs {
		b.runs.Queues = append(b.runs.Queues, record.Queue{Name: queue.Name, Runs: queue.Runs[i : i+1]})
		b.runs.bytes += entryWeight + len(run.Data)
		b.endChunks(chunkBytes)
	}
	if t := queue.Tally; len(queue.Runs) == 0 || len(t.Settled) > 0 || t.Top > record.NoIntent || t.Published > record.NoIntent ||
		t.Ready != 0 || t.Scheduled != 0 || t.Dead != 0 || t.Bytes != 0 || t.Switch != record.Unchanged {
		b.tallies.Queues = append(b.tallies.Queues, record.Queue{Name: queue.Name, Tally: t})
		b.tallies.bytes += entryWeight*(2+len(t.Settled)) + len(queue.Name)
		b.layer.backlog += t.Bytes
		b.endChunks(chunkBytes)
	}
}

func (b *builder) addPage(page record.Page) error {
	if open := &b.pages.table; open.entries > 0 && page.Idx <= open.last {
		return fmt.Errorf("page %d is out of order", page.Idx)
	}
	if b.pages.add(page); !b.pages.full() {
		return nil
	}
	t, segment := b.pages.finish()
	t.index.object = b.upload(segment)
	b.layer.tables = append(b.layer.tables, t)
	return context.Cause(b.ctx)
}

// addTable takes over a stored table, whose pages come after all so far.
func (b *builder) addTable(t table) {
	b.endTable()
	b.layer.tables = append(b.layer.tables, t)
}

// endTable puts a table that did not fill up in the shared segment.
func (b *builder) endTable() {
	if b.pages.table.entries == 0 {
		return
	}
	t, segment := b.pages.finish()
	if t.portable = false; b.shared == nil {
		b.shared = segment
	} else {
		signature := len(appendSignature(nil, segmentMagic))
		t.index.offset += int64(len(b.shared) - signature)
		b.shared = append(b.shared, segment[signature:]...)
	}
	b.layer.tables = append(b.layer.tables, t)
	b.uploadSharedIfFull()
}

// endChunks writes the chunks that hold more than the given bytes.
func (b *builder) endChunks(over int) {
	if b.marks.bytes > over {
		b.endChunk(&b.marks, &b.layer.marks)
	}
	if b.runs.bytes > over {
		b.runs.Delta = *record.Merge([]*record.Delta{&b.runs.Delta}) // groups the runs by queue, and joins small ones
		b.endChunk(&b.runs, &b.layer.runs)
	}
	if b.tallies.bytes > over {
		b.endChunk(&b.tallies, &b.layer.tallies)
	}
}

func (b *builder) endChunk(c *chunk, extents *[]extent) {
	if b.shared == nil {
		b.shared = appendSignature(nil, segmentMagic)
	}
	b.scratch = c.Append(b.scratch[:0])
	var e extent
	b.shared, e = appendBlock(b.codec, b.shared, b.scratch)
	*extents, *c = append(*extents, e), chunk{}
	b.uploadSharedIfFull()
}

func (b *builder) uploadSharedIfFull() {
	if len(b.shared) >= sharedBytes {
		b.uploadShared()
	}
}

func (b *builder) uploadShared() {
	if b.shared == nil {
		return
	}
	id := b.upload(b.shared)
	b.shared = nil
	for e := range b.layer.extents() {
		if e.object == (objectID{}) {
			e.object = id
		}
	}
}

func (b *builder) upload(segment []byte) objectID {
	id := b.to.name()
	b.uploads.Go(func() error { return b.to.store(b.ctx, id, segment) })
	return id
}

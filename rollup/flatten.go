package rollup

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"maps"
	"slices"

	"github.com/graftbox/graftbox/internal/record"
)

// flattening reads adjacent layers as if they were one. Merges, restores,
// replicas and verification all go through it.
type flattening struct {
	bucket *bucket
	layers []*layer
	// now is the time of the newest commit that the result will lie under. A
	// mark that has expired by then has expired for every reader.
	now       int64
	readAhead int64
}

// whole reports whether nothing lies below the layers, so that deletions can go.
func (f flattening) whole() bool { return f.layers[0].first == 1 }

type emitFunc = func(*record.Delta) error

// pieces turns an emitting function into an iterator.
func pieces(produce func(emitFunc) error) iter.Seq2[*record.Delta, error] {
	return func(yield func(*record.Delta, error) bool) {
		stopped := errors.New("the reader stopped")
		err := produce(func(d *record.Delta) error {
			if !yield(d, nil) {
				return stopped
			}
			return nil
		})
		if err != nil && !errors.Is(err, stopped) {
			yield(nil, err)
		}
	}
}

// emitAll emits the pages and then the rest.
func (f flattening) emitAll(ctx context.Context, emit emitFunc) error {
	var piece chunk
	for page, err := range f.pages(ctx) {
		if err != nil {
			return err
		}
		piece.Pages = append(piece.Pages, page)
		if err := piece.grow(pageOverhead+len(page.Data), emit); err != nil {
			return err
		}
	}
	if err := piece.flush(emit); err != nil {
		return err
	}
	return f.emitLedger(ctx, emit)
}

func (c *chunk) grow(bytes int, emit emitFunc) error {
	if c.bytes += bytes; c.bytes < chunkBytes {
		return nil
	}
	return c.flush(emit)
}

func (c *chunk) flush(emit emitFunc) error {
	if c.bytes == 0 {
		return nil
	}
	full := c.Delta
	*c = chunk{}
	return emit(&full)
}

func (f flattening) pages(ctx context.Context) iter.Seq2[record.Page, error] {
	return func(yield func(record.Page, error) bool) {
		for page, err := range f.bucket.scanPages(ctx, f.layers, 0, record.MaxPageIdx, readAhead{bytes: f.readAhead}) {
			if (!page.Deleted || !f.whole()) && !yield(page, err) {
				return
			}
		}
	}
}

// emitLedger emits all but the pages: the marks in order, the runs that are
// not settled, and last the tallies.
func (f flattening) emitLedger(ctx context.Context, emit emitFunc) error {
	tallies, err := f.sumTallies(ctx)
	if err != nil {
		return err
	}
	if err := f.emitMarks(ctx, emit); err != nil {
		return err
	}
	for block, err := range f.blocks(ctx, func(l *layer) []extent { return l.runs }) {
		if err != nil {
			return err
		}
		live := &record.Delta{}
		for _, queue := range block.Queues {
			if runs := record.JoinRuns(queue.Runs, tallies[queue.Name].Settled); len(runs) > 0 {
				live.Queues = append(live.Queues, record.Queue{Name: queue.Name, Runs: runs})
			}
		}
		if err := emit(live); err != nil {
			return err
		}
	}
	var piece chunk
	for _, name := range slices.Sorted(maps.Keys(tallies)) {
		piece.Queues = append(piece.Queues, record.Queue{Name: name, Tally: tallies[name]})
		if err := piece.grow(entryWeight*(2+len(tallies[name].Settled)), emit); err != nil {
			return err
		}
	}
	return piece.flush(emit)
}

// blocks yields one kind of block of every layer, oldest first.
func (f flattening) blocks(ctx context.Context, kind func(*layer) []extent) iter.Seq2[*record.Delta, error] {
	var extents []extent
	for _, l := range f.layers {
		extents = append(extents, kind(l)...)
	}
	return prefetch(ctx, parallelReads, f.readAhead, planEach(extents, func(e extent) fetch[*record.Delta] {
		return fetch[*record.Delta]{int64(e.raw), func(ctx context.Context) (*record.Delta, error) { return f.bucket.readDelta(ctx, e) }}
	})).all()
}

func (f flattening) sumTallies(ctx context.Context) (map[string]record.Tally, error) {
	tallies := map[string]record.Tally{}
	for block, err := range f.blocks(ctx, func(l *layer) []extent { return l.tallies }) {
		if err != nil {
			return nil, err
		}
		for _, queue := range block.Queues {
			sum := tallies[queue.Name]
			sum.Add(queue.Tally)
			tallies[queue.Name] = sum
		}
	}
	return tallies, nil
}

func (f flattening) emitMarks(ctx context.Context, emit emitFunc) error {
	var total int64
	for _, l := range f.layers {
		total += rawBytes(l.marks)
	}
	var sources []*prefetcher[[]record.Mark]
	for _, l := range f.layers {
		if len(l.marks) == 0 {
			continue
		}
		// Decoded marks take several times their bytes.
		share := int64(float64(f.readAhead/4) * float64(rawBytes(l.marks)) / float64(total))
		source := prefetch(ctx, parallelReads, share, planEach(l.marks, f.fetchMarks))
		defer source.close()
		sources = append(sources, source)
	}
	var piece chunk
	for mark, err := range newestOf(sources, func(a, b *record.Mark) int { return cmp.Compare(a.Key, b.Key) }) {
		if err != nil {
			return err
		}
		if f.whole() && (mark.Deleted || record.Expired(mark.Expires, f.now)) {
			continue
		}
		piece.Marks = append(piece.Marks, mark)
		if err := piece.grow(entryWeight+len(mark.Key)+len(mark.Value), emit); err != nil {
			return err
		}
	}
	return piece.flush(emit)
}

func (f flattening) fetchMarks(e extent) fetch[[]record.Mark] {
	return fetch[[]record.Mark]{int64(e.raw), func(ctx context.Context) ([]record.Mark, error) {
		block, err := f.bucket.readDelta(ctx, e)
		if err != nil {
			return nil, err
		}
		return block.Marks, nil
	}}
}

// delta returns the layers as one record, in memory.
func (f flattening) delta(ctx context.Context, head record.Head) (*record.Delta, error) {
	var all []*record.Delta
	err := f.emitAll(ctx, func(piece *record.Delta) error {
		all = append(all, piece)
		return nil
	})
	d := record.Merge(all)
	d.First, d.Head = f.layers[0].first, head
	return d, err
}

// mergeInto writes the layers as one. A portable table that no other layer
// overlaps is taken over as it is, so data that is only appended is written once.
func (f flattening) mergeInto(ctx context.Context, out *builder) error {
	var kept []table
	rest := f
	rest.layers = nil
	for _, l := range f.layers {
		trimmed := *l
		trimmed.tables = slices.DeleteFunc(slices.Clone(l.tables), func(t table) bool {
			if !t.portable || slices.ContainsFunc(f.layers, func(other *layer) bool { return other != l && len(other.tablesIn(t.first, t.last)) > 0 }) {
				return false
			}
			kept = append(kept, t)
			return true
		})
		rest.layers = append(rest.layers, &trimmed)
	}
	slices.SortFunc(kept, func(a, b table) int { return cmp.Compare(a.first, b.first) })
	for page, err := range rest.pages(ctx) {
		if err != nil {
			return err
		}
		for ; len(kept) > 0 && kept[0].first < page.Idx; kept = kept[1:] {
			out.addTable(kept[0])
		}
		if err := out.addPage(page); err != nil {
			return err
		}
	}
	for _, t := range kept {
		out.addTable(t)
	}
	return f.emitLedger(ctx, out.add)
}

package rollup

import (
	"container/heap"
	"context"
	"io"
	"iter"

	"golang.org/x/sync/errgroup"
)

// parallelReads is how many small requests one task keeps in flight.
const parallelReads = 32

// fetch is one read, with the memory that its result takes.
type fetch[T any] struct {
	bytes int64
	run   func(context.Context) (T, error)
}

// prefetcher runs fetches ahead of their reader, and hands back the results in order.
type prefetcher[T any] struct {
	ctx    context.Context
	cancel context.CancelFunc
	// plan returns the next fetch, and io.EOF after the last.
	plan    func() (fetch[T], error)
	planErr error
	// Fetches start while fewer than depth are running and their bytes are under budget.
	depth         int
	budget, bytes int64
	running       []*future[T]
}

type future[T any] struct {
	bytes int64
	done  chan struct{}
	value T
	err   error
}

func prefetch[T any](ctx context.Context, depth int, budget int64, plan func() (fetch[T], error)) *prefetcher[T] {
	p := &prefetcher[T]{plan: plan, depth: depth, budget: budget}
	p.ctx, p.cancel = context.WithCancel(ctx)
	return p
}

// planEach plans one fetch for each item.
func planEach[I, T any](items []I, fetchOf func(I) fetch[T]) func() (fetch[T], error) {
	return func() (fetch[T], error) {
		if len(items) == 0 {
			return fetch[T]{}, io.EOF
		}
		item := items[0]
		items = items[1:]
		return fetchOf(item), nil
	}
}

// next returns the next result, and io.EOF after the last.
func (p *prefetcher[T]) next() (value T, err error) {
	for p.planErr == nil && len(p.running) < p.depth && (p.bytes < p.budget || len(p.running) == 0) {
		var job fetch[T]
		if job, p.planErr = p.plan(); p.planErr != nil {
			break
		}
		f := &future[T]{bytes: job.bytes, done: make(chan struct{})}
		p.running, p.bytes = append(p.running, f), p.bytes+f.bytes
		go func() {
			defer close(f.done)
			f.value, f.err = job.run(p.ctx)
		}()
	}
	if len(p.running) == 0 {
		return value, p.planErr
	}
	f := p.running[0]
	p.running[0], p.running, p.bytes = nil, p.running[1:], p.bytes-f.bytes
	<-f.done
	return f.value, f.err
}

// close ends the fetches that are still running.
func (p *prefetcher[T]) close() {
	p.cancel()
	for _, f := range p.running {
		<-f.done
	}
}

// all yields every result, and closes p.
func (p *prefetcher[T]) all() iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		defer p.close()
		for {
			value, err := p.next()
			if err == io.EOF || !yield(value, err) || err != nil { //nolint:errorlint // a cut connection wraps io.EOF, and is not the end
				return
			}
		}
	}
}

// newestOf merges sources of sorted batches, the oldest source first. Of items
// that compare equal it yields the one from the newest source.
func newestOf[T any](sources []*prefetcher[[]T], compare func(a, b *T) int) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		var none T
		fronts, err := startFronts(sources, compare)
		for err == nil && len(fronts.items) > 0 {
			item := fronts.items[0].batch[0]
			if !yield(item, nil) {
				return
			}
			err = fronts.dropEqual(&fronts.items[0].batch[0])
		}
		if err != nil {
			yield(none, err)
		}
	}
}

// front is the unread part of a source.
type front[T any] struct {
	source *prefetcher[[]T]
	age    int // higher is newer
	batch  []T // empty at the source's end
}

func (f *front[T]) refill() (err error) {
	for len(f.batch) == 0 && err == nil {
		f.batch, err = f.source.next()
	}
	if err == io.EOF { //nolint:errorlint // as in all
		return nil
	}
	return err
}

// frontHeap has the smallest item of the newest source on top.
type frontHeap[T any] struct {
	items   []*front[T]
	compare func(a, b *T) int
}

func startFronts[T any](sources []*prefetcher[[]T], compare func(a, b *T) int) (*frontHeap[T], error) {
	all := make([]front[T], len(sources))
	var group errgroup.Group
	group.SetLimit(parallelReads)
	for i, source := range sources {
		all[i] = front[T]{source: source, age: i}
		group.Go(all[i].refill)
	}
	err := group.Wait()
	h := &frontHeap[T]{compare: compare}
	for i := range all {
		if len(all[i].batch) > 0 {
			heap.Push(h, &all[i])
		}
	}
	return h, err
}

// dropEqual moves every source past item.
func (h *frontHeap[T]) dropEqual(item *T) error {
	for len(h.items) > 0 && h.compare(&h.items[0].batch[0], item) == 0 {
		top := h.items[0]
		top.batch = top.batch[1:]
		if err := top.refill(); err != nil {
			return err
		}
		if len(top.batch) == 0 {
			heap.Pop(h)
		} else {
			heap.Fix(h, 0)
		}
	}
	return nil
}

func (h *frontHeap[T]) Len() int      { return len(h.items) }
func (h *frontHeap[T]) Swap(i, j int) { h.items[i], h.items[j] = h.items[j], h.items[i] }
func (h *frontHeap[T]) Push(f any)    { h.items = append(h.items, f.(*front[T])) }

func (h *frontHeap[T]) Less(i, j int) bool {
	order := h.compare(&h.items[i].batch[0], &h.items[j].batch[0])
	return order < 0 || order == 0 && h.items[i].age > h.items[j].age
}

func (h *frontHeap[T]) Pop() any {
	h.items = h.items[:len(h.items)-1]
	return nil
}

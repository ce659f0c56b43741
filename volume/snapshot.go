package volume

import (
	"context"
	"iter"
	"sync/atomic"

	"github.com/graftbox/graftbox/internal/record"
	"github.com/graftbox/graftbox/internal/store"
)

// Snapshot is the volume's pages and marks at one commit. It never blocks a
// writer, but holds on to memory and disk until it is closed.
type Snapshot struct {
	v      *Volume
	ctx    context.Context
	lsn    LSN
	layers layers
	closed atomic.Bool
}

// View calls fn with a snapshot of the last acknowledged commit, and returns fn's error.
func (v *Volume) View(ctx context.Context, fn func(*Snapshot) error) error {
	s, err := v.Snapshot(ctx)
	if err != nil {
		return err
	}
	defer s.Close()
	return fn(s)
}

// Snapshot opens a snapshot of the last acknowledged commit, which the caller
// must close. ctx bounds the reads that go to the bucket after a lazy restore.
func (v *Volume) Snapshot(ctx context.Context) (*Snapshot, error) {
	s := new(Snapshot)
	if err := s.open(ctx, v, &v.acked.last); err != nil {
		return nil, err
	}
	return s, nil
}

func (s *Snapshot) open(ctx context.Context, v *Volume, head *atomic.Uint64) error {
	if err := v.usable(ctx); err != nil {
		return err
	}
	s.v, s.ctx = v, ctx
	s.layers, s.lsn = v.pin(head)
	return nil
}

// Close releases the snapshot. Closing it again does nothing.
func (s *Snapshot) Close() {
	if s.closed.CompareAndSwap(false, true) {
		s.layers.stored.Release()
	}
}

// enter keeps the checkpoint readable during one call, even if Close races with it.
func (s *Snapshot) enter() error {
	s.layers.stored.Retain()
	err := s.v.Err()
	if s.closed.Load() {
		err = endedError("snapshot or transaction")
	}
	if err != nil {
		s.leave()
	}
	return err
}

func (s *Snapshot) leave() { s.layers.stored.Release() }

// LSN returns the commit that the snapshot shows. It is the Base for a [Change] that follows from it.
func (s *Snapshot) LSN() LSN { return s.lsn }

// Read returns a copy of a page, or [ErrNoPage].
func (s *Snapshot) Read(idx PageIdx) ([]byte, error) { return orNil(s.AppendPage([]byte{}, idx)) }

func orNil(page []byte, err error) ([]byte, error) {
	if err != nil {
		return nil, err
	}
	return page, nil
}

// AppendPage is Read into the caller's buffer. With an error it returns dst as it was.
func (s *Snapshot) AppendPage(dst []byte, idx PageIdx) ([]byte, error) {
	if err := s.enter(); err != nil {
		return dst, err
	}
	defer s.leave()
	s.v.layersMu.RLock()
	rev := s.layers.recentPage(idx, s.lsn)
	s.v.layersMu.RUnlock()
	if rev != nil {
		return appendPage(dst, rev.value, !rev.deleted)
	}
	page, presence, err := s.layers.stored.AppendPage(dst, idx)
	switch {
	case err != nil || presence == store.Present:
		return page, err
	case presence == store.Deleted || !s.layers.stored.NeedsBase(idx):
		return dst, ErrNoPage
	case s.v.base == nil:
		return dst, errNoBase
	}
	data, present, err := s.v.base.Read(s.ctx, idx)
	if err != nil {
		return dst, err
	}
	return appendPage(dst, data, present)
}

func appendPage(dst, data []byte, present bool) ([]byte, error) {
	if !present {
		return dst, ErrNoPage
	}
	return append(dst, data...), nil
}

// Scan yields copies of the pages from first to last, inclusive, in order. It ends after an error.
func (s *Snapshot) Scan(first, last PageIdx) iter.Seq2[Page, error] {
	return func(yield func(Page, error) bool) {
		for item, err := range live(s.pages(first, last), 0) {
			if !yield(Page{item.Key, item.Value}, err) {
				return
			}
		}
	}
}

func (s *Snapshot) pages(first, last PageIdx) items[PageIdx] {
	return scanLayers(s, first, last, func(m *memtable) *table[PageIdx] { return &m.pages }, func() items[PageIdx] {
		return s.v.storedPages(s.ctx, s.layers.stored, first, last)
	})
}

// marks scans the live marks by their stored keys.
func (s *Snapshot) marks(first, last string) items[string] {
	return live(scanLayers(s, first, last, func(m *memtable) *table[string] { return &m.marks }, func() items[string] {
		return overlay(s.layers.stored.Marks(first, last), noItems[string])
	}), s.v.clock())
}

func scanLayers[K key](s *Snapshot, first, last K, tableOf func(*memtable) *table[K], stored func() items[K]) items[K] {
	return func(yield func(store.Item[K], error) bool) {
		if err := s.enter(); err != nil {
			yield(store.Item[K]{}, err)
			return
		}
		defer s.leave()
		if first > last {
			return
		}
		scan := stored()
		for _, m := range [...]*memtable{s.layers.frozen, s.layers.active} {
			if m != nil {
				scan = overlay(tableOf(m).cursor(s.v.layersMu.RLocker(), first, last, s.lsn), scan)
			}
		}
		scan(yield)
	}
}

// Mark returns a copy of a mark's value, and whether it is there and has not expired.
func (s *Snapshot) Mark(key string) (value []byte, ok bool, err error) { return s.mark(userMark + key) }

func (s *Snapshot) mark(storedKey string) ([]byte, bool, error) {
	if err := s.enter(); err != nil {
		return nil, false, err
	}
	defer s.leave()
	s.v.layersMu.RLock()
	rev := s.layers.recentMark(storedKey, s.lsn)
	s.v.layersMu.RUnlock()
	if rev != nil {
		return s.markValue(itemOf(storedKey, rev))
	}
	item, err := s.layers.stored.Mark(storedKey)
	if err != nil {
		return nil, false, err
	}
	return s.markValue(item)
}

func (s *Snapshot) markValue(item store.Item[string]) ([]byte, bool, error) {
	if item.Deleted || item.Expires != 0 && record.Expired(item.Expires, s.v.clock()) {
		return nil, false, nil
	}
	return append([]byte{}, item.Value...), true, nil
}

package volume

import (
	"context"
	"errors"
	"iter"
	"sync/atomic"

	"github.com/graftbox/graftbox/internal/record"
	"github.com/graftbox/graftbox/internal/store"
)

// layers is where pages and marks are, newest first. Below them all, after a
// lazy restore, lies the Base.
type layers struct {
	active *memtable
	frozen *memtable // being checkpointed, or nil
	stored *store.Version
}

// pin returns a head together with layers that hold it. Release stored when done.
func (v *Volume) pin(head *atomic.Uint64) (layers, LSN) {
	v.layersMu.RLock()
	defer v.layersMu.RUnlock()
	v.layers.stored.Retain()
	return v.layers, LSN(head.Load())
}

// recentPage and recentMark need one of the volume's locks.
func (l *layers) recentPage(idx PageIdx, lsn LSN) *revision {
	if rev := l.active.pages.get(idx, lsn); rev != nil || l.frozen == nil {
		return rev
	}
	return l.frozen.pages.get(idx, lsn)
}

func (l *layers) recentMark(key string, lsn LSN) *revision {
	if rev := l.active.marks.get(key, lsn); rev != nil || l.frozen == nil {
		return rev
	}
	return l.frozen.marks.get(key, lsn)
}

var errNoBase = errors.New("the page is not in this directory yet, whose restore is unfinished: open it with its remote")

// items is an ordered scan. It ends after an error.
type items[K key] = iter.Seq2[store.Item[K], error]

// overlay merges two scans. Where both have a key, upper wins.
func overlay[K key](upper store.Cursor[K], lower items[K]) items[K] {
	return func(yield func(store.Item[K], error) bool) {
		top, more, err := upper()
		// advance yields top and moves on.
		advance := func() bool {
			if !yield(top, nil) {
				return false
			}
			top, more, err = upper()
			return true
		}
		for below, lowerErr := range lower {
			if lowerErr != nil {
				err = lowerErr
			}
			hidden := false
			for err == nil && more && top.Key <= below.Key {
				if hidden = top.Key == below.Key; !advance() {
					return
				}
			}
			if err != nil {
				break
			}
			if !hidden && !yield(below, nil) {
				return
			}
		}
		for err == nil && more {
			if !advance() {
				return
			}
		}
		if err != nil {
			yield(store.Item[K]{}, err)
		}
	}
}

func noItems[K key](func(store.Item[K], error) bool) {}

// storedPages scans a checkpoint and the Base under it, with tombstones.
func (v *Volume) storedPages(ctx context.Context, stored *store.Version, first, last PageIdx) items[PageIdx] {
	lower := noItems[PageIdx]
	if stored.NeedsBase(last) {
		lower = func(yield func(store.Item[PageIdx], error) bool) {
			if v.base == nil {
				yield(store.Item[PageIdx]{}, errNoBase)
				return
			}
			for page, err := range v.base.Scan(ctx, max(first, stored.Hydrated), last) {
				if !yield(store.Item[PageIdx]{Key: page.Idx, Value: append([]byte{}, page.Data...), Deleted: page.Deleted}, err) {
					return
				}
			}
		}
	}
	return overlay(stored.Pages(first, last), lower)
}

// live drops the items that are deleted or expired.
func live[K key](scan items[K], now int64) items[K] {
	return func(yield func(store.Item[K], error) bool) {
		for item, err := range scan {
			if (err != nil || !item.Deleted && !record.Expired(item.Expires, now)) && !yield(item, err) {
				return
			}
		}
	}
}

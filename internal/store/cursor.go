package store

import (
	"encoding/binary"

	"github.com/graftbox/graftbox/internal/record"
)

// A cursor reads ahead in chunks that grow from small to large, and holds
// nothing of Pebble's between them, so a slow caller never holds up Close.
const (
	firstChunkItems = 4
	maxChunkItems   = 1024
	maxChunkBytes   = 1 << 20
)

// Cursor returns the next item in key order, or false at the end. The caller owns the item's value.
type Cursor[K record.PageIdx | string] func() (Item[K], bool, error)

// Pages returns a cursor over the pages from first to last, inclusive, with tombstones.
func (v *Version) Pages(first, last record.PageIdx) Cursor[record.PageIdx] {
	return newCursor(v, pageKey(first), pageKey(last), pageOf)
}

func pageOf(key []byte) record.PageIdx { return record.PageIdx(binary.BigEndian.Uint64(key[1:])) }

// Marks returns a cursor over the marks from first to last, inclusive, expired or not.
func (v *Version) Marks(first, last string) Cursor[string] {
	return newCursor(v, markKey(first), markKey(last), func(key []byte) string { return string(key[1:]) })
}

func newCursor[K record.PageIdx | string](v *Version, from, last []byte, keyOf func([]byte) K) Cursor[K] {
	var chunk []Item[K]
	to, limit := successor(last), firstChunkItems
	refill := func() error {
		start, bytes := from, 0
		from, chunk = nil, make([]Item[K], 0, limit)
		return v.walk(start, to, func(key, raw []byte) (bool, error) {
			item, err := loadItem(v, keyOf(key), raw)
			chunk, bytes = append(chunk, item), bytes+len(item.Value)
			if len(chunk) == limit || bytes >= maxChunkBytes {
				from, limit = successor(key), min(4*limit, maxChunkItems)
			}
			return from == nil, err
		})
	}
	return func() (item Item[K], ok bool, err error) {
		if len(chunk) == 0 && from != nil {
			if err := v.store.use(refill); err != nil {
				return item, false, err
			}
		}
		if len(chunk) == 0 {
			return item, false, nil
		}
		item, chunk = chunk[0], chunk[1:]
		return item, true, nil
	}
}

package store

import (
	"errors"
	"slices"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/graftbox/graftbox/internal/record"
)

// Version is the store as one batch left it.
type Version struct {
	meta
	store      *Store
	generation uint64
	snapshot   *pebble.Snapshot
	files      map[fileID]vfs.File
	refs       atomic.Int64
}

// Retain keeps v readable until Release. v must be the newest or retained already.
func (v *Version) Retain() { v.refs.Add(1) }

// Release undoes one Retain.
func (v *Version) Release() { v.refs.Add(-1) }

// Presence is what a version knows of a page.
type Presence uint8

// The answers about a page.
const (
	Unknown Presence = iota // no entry: it is absent, unless the Base has it
	Present
	Deleted
)

// AppendPage appends a page's bytes to dst, if it is Present.
func (v *Version) AppendPage(dst []byte, idx record.PageIdx) ([]byte, Presence, error) {
	s := v.store
	if err := s.enter(); err != nil {
		return dst, Unknown, err
	}
	defer s.gate.RUnlock()
	entry, cached := s.cache.get(idx, v.generation)
	if cached && entry.body {
		return append(dst, entry.raw...), Present, nil
	}
	if !cached {
		var err error
		if entry.raw, err = v.get(pageKey(idx)); entry.raw == nil {
			return dst, Unknown, describe(err)
		}
		s.cache.add(idx, v.generation, entry.raw)
	}
	page, val, err := v.appendValue(dst, entry.raw)
	switch {
	case val.kind == kindTombstone:
		return page, Deleted, err
	case val.kind == kindPointer && cached && err == nil:
		s.cache.offerBody(idx, v.generation, page[len(dst):])
	}
	return page, Present, err
}

// get returns a copy of a key's raw value, or nil.
func (v *Version) get(key []byte) ([]byte, error) {
	raw, closer, err := v.snapshot.Get(key)
	if errors.Is(err, pebble.ErrNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer closer.Close()
	return slices.Clone(raw), nil
}

// appendValue appends the bytes that raw holds or points to.
func (v *Version) appendValue(dst, raw []byte) ([]byte, value, error) {
	val, err := parseValue(raw)
	if err != nil {
		return dst, val, err
	}
	if val.kind == kindPointer {
		dst, err = v.appendBody(dst, val.pointer)
		return dst, val, err
	}
	return append(dst, val.inline...), val, nil
}

// Item is a page or a mark.
type Item[K record.PageIdx | string] struct {
	Key     K
	Value   []byte
	Expires int64
	Deleted bool
}

func loadItem[K record.PageIdx | string](v *Version, key K, raw []byte) (Item[K], error) {
	data, val, err := v.appendValue([]byte{}, raw)
	return Item[K]{Key: key, Value: data, Expires: val.expires, Deleted: val.kind == kindTombstone}, err
}

// Mark returns a mark, expired or not. An absent one is Deleted.
func (v *Version) Mark(key string) (item Item[string], err error) {
	item = Item[string]{Key: key, Deleted: true}
	err = v.store.use(func() error {
		raw, err := v.get(markKey(key))
		if raw != nil {
			item, err = loadItem(v, key, raw)
		}
		return err
	})
	return item, err
}

// Run returns the data of a run that the version holds.
func (v *Version) Run(queue string, span record.Span) (data []byte, err error) {
	err = v.store.use(func() error {
		raw, err := v.get(runKey(queue, span))
		if err != nil {
			return err
		}
		if raw == nil {
			return record.Corruptf("the intents of queue %q up to %d are missing", queue, span.Last)
		}
		data, _, err = v.appendValue(nil, raw)
		return err
	})
	return data, err
}

// Queues returns every queue's tally and runs, without the runs' data.
func (v *Version) Queues() ([]record.Queue, error) {
	var queues []record.Queue
	position := map[string]int{}
	err := v.store.use(func() error {
		return v.walk([]byte{tallyPrefix}, []byte{runPrefix + 1}, func(key, raw []byte) (bool, error) {
			if key[0] == tallyPrefix {
				r, name := record.NewReader(raw), string(key[1:])
				position[name], queues = len(queues), append(queues, record.Queue{Name: name, Tally: record.ReadTally(&r)})
				return true, r.Finish("queue state")
			}
			name, span, err := parseRunKey(key)
			i, known := position[name]
			if err != nil || !known {
				return false, record.Corruptf("the run %q belongs to no queue", key)
			}
			queues[i].Runs = append(queues[i].Runs, record.Run{After: span.After, Last: span.Last})
			return true, nil
		})
	})
	return queues, err
}

// walk visits the keys in [from, to) until visit returns false. The caller is inside the gate.
func (v *Version) walk(from, to []byte, visit func(key, raw []byte) (bool, error)) (err error) {
	it, err := v.snapshot.NewIter(&pebble.IterOptions{LowerBound: from, UpperBound: to})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, describe(it.Close())) }()
	for it.First(); it.Valid(); it.Next() {
		raw, err := it.ValueAndErr()
		if err != nil {
			return err
		}
		if more, err := visit(it.Key(), raw); !more || err != nil {
			return err
		}
	}
	return nil
}

package volume

import (
	"maps"
	"slices"
	"sync"

	"github.com/tidwall/btree"

	"github.com/graftbox/graftbox/internal/record"
	"github.com/graftbox/graftbox/internal/store"
)

// key is what names a page or a mark.
type key interface{ PageIdx | string }

// revisionOverheadBytes is the memory that a revision takes beyond its key and
// value: here, in the order that a scan builds, and in the checkpoint's batch.
const revisionOverheadBytes = 320

// memtable holds the pages and marks written since a checkpoint, in every revision.
type memtable struct {
	pages table[PageIdx]
	marks table[string]
	// bytes is what its commits take in memory and in the log, their intents included.
	bytes int64
}

// revision is one write of a key. It never changes.
type revision struct {
	lsn     LSN
	value   []byte
	expires int64
	deleted bool
	older   *revision
}

func (m *memtable) add(d *record.Delta) (bytes int) {
	for _, p := range d.Pages {
		m.pages.put(p.Idx, &revision{lsn: d.Head.LSN, value: p.Data, deleted: p.Deleted})
		bytes += revisionOverheadBytes + len(p.Data)
	}
	for _, k := range d.Marks {
		m.marks.put(k.Key, &revision{lsn: d.Head.LSN, value: k.Value, expires: k.Expires, deleted: k.Deleted})
		bytes += revisionOverheadBytes + len(k.Key) + len(k.Value)
	}
	return bytes
}

// table is a hash table that puts its keys in order only when a scan asks.
type table[K key] struct {
	newest map[K]*revision

	// orderMu lets scans, which hold the layers lock only for reading, update these.
	orderMu   sync.Mutex
	order     btree.Set[K]
	unordered []K
}

func (t *table[K]) put(k K, rev *revision) {
	if t.newest == nil {
		t.newest = map[K]*revision{}
	}
	if rev.older = t.newest[k]; rev.older == nil {
		t.unordered = append(t.unordered, k)
	}
	t.newest[k] = rev
}

// get returns the last revision at or below lsn, or nil.
func (t *table[K]) get(k K, lsn LSN) *revision {
	rev := t.newest[k]
	for rev != nil && rev.lsn > lsn {
		rev = rev.older
	}
	return rev
}

func itemOf[K key](k K, rev *revision) store.Item[K] {
	return store.Item[K]{Key: k, Value: rev.value, Expires: rev.expires, Deleted: rev.deleted}
}

// each visits the newest revision of every key of a frozen table, in order.
func (t *table[K]) each(visit func(store.Item[K])) {
	keys := slices.AppendSeq(make([]K, 0, len(t.newest)), maps.Keys(t.newest))
	slices.Sort(keys)
	for _, k := range keys {
		visit(itemOf(k, t.newest[k]))
	}
}

// cursor yields copies of the items from first to last, as of lsn. It holds lock only within a step.
func (t *table[K]) cursor(lock sync.Locker, first, last K, lsn LSN) store.Cursor[K] {
	const chunkItems = 16
	var chunk []store.Item[K]
	more := true
	refill := func() {
		lock.Lock()
		defer lock.Unlock()
		t.orderMu.Lock()
		defer t.orderMu.Unlock()
		for _, k := range t.unordered {
			t.order.Insert(k)
		}
		t.unordered, more = nil, false
		t.order.Ascend(first, func(k K) bool {
			if more = k <= last && len(chunk) == chunkItems; more || k > last {
				first = k
				return false
			}
			if rev := t.get(k, lsn); rev != nil {
				chunk = append(chunk, itemOf(k, rev))
			}
			return true
		})
	}
	return func() (store.Item[K], bool, error) {
		if len(chunk) == 0 && more {
			refill()
		}
		return takeCopy(&chunk)
	}
}

// takeCopy is a cursor step over items whose values are shared.
func takeCopy[K key](items *[]store.Item[K]) (item store.Item[K], ok bool, err error) {
	if len(*items) == 0 {
		return item, false, nil
	}
	item, *items = (*items)[0], (*items)[1:]
	item.Value = append([]byte{}, item.Value...)
	return item, true, nil
}

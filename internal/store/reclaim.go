package store

import (
	"cmp"
	"maps"
	"slices"

	"github.com/graftbox/graftbox/internal/record"
)

// Wasteful reports whether the body files hold more than twice their live bytes,
// beyond the slack of one file. Reclaim makes progress while that is so.
func (v *Version) Wasteful() bool { return v.wasteful(v.bodyBytes()) }

func (v *Version) wasteful(total fileUse) bool {
	return total.size > 2*total.live+v.store.opts.FileBytes
}

// Reclaim moves what is live in the emptiest body files to the newest, so that
// they can go. It must be all that its batch does.
func (b *Batch) Reclaim() {
	files, total := b.prev.meta.files, b.prev.bodyBytes()
	liveShare := func(id fileID) float64 { return float64(files[id].live) / float64(files[id].size) }
	var victims []fileID
	var moved int64
	for _, id := range slices.SortedFunc(maps.Keys(files), func(x, y fileID) int { return cmp.Compare(liveShare(x), liveShare(y)) }) {
		if !b.prev.wasteful(total) || moved >= b.prev.store.opts.FileBytes {
			break
		}
		victims, moved = append(victims, id), moved+files[id].live
		total.size -= files[id].size - files[id].live
	}
	if slices.Contains(victims, b.next.lastFile) {
		b.next.lastFile++
	}
	for _, id := range victims {
		b.evacuate(id)
	}
}

func (b *Batch) evacuate(file fileID) {
	var body []byte
	moved := map[int64]bool{} // a key is listed once for each batch that wrote it here
	b.walkDirectory(file, func(_, keys []byte) error {
		r := record.NewReader(keys)
		for len(r.Rest()) > 0 && b.err == nil {
			key := r.Bytes()
			p, ok := b.pointerOf(key)
			if !ok || p.file != file || moved[p.offset] {
				continue
			}
			moved[p.offset] = true
			if body, b.err = b.prev.appendBody(body[:0], p); b.err != nil {
				break
			}
			if key[0] == pagePrefix {
				b.pages = append(b.pages, pageOf(key))
			}
			b.addLive(file, -p.length)
			b.setBody(key, body)
		}
		return r.Err("body file directory")
	})
	if b.err == nil && b.next.files[file].live != 0 {
		b.err = record.Corruptf("the index disagrees with itself about %s", b.prev.store.bodies.path(file))
	}
}

func (b *Batch) walkDirectory(file fileID, visit func(entryKey, keys []byte) error) {
	b.check(b.prev.walk(directoryKey(file, 0), directoryKey(file+1, 0), func(key, raw []byte) (bool, error) {
		return true, visit(key, raw)
	}))
}

// dropEmptyFiles forgets the body files that nothing points to.
func (b *Batch) dropEmptyFiles() {
	for id, use := range b.next.files {
		if use.live == 0 {
			delete(b.next.files, id)
			b.walkDirectory(id, func(entryKey, _ []byte) error {
				b.delete(entryKey)
				return nil
			})
		}
	}
}

package store

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"

	"github.com/cockroachdb/pebble/v2"

	"github.com/graftbox/graftbox/internal/record"
)

// maxInlineBytes is the largest page or run that stays in Pebble. Up to here,
// compactions copying it cost less than a second read would.
const maxInlineBytes = 512

// Batch is one change to the store. It may touch each page and run once, and is
// fastest in key order. Its methods keep the first error for Write to return.
type Batch struct {
	// State is what the new version will say. It starts as a copy of the last.
	*State
	// Cold says that its bodies will not be read soon. They then bypass the page
	// cache, which is quicker and pushes nothing out of it.
	Cold bool

	prev    *Version
	next    meta
	pebble  *pebble.Batch
	lookup  *pebble.Iterator
	bodies  *bodyWriter
	pages   []record.PageIdx
	scratch []byte
	err     error
}

// Write commits the batch that fill builds, durably, and returns the new
// version. After an error the store takes no more writes.
func (s *Store) Write(fill func(*Batch)) (*Version, error) {
	if s.failed.Err() != nil {
		return nil, s.err()
	}
	err := s.guard(func() error {
		return s.use(func() error {
			b := &Batch{prev: s.Newest(), pebble: s.db.NewBatch()}
			b.next = b.prev.clone()
			b.State = &b.next.State
			fill(b)
			return b.commit(s)
		})
	})
	if err != nil {
		s.markFailed(err)
		return nil, err
	}
	return s.Newest(), nil
}

func (b *Batch) check(err error) {
	if b.err == nil {
		b.err = err
	}
}

func (b *Batch) set(key, raw []byte) { b.check(b.pebble.Set(key, raw, nil)) }
func (b *Batch) delete(key []byte)   { b.check(b.pebble.Delete(key, nil)) }

// SetPage writes or deletes a page.
func (b *Batch) SetPage(page record.Page) {
	key := pageKey(page.Idx)
	b.pages = append(b.pages, page.Idx)
	b.releaseBody(key)
	switch {
	case !page.Deleted:
		b.setBody(key, page.Data)
	case b.NeedsBase(page.Idx):
		b.set(key, []byte{kindTombstone})
	default:
		b.delete(key)
	}
}

// Hydrate fills in the Base's pages from b.Hydrated up to last, inclusive. A page
// that was written or deleted here wins over the Base's.
func (b *Batch) Hydrate(pages []record.Page, last record.PageIdx) {
	b.Cold = true
	fillBelow := func(idx record.PageIdx) {
		for ; len(pages) > 0 && pages[0].Idx < idx; pages = pages[1:] {
			b.setBody(pageKey(pages[0].Idx), pages[0].Data)
		}
	}
	b.check(b.prev.walk(pageKey(b.Hydrated), successor(pageKey(last)), func(key, raw []byte) (bool, error) {
		idx := pageOf(key)
		fillBelow(idx)
		if len(pages) > 0 && pages[0].Idx == idx {
			pages = pages[1:]
		}
		if bytes.Equal(raw, []byte{kindTombstone}) {
			b.delete(key)
		}
		return true, nil
	}))
	for _, page := range pages {
		b.setBody(pageKey(page.Idx), page.Data)
	}
	if b.Hydrated = last + 1; last == record.MaxPageIdx {
		b.Base = nil
	}
}

// SetMark writes or deletes a mark.
func (b *Batch) SetMark(mark Item[string]) {
	if mark.Deleted {
		b.delete(markKey(mark.Key))
		return
	}
	b.scratch = append(b.scratch[:0], kindInline)
	if mark.Expires != 0 {
		b.scratch = binary.LittleEndian.AppendUint64(append(b.scratch[:0], kindExpiring), uint64(mark.Expires))
	}
	b.scratch = append(b.scratch, mark.Value...)
	b.set(markKey(mark.Key), b.scratch)
}

// SweepMarks looks at the next n marks, round and round, and deletes those that
// have expired. Call it before SetMark.
func (b *Batch) SweepMarks(n int, now int64) {
	from := markKey(b.next.sweptTo)
	b.next.sweptTo = ""
	b.check(b.prev.walk(from, []byte{markPrefix + 1}, func(key, raw []byte) (bool, error) {
		if n--; n < 0 {
			b.next.sweptTo = string(key[1:])
			return false, nil
		}
		val, err := parseValue(raw)
		if err == nil && record.Expired(val.expires, now) {
			b.delete(key)
		}
		return true, err
	}))
}

// SetTally replaces a queue's state.
func (b *Batch) SetTally(queue string, tally record.Tally) { b.set(tallyKey(queue), tally.Append(nil)) }

// AddRun stores a run that is not stored yet.
func (b *Batch) AddRun(queue string, run record.Run) {
	b.setBody(runKey(queue, record.Span{After: run.After, Last: run.Last}), run.Data)
}

// DeleteRun deletes a stored run.
func (b *Batch) DeleteRun(queue string, span record.Span) {
	key := runKey(queue, span)
	b.releaseBody(key)
	b.delete(key)
}

// pointerOf returns where the previous version keeps key's body, if in a file.
func (b *Batch) pointerOf(key []byte) (pointer, bool) {
	if len(b.prev.files) == 0 || b.err != nil {
		return pointer{}, false
	}
	if b.lookup == nil {
		if b.lookup, b.err = b.prev.snapshot.NewIter(nil); b.err != nil {
			return pointer{}, false
		}
	}
	if !b.lookup.SeekGE(key) || !bytes.Equal(b.lookup.Key(), key) {
		b.check(b.lookup.Error())
		return pointer{}, false
	}
	raw, err := b.lookup.ValueAndErr()
	b.check(err)
	val, err := parseValue(raw)
	b.check(err)
	return val.pointer, b.err == nil && val.kind == kindPointer
}

func (b *Batch) releaseBody(key []byte) {
	if p, ok := b.pointerOf(key); ok {
		b.addLive(p.file, -p.length)
	}
}

func (b *Batch) addLive(file fileID, bytes int64) {
	use := b.next.files[file]
	use.live += bytes
	b.next.files[file] = use
}

func (b *Batch) setBody(key, body []byte) {
	if len(body) <= maxInlineBytes {
		b.scratch = append(append(b.scratch[:0], kindInline), body...)
		b.set(key, b.scratch)
		return
	}
	s := b.prev.store
	s.haltIfAbandoned()
	if b.bodies == nil && b.err == nil {
		use, exists := b.next.files[b.next.lastFile]
		if !exists || use.size >= s.opts.FileBytes {
			b.next.lastFile, use = b.next.lastFile+1, fileUse{}
		}
		b.bodies, b.err = s.bodies.newWriter(b.next.lastFile, use.size, b.Cold)
	}
	if b.err != nil {
		return
	}
	p, err := b.bodies.add(key, body)
	b.check(err)
	b.addLive(p.file, p.length)
	b.scratch = p.append(b.scratch[:0])
	b.set(key, b.scratch)
}

func (b *Batch) commit(s *Store) error {
	defer b.pebble.Close()
	if b.lookup != nil {
		b.check(b.lookup.Close())
	}
	if w := b.bodies; w != nil {
		s.haltIfAbandoned()
		b.check(errors.Join(w.sync(), w.file.Close()))
		b.next.files[w.id] = fileUse{size: w.end(), live: b.next.files[w.id].live}
		b.set(directoryKey(w.id, w.start), w.keys)
	}
	b.dropEmptyFiles()
	b.set([]byte(metaKey), b.next.encode())
	b.check(s.bodies.openAll(b.next.files))
	if b.err != nil {
		return b.err
	}
	if err := s.awaitCompactions(); err != nil {
		return err
	}
	if err := s.db.Apply(b.pebble, pebble.NoSync); err != nil {
		return err
	}
	flushed, err := s.db.AsyncFlush()
	if err != nil {
		return err
	}
	select {
	case <-flushed:
	case <-s.failed.Done():
		return context.Cause(s.failed)
	}
	generation := b.prev.generation + 1
	s.cache.advance(generation, b.pages)
	s.addVersion(b.next, generation)
	return nil
}

package volume

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"math"
	"slices"
	"time"

	"github.com/tidwall/btree"

	"github.com/graftbox/graftbox/branded"
	"github.com/graftbox/graftbox/internal/record"
	"github.com/graftbox/graftbox/internal/store"
)

// Tx is a transaction. It reads one snapshot and its own writes, and conflicts
// only with commits that changed what it read: pages and marks, present or
// absent, and the ranges that it scanned. A method that fails leaves it as it was.
type Tx struct {
	snapshot Snapshot
	d        *draft // nil once it has ended
	// seen is the last commit that anything it has returned rests on.
	seen   LSN
	finder runFinder
	// peeked says that it found an intent gone in the intent table, which was ahead of its snapshot.
	peeked bool
	// written is the draft's pages in order, from the first scan on.
	written *btree.Map[PageIdx, record.Page]
	// managed says that Update will submit it.
	managed bool
}

const errTxEnded = endedError("transaction")

// Begin starts a transaction at the last ordered commit, which may not be
// acknowledged yet. End it with Submit or Discard, and act on what it read only
// after their Wait. [Volume.Update] does all that, and retries conflicts.
func (v *Volume) Begin(ctx context.Context) (*Tx, error) {
	if v.cfg.ReadOnly {
		return nil, v.readOnlyError()
	}
	tx := new(Tx)
	if err := tx.snapshot.open(ctx, v, &v.orderedLSN); err != nil {
		return nil, err
	}
	tx.d, tx.seen = newDraft(), tx.snapshot.lsn
	tx.d.base, tx.d.final = tx.seen, true
	return tx, nil
}

func (v *Volume) readOnlyError() error {
	return fmt.Errorf("%w: open %s without ReadOnly to write", ErrReadOnly, v.cfg.Dir)
}

// Submit orders the transaction's writes, as [Volume.Submit] does, and ends it.
// If it wrote nothing, the result only waits for what it read.
func (tx *Tx) Submit() (Pending, error) {
	if tx.d == nil {
		return Pending{}, errTxEnded
	}
	if tx.managed {
		return Pending{}, errors.New("this transaction belongs to Update, which submits it: return nil instead")
	}
	if tx.d.empty() {
		return tx.Discard(), nil
	}
	defer tx.Discard()
	return tx.snapshot.v.submit(tx.snapshot.ctx, tx.d)
}

// Discard ends the transaction, if it has not ended, without writing. The
// result waits until what it read is acknowledged.
func (tx *Tx) Discard() Pending {
	if tx.d != nil {
		tx.d.release()
		tx.d = nil
		tx.snapshot.Close()
	}
	return tx.snapshot.v.reading(tx.seen)
}

// sawTwoStates reports whether what it read had changed by the time that it peeked.
// The check at ordering finds that too, but only in a transaction that writes.
func (tx *Tx) sawTwoStates() bool {
	if !tx.peeked || tx.d == nil {
		return false
	}
	tx.d.reads.Prepare()
	v := tx.snapshot.v
	v.lock()
	defer v.mu.Unlock()
	return v.history.Check(tx.d.base, &tx.d.reads) != 0
}

// LSN returns the last commit that the transaction has read from.
func (tx *Tx) LSN() LSN { return tx.seen }

// Read returns a copy of a page, or [ErrNoPage].
func (tx *Tx) Read(idx PageIdx) ([]byte, error) { return orNil(tx.AppendPage([]byte{}, idx)) }

// AppendPage is Read into the caller's buffer. With an error it returns dst as it was.
func (tx *Tx) AppendPage(dst []byte, idx PageIdx) ([]byte, error) {
	if tx.d == nil {
		return dst, errTxEnded
	}
	if at, ok := tx.d.pageAt[idx]; ok {
		return appendPage(dst, tx.d.pages[at].Data, !tx.d.pages[at].Deleted)
	}
	tx.d.reads.Page(idx)
	return tx.snapshot.AppendPage(dst, idx)
}

// Scan yields copies of the pages from first to last, inclusive, in order, with
// the writes that the transaction made before the scan began. The transaction
// depends on the range as far as it was read.
func (tx *Tx) Scan(first, last PageIdx) iter.Seq2[Page, error] {
	return func(yield func(Page, error) bool) {
		if tx.d == nil {
			yield(Page{}, errTxEnded)
			return
		}
		for item, err := range live(overlay(tx.writtenPages(first, last), tx.snapshot.pages(first, last)), 0) {
			if err == nil {
				tx.d.reads.Pages(first, item.Key)
			}
			if !yield(Page{item.Key, item.Value}, err) {
				return
			}
			if tx.d == nil {
				yield(Page{}, errTxEnded)
				return
			}
		}
		if first <= last {
			tx.d.reads.Pages(first, last)
		}
	}
}

// writtenPages is a cursor over the pages that the transaction has written so far.
func (tx *Tx) writtenPages(first, last PageIdx) store.Cursor[PageIdx] {
	if tx.written == nil {
		tx.written = new(btree.Map[PageIdx, record.Page])
		for _, page := range tx.d.pages {
			tx.written.Set(page.Idx, page)
		}
	}
	pages := tx.written.Copy().Iter()
	more := pages.Seek(first)
	return func() (item store.Item[PageIdx], ok bool, err error) {
		if !more || pages.Key() > last {
			return item, false, nil
		}
		page := pages.Value()
		more = pages.Next()
		return store.Item[PageIdx]{Key: page.Idx, Value: append([]byte{}, page.Data...), Deleted: page.Deleted}, true, nil
	}
}

// Write sets a page to a copy of data.
func (tx *Tx) Write(idx PageIdx, data []byte) error {
	return tx.setPage(record.Page{Idx: idx, Data: data})
}

// Delete removes a page, if it is there.
func (tx *Tx) Delete(idx PageIdx) error { return tx.setPage(record.Page{Idx: idx, Deleted: true}) }

func (tx *Tx) setPage(page record.Page) error {
	d := tx.d
	if d == nil {
		return errTxEnded
	}
	at, again := d.pageAt[page.Idx]
	if !again {
		at = -1
	}
	if err := d.setPage(page, at); err != nil {
		return err
	}
	if !again {
		if at = len(d.pages) - 1; d.pageAt == nil {
			d.pageAt = map[PageIdx]int{}
		}
		d.pageAt[page.Idx] = at
	}
	if tx.written != nil {
		tx.written.Set(page.Idx, d.pages[at])
	}
	return nil
}

// Enqueue adds a copy of an intent, and returns its job id. A Key that was used
// before fails the commit, not this call.
func (tx *Tx) Enqueue(in Intent) (id branded.ID, err error) {
	if tx.d == nil {
		return id, errTxEnded
	}
	v := tx.snapshot.v
	if id = in.JobID; id.IsZero() {
		if id, err = v.Mint(record.JobBrand); err != nil {
			return id, err
		}
	}
	if err := tx.d.enqueue(tx.snapshot.ctx, v, &in, id); err != nil {
		return branded.ID{}, err
	}
	return id, nil
}

// Mark returns a copy of a mark's value, and whether it is there and has not expired.
func (tx *Tx) Mark(key string) (value []byte, ok bool, err error) { return tx.mark(userMark + key) }

func (tx *Tx) mark(storedKey string) ([]byte, bool, error) {
	if tx.d == nil {
		return nil, false, errTxEnded
	}
	if at, ok := tx.d.markAt[storedKey]; ok {
		return tx.snapshot.markValue(store.Item[string](tx.d.marks[at]))
	}
	tx.d.reads.Mark(storedKey)
	return tx.snapshot.mark(storedKey)
}

// SetMark sets a mark: a small keyed value that is committed like a page. It
// reads as absent once ttl has passed; a ttl of 0 keeps it for good.
func (tx *Tx) SetMark(key string, value []byte, ttl time.Duration) error {
	if len(value) > MaxMarkBytes {
		return tooLarge("a mark's value", len(value), MaxMarkBytes, "use a page")
	}
	if ttl < 0 {
		return fmt.Errorf("the mark %.80q has a negative lifetime: use 0 to keep it for good", key)
	}
	mark := record.Mark{Value: slices.Clone(value)}
	if ttl > 0 {
		now := tx.snapshot.v.clock()
		mark.Expires = now + min(int64(ttl), math.MaxInt64-now)
	}
	return tx.setUserMark(key, mark)
}

// DeleteMark removes a mark, if it is there.
func (tx *Tx) DeleteMark(key string) error { return tx.setUserMark(key, record.Mark{Deleted: true}) }

func (tx *Tx) setUserMark(key string, mark record.Mark) error {
	if tx.d == nil {
		return errTxEnded
	}
	if len(key) > MaxMarkKeyBytes {
		return tooLarge("a mark's key", len(key), MaxMarkKeyBytes, "use a hash of it")
	}
	mark.Key = userMark + key
	if err := tx.d.setMark(mark); err != nil {
		return err
	}
	tx.d.contends, tx.d.grows = true, tx.d.grows || !mark.Deleted
	return nil
}

// Exempt frees the commit from backlog limits, as one that settles an intent
// is. It is for a handler, whose commit helps to drain a queue.
func (tx *Tx) Exempt() {
	if tx.d != nil {
		tx.d.exempt = true
	}
}

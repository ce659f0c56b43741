package sqlite

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/graftbox/graftbox/volume"
)

// pageView is a [volume.Snapshot] or a [volume.Tx].
type pageView interface {
	AppendPage(dst []byte, idx volume.PageIdx) ([]byte, error)
	LSN() volume.LSN
}

// image is the database file as a run of bytes in a volume's pages. Every block
// below the file's size has a page, so a missing one is damage and not a hole;
// an empty page is a block of zeros.
type image struct {
	vol *volume.Volume
	// ctx bounds the next view that is opened. While it is nil, none can be.
	ctx context.Context
	// writing says that the owner holds the turn, so its views are transactions.
	writing bool
	// importing lets the owner see and write an unfinished import.
	importing bool

	view     pageView // snapshot or tx; nil between views
	snapshot *volume.Snapshot
	tx       *volume.Tx
	dirty    bool

	// header outlasts a view. It is the header of commit headerLSN, if that is not 0.
	header    header
	headerLSN volume.LSN
	// first is block 0 as it is stored under this header, or empty if that is not known.
	first   []byte
	scratch [blockBytes]byte

	owed debt
}

// debt is what must be acknowledged before a caller hears how its work ended.
type debt struct{ written, read volume.Pending }

func (d debt) wait(ctx context.Context) error {
	if _, err := d.written.Wait(ctx); err != nil {
		return err
	}
	_, err := d.read.Wait(ctx)
	return err
}

func (m *image) takeDebt() (d debt) {
	d, m.owed = m.owed, debt{}
	return d
}

// open starts a view, unless there is one.
func (m *image) open() (err error) {
	if m.view != nil {
		return nil
	}
	if m.ctx == nil {
		return volume.ErrClosed
	}
	if m.writing {
		m.tx, err = m.vol.Begin(m.ctx)
		m.view = m.tx
	} else {
		m.snapshot, err = m.vol.Snapshot(m.ctx)
		m.view = m.snapshot
	}
	if err == nil {
		err = m.loadHeader()
	}
	if err == nil && m.header.importing && !m.importing {
		err = ErrImportUnfinished
	}
	if err != nil {
		m.close()
	}
	return err
}

func (m *image) loadHeader() error {
	// A transaction reads the header even if it is known, so as to depend on it.
	if m.tx == nil && m.view.LSN() == m.headerLSN {
		return nil
	}
	var h header
	page, err := m.view.AppendPage(m.scratch[:0], FirstPage)
	if err == nil {
		h, err = decodeHeader(page)
	}
	if err != nil && !errors.Is(err, volume.ErrNoPage) {
		return err
	}
	if h != m.header {
		m.header, m.first = h, m.first[:0]
	}
	m.headerLSN = m.view.LSN()
	return nil
}

// close ends the view, and drops what was written and not submitted.
func (m *image) close() {
	if m.snapshot != nil {
		m.snapshot.Close()
	}
	if m.tx != nil {
		m.owed.read = m.tx.Discard()
	}
	if m.dirty {
		m.headerLSN, m.first = 0, m.first[:0]
	}
	m.view, m.snapshot, m.tx, m.dirty = nil, nil, nil, false
}

// submit orders the transaction as a commit, and ends the view.
func (m *image) submit() error {
	defer m.close()
	if m.dirty {
		if err := m.tx.Write(FirstPage, m.header.append(m.scratch[:0])); err != nil {
			return err
		}
	}
	base := m.tx.LSN()
	pending, err := m.tx.Submit()
	if err != nil {
		return err
	}
	if pending.LSN() > base {
		m.owed.written = pending
	}
	m.headerLSN, m.dirty = 0, false
	return nil
}

func (m *image) Size() (int64, error) {
	err := m.open()
	return m.header.size, err
}

func (m *image) ReadAt(p []byte, off int64) (n int, err error) {
	if err := m.open(); err != nil {
		return 0, err
	}
	wanted := len(p)
	p = p[:max(0, min(int64(wanted), m.header.size-off))]
	if off < prefixBytes {
		n = copy(p, m.header.prefix[off:])
	}
	for n < len(p) {
		at := off + int64(n)
		into := m.scratch[:]
		direct := at%blockBytes == 0 && len(p)-n >= blockBytes
		if direct {
			into = p[n:]
		}
		if err := m.readBlock(into[:blockBytes:blockBytes], at/blockBytes); err != nil {
			return n, err
		}
		if direct {
			n += blockBytes
		} else {
			n += copy(p[n:], into[at%blockBytes:])
		}
	}
	if n < wanted {
		return n, io.EOF
	}
	return n, nil
}

func (m *image) readBlock(into []byte, block int64) error {
	page, err := m.view.AppendPage(into[:0], blockPage(block))
	switch {
	case errors.Is(err, volume.ErrNoPage):
		return badBlock(block)
	case err != nil:
		return err
	case len(page) == 0:
		clear(into)
	case len(page) != blockBytes:
		return badBlock(block)
	}
	return nil
}

func badBlock(block int64) error {
	return fmt.Errorf("%w: page %d, which holds a part of the SQL database, is missing or has the wrong length", volume.ErrCorrupt, blockPage(block))
}

func (m *image) WriteAt(p []byte, off int64) (n int, err error) {
	if err := m.open(); err != nil {
		return 0, err
	}
	if end := off + int64(len(p)); end > m.header.size {
		if err := m.Truncate(end); err != nil {
			return 0, err
		}
	}
	m.dirty = true
	if off < prefixBytes {
		n = copy(m.header.prefix[off:], p)
	}
	for n < len(p) {
		at := off + int64(n)
		part := p[n:min(len(p), n+int(blockBytes-at%blockBytes))]
		if err := m.writeBlock(at/blockBytes, at%blockBytes, part); err != nil {
			return n, err
		}
		n += len(part)
	}
	return n, nil
}

func (m *image) writeBlock(block, at int64, part []byte) error {
	if len(part) == blockBytes {
		return m.tx.Write(blockPage(block), part)
	}
	whole := m.scratch[:]
	if block == 0 && len(m.first) > 0 {
		whole = m.first
	} else if err := m.readBlock(whole, block); err != nil {
		return err
	} else if block == 0 {
		m.first = append(m.first, whole...)
		whole = m.first
	}
	if bytes.HasPrefix(whole[at:], part) {
		return nil
	}
	copy(whole[at:], part)
	return m.tx.Write(blockPage(block), whole)
}

// Truncate shrinks or grows the file.
func (m *image) Truncate(size int64) error {
	if err := m.open(); err != nil {
		return err
	}
	m.dirty = true
	have, want := blocksIn(m.header.size), blocksIn(size)
	for block := have; block < want; block++ {
		if err := m.tx.Write(blockPage(block), nil); err != nil {
			return err
		}
	}
	for block := want; block < have; block++ {
		if err := m.tx.Delete(blockPage(block)); err != nil {
			return err
		}
	}
	if m.header.size = size; size == 0 {
		m.header.prefix, m.first = [prefixBytes]byte{}, m.first[:0]
	}
	return nil
}

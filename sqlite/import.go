package sqlite

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/ncruces/go-sqlite3"

	"github.com/graftbox/graftbox/volume"
)

// Import copies an SQLite file, in any journal mode and with any page size, into
// a volume that has no database. It reads one snapshot of the file, which others
// may be using, and checks that first.
//
// The copy takes many commits, and only the last makes it a database. Until then
// everything else fails with [ErrImportUnfinished], and Import may be run again.
func Import(ctx context.Context, vol *volume.Volume, path string, progress Progress) (err error) {
	if vol.ReadOnly() {
		return errReadOnlyVolume
	}
	t := joinTurn(vol)
	defer t.leave()
	if err := t.take(ctx); err != nil {
		return err
	}
	defer t.pass()
	defer func() {
		if p := recover(); p != nil {
			err = panicError(p, defaultMemoryLimit)
		}
	}()
	im := &importer{file: file{image: image{vol: vol, ctx: ctx, writing: true, importing: true}}}
	defer im.close()
	if err := im.checkVacant(); err != nil {
		return err
	}
	source, err := openSource(ctx, path)
	if err != nil {
		return fmt.Errorf("%s: %w", path, im.explain(ctx, err))
	}
	defer quietly(source.Close)
	return im.explain(ctx, im.copyFrom(source, progress))
}

// importer writes a file in pieces, under a header that says so.
type importer struct {
	file
	// inFlight is the last piece, which is written while the next one is read.
	inFlight debt
}

// checkVacant accepts an unfinished import, and the single empty page that a transaction without tables leaves.
func (im *importer) checkVacant() error {
	if err := im.open(); err != nil {
		return err
	}
	if !im.header.importing && im.header.size > 0 && im.header.field(pageCountAt) > 1 {
		return fmt.Errorf("%w: import into a new volume", ErrDatabaseExists)
	}
	return nil
}

func (im *importer) copyFrom(source *sqlite3.Conn, progress Progress) error {
	before := im.header
	im.header.importing, im.dirty = true, true
	for {
		// A deletion takes a few bytes of a commit, so these steps can be long.
		if err := im.Truncate(max(0, im.header.size-64*pieceBytes)); err != nil {
			return err
		}
		if err := im.commitPiece(); err != nil {
			return err
		}
		if im.header.size == 0 {
			break
		}
	}
	if err := im.copyPages(source, progress); err != nil {
		return err
	}
	if err := im.open(); err != nil {
		return err
	}
	h := &im.header
	h.importing, im.dirty = false, true
	h.prefix[writeVersionAt], h.prefix[readVersionAt] = 1, 1 // not WAL
	// Open connections know the empty database by these, and must not take the new one for it.
	for _, at := range []int{changeCounterAt, schemaCookieAt} {
		h.setField(at, before.field(at)+1)
	}
	h.setField(validForAt, h.field(changeCounterAt))
	if err := im.commitPiece(); err != nil {
		return err
	}
	return im.inFlight.wait(im.ctx)
}

func (im *importer) copyPages(source *sqlite3.Conn, progress Progress) error {
	sizeText, err := queryText(source, `PRAGMA page_size`)
	if err != nil {
		return err
	}
	pageBytes, err := strconv.ParseInt(sizeText, 10, 64)
	if err != nil {
		return err
	}
	uri, unmount := mount(&im.file, "off")
	defer unmount()
	backup, err := source.BackupInit("main", uri)
	if err != nil {
		return err
	}
	defer quietly(backup.Close)
	for done := false; !done; {
		if done, err = backup.Step(int(pieceBytes / pageBytes)); err != nil {
			return err
		}
		if err := im.commitPiece(); err != nil {
			return err
		}
		total := int64(backup.PageCount()) * pageBytes
		progress.report(total-int64(backup.Remaining())*pageBytes, total)
	}
	return nil
}

// commitPiece orders what has been written, and waits for the piece before. It
// waits for the bucket under any durability, so as not to outrun the upload.
func (im *importer) commitPiece() error {
	if err := im.open(); err != nil {
		return err
	}
	if err := im.submit(); err != nil {
		return err
	}
	previous := im.inFlight
	im.inFlight = im.takeDebt()
	if err := previous.wait(im.ctx); err != nil {
		return err
	}
	return im.vol.WaitReplicated(im.ctx, previous.written.LSN())
}

// openSource opens a file in a read transaction, and checks that it can be imported.
func openSource(ctx context.Context, path string) (_ *sqlite3.Conn, err error) {
	// An absolute path is never taken for a URI.
	if path, err = filepath.Abs(path); err != nil {
		return nil, err
	}
	if info, err := os.Stat(path); err != nil {
		return nil, errors.Unwrap(err)
	} else if !info.Mode().IsRegular() || info.Size() == 0 {
		return nil, errors.New("it is empty or not a regular file: name an SQLite database")
	}
	source, err := sqlite3.OpenFlags(path, sqlite3.OPEN_READONLY)
	if err != nil {
		return nil, err
	}
	source.SetInterrupt(ctx)
	if err := checkSource(source); err != nil {
		quietly(source.Close)
		return nil, err
	}
	return source, nil
}

func checkSource(source *sqlite3.Conn) error {
	if err := errors.Join(source.BusyTimeout(time.Minute), source.Exec(`BEGIN`)); err != nil {
		return err
	}
	name, err := queryText(source, `SELECT name FROM sqlite_schema WHERE type IN ('table', 'view') AND name = '`+outboxTable+`' COLLATE NOCASE`)
	if err != nil {
		return err
	}
	if name != "" {
		return fmt.Errorf("%w; rename it first, with ALTER TABLE %s RENAME TO old_%[2]s", errOutboxNameTaken, outboxTable)
	}
	if on, err := queryText(source, `PRAGMA checksum_verification`); err != nil || on == "1" {
		return cmp.Or(err, errors.New("it has the page checksums of cksumvfs, which a volume replaces with its own: "+
			"run '.filectrl reserve_bytes 0' and VACUUM in the sqlite3 shell first"))
	}
	verdict, err := queryText(source, `PRAGMA quick_check(1)`)
	if errors.Is(err, sqlite3.ERROR) {
		return nil // the check needs a collation or function that only the application has
	}
	if err == nil && verdict != "ok" {
		err = fmt.Errorf("%w: %q; repair it first, with .recover in the sqlite3 shell", volume.ErrCorrupt, verdict)
	}
	return err
}

// queryText returns the first value of a query, or "" if it has no rows.
func queryText(conn *sqlite3.Conn, query string) (text string, err error) {
	stmt, _, err := conn.Prepare(query)
	if err != nil {
		return "", err
	}
	defer stmt.Close()
	if stmt.Step() {
		text = stmt.ColumnText(0)
	}
	return text, stmt.Err()
}

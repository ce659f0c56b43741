package sqlite

import (
	"errors"
	"io"

	"github.com/ncruces/go-sqlite3"
	"github.com/ncruces/go-sqlite3/vfs"

	"github.com/graftbox/graftbox/volume"
)

// file is an image as SQLite sees it. Its locks exclude nobody, since the turn
// does that: they only tell where a write transaction starts and ends.
type file struct {
	image
	lock vfs.LockLevel
	jobs jobBuffer
	// cause is why the last call failed. SQLite carries only a code to the caller.
	cause error

	// managed says that the transaction belongs to a sql.Tx, and only its Commit may end it well.
	managed    bool
	rolledBack bool
	vacuuming  bool
}

var _ vfs.FileCommitPhaseTwo = (*file)(nil)

// fail keeps err for the caller. Only after an I/O error does SQLite both roll
// back and drop its cache, so every failure is reported as one.
func (f *file) fail(err error) error {
	if err == nil || err == io.EOF { //nolint:errorlint // a short read is exactly io.EOF
		return err
	}
	if f.cause == nil {
		f.cause = err
	}
	return sqlite3.IOERR
}

// failWrite is fail for a call whose only limit is the size of a commit.
func (f *file) failWrite(err error) error {
	if errors.Is(err, volume.ErrTooLarge) {
		if err = errTransactionTooLarge; f.vacuuming {
			err = errVacuumTooLarge
		}
	}
	return f.fail(err)
}

func (f *file) Size() (int64, error) {
	size, err := f.image.Size()
	return size, f.fail(err)
}

func (f *file) ReadAt(p []byte, off int64) (int, error) {
	n, err := f.image.ReadAt(p, off)
	return n, f.fail(err)
}

func (f *file) WriteAt(p []byte, off int64) (int, error) {
	n, err := f.image.WriteAt(p, off)
	return n, f.failWrite(err)
}

func (f *file) Truncate(size int64) error { return f.failWrite(f.image.Truncate(size)) }

func (f *file) Lock(level vfs.LockLevel) error {
	if level >= vfs.LOCK_RESERVED && !f.writing {
		if f.cause = errReadOnlyTransaction; f.vol.ReadOnly() {
			f.cause = errReadOnlyVolume
		}
		return sqlite3.READONLY
	}
	f.lock = level
	return nil
}

func (f *file) Unlock(level vfs.LockLevel) error {
	if f.lock >= vfs.LOCK_RESERVED {
		f.abandon()
	}
	f.lock = min(f.lock, level)
	return nil
}

// abandon drops whatever the transaction has not submitted.
func (f *file) abandon() {
	f.close()
	f.jobs.reset()
	f.rolledBack, f.vacuuming = f.managed, false
}

// CommitPhaseTwo is the one call that SQLite makes for a commit and never for a
// rollback. It orders the commit; the session waits for it, after passing the turn on.
func (f *file) CommitPhaseTwo() error {
	if f.managed {
		return f.fail(refused("COMMIT as a statement in a sql.Tx", "the transaction was rolled back; end it with its Commit method"))
	}
	if err := f.open(); err != nil {
		return f.fail(err)
	}
	if err := f.jobs.flush(f.tx); err != nil {
		return f.failWrite(err)
	}
	return f.fail(f.submit())
}

func (*file) Close() error                     { return nil }
func (*file) Sync(vfs.SyncFlag) error          { return nil }
func (*file) CheckReservedLock() (bool, error) { return false, nil }
func (*file) SectorSize() int                  { return 0 }

// DeviceCharacteristics claims no atomic writes: SQLite retries those through a journal file.
func (*file) DeviceCharacteristics() vfs.DeviceCharacteristic {
	return vfs.IOCAP_POWERSAFE_OVERWRITE | vfs.IOCAP_SUBPAGE_READ
}

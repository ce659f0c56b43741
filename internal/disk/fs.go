package disk

import (
	"errors"
	"io"
	"io/fs"
	"os"

	"github.com/cockroachdb/pebble/v2/vfs"
	"golang.org/x/sys/unix"
)

// FS is a filesystem.
type FS = vfs.FS

const (
	fileMode = 0o600
	dirMode  = 0o700
)

type osFS struct{ vfs.FS }

// OS returns the real filesystem.
func OS() FS { return osFS{vfs.Default} }

func (o osFS) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	f, err := o.FS.Create(name, category)
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(name, fileMode); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

func (o osFS) MkdirAll(dir string, _ os.FileMode) error { return o.FS.MkdirAll(dir, dirMode) }

// MakeDir creates dir and its missing parents, durably.
func MakeDir(fsys FS, dir string) error {
	_, err := fsys.Stat(dir)
	parent := fsys.PathDir(dir)
	if !errors.Is(err, fs.ErrNotExist) || parent == dir {
		return err
	}
	if err := MakeDir(fsys, parent); err != nil {
		return err
	}
	if err := fsys.MkdirAll(dir, dirMode); err != nil {
		return err
	}
	return SyncDir(fsys, parent)
}

// SyncDir makes the names in dir durable.
func SyncDir(fsys FS, dir string) error {
	d, err := fsys.OpenDir(dir)
	if err != nil {
		return err
	}
	return errors.Join(d.Sync(), d.Close())
}

// SyncAncestors makes the way to dir durable, since whoever made it may not have.
// It passes over what it may not read or sync: this user did not just make that.
func SyncAncestors(fsys FS, dir string) {
	for parent := fsys.PathDir(dir); parent != dir; dir, parent = parent, fsys.PathDir(parent) {
		_ = SyncDir(fsys, parent)
	}
}

// ErrHeld reports that a directory has another owner.
var ErrHeld = errors.New("the directory is locked")

// LockName is the file that stands for the lock on a filesystem other than OS.
const LockName = "LOCK"

// Lock takes dir, alone or shared with other readers. It locks the directory
// itself, so it creates nothing and no other path to dir gets around it.
func Lock(fsys FS, dir string, shared bool) (io.Closer, error) {
	lock, err := tryLock(fsys, dir, shared)
	if errors.Is(err, unix.EAGAIN) {
		return nil, ErrHeld
	}
	return lock, err
}

func tryLock(fsys FS, dir string, shared bool) (io.Closer, error) {
	if _, real := fsys.(osFS); !real {
		return fsys.Lock(fsys.PathJoin(dir, LockName))
	}
	d, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	how := unix.LOCK_EX
	if shared {
		how = unix.LOCK_SH
	}
	if err := unix.Flock(int(d.Fd()), how|unix.LOCK_NB); err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return dirLock{d}, nil
}

type dirLock struct{ dir *os.File }

// Close unlocks first, because a child that is between fork and exec shares the descriptor.
func (l dirLock) Close() error {
	return errors.Join(unix.Flock(int(l.dir.Fd()), unix.LOCK_UN), l.dir.Close())
}

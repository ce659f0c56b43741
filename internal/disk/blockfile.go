package disk

import (
	"errors"
	"io"
	"io/fs"
	"unsafe"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// BlockBytes is the unit of a BlockFile's offsets, lengths and buffer addresses.
const BlockBytes = 4096

// RoundUp returns n rounded up to whole blocks.
func RoundUp[N int | int64](n N) N { return (n + BlockBytes - 1) &^ (BlockBytes - 1) }

// Aligned reports whether b starts on a block boundary in memory.
func Aligned(b []byte) bool { return misalignment(b) == 0 }

func misalignment(b []byte) int {
	return int(uintptr(unsafe.Pointer(unsafe.SliceData(b))) % BlockBytes)
}

// Blocks returns n zero bytes that start on a block boundary.
func Blocks(n int) []byte {
	b := make([]byte, n+BlockBytes)
	return b[(BlockBytes-misalignment(b))%BlockBytes:][:n]
}

// BlockFile is read and written in whole, aligned blocks. A WriteAt that
// returns nil is durable.
type BlockFile interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
}

// OpenBlocks opens a BlockFile. One that is opened for writing is created if need be.
func OpenBlocks(fsys FS, name string, write bool) (BlockFile, error) {
	if _, real := fsys.(osFS); real {
		if f, ok := openDirect(name, write); ok {
			return f, nil
		}
	}
	if !write {
		return fsys.Open(name)
	}
	f, err := OpenForUpdate(fsys, name)
	if err != nil {
		return nil, err
	}
	return syncedFile{f}, nil
}

// OpenForUpdate opens a file for reads and writes at offsets, and creates it if need be.
func OpenForUpdate(fsys FS, name string) (vfs.File, error) {
	if _, err := fsys.Stat(name); errors.Is(err, fs.ErrNotExist) {
		return fsys.Create(name, vfs.WriteCategoryUnspecified)
	}
	return fsys.OpenReadWrite(name, vfs.WriteCategoryUnspecified)
}

type syncedFile struct{ vfs.File }

func (f syncedFile) WriteAt(b []byte, offset int64) (int, error) {
	n, err := f.File.WriteAt(b, offset)
	if err != nil {
		return n, err
	}
	return n, f.SyncData()
}

package disk

import (
	"bufio"
	"errors"
	"io"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// TempSuffix ends the name of a file that Replace has not finished.
const TempSuffix = ".tmp"

// Replace writes a whole file atomically and durably.
func Replace(fsys FS, name string, write func(io.Writer) error) error {
	f, err := fsys.Create(name+TempSuffix, vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	buffered := bufio.NewWriter(f)
	if err := errors.Join(write(buffered), buffered.Flush(), f.Sync(), f.Close()); err != nil {
		return err
	}
	if err := fsys.Rename(name+TempSuffix, name); err != nil {
		return err
	}
	return SyncDir(fsys, fsys.PathDir(name))
}

// ReadFile returns a whole file.
func ReadFile(fsys FS, name string) ([]byte, error) {
	f, err := fsys.Open(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(f)
}

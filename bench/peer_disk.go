package main

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

func overwriteAndSync(t *trial) {
	driveOverwrites(t, overwriter(t, 0, func(f *os.File) error { return unix.Fdatasync(int(f.Fd())) }))
}

func overwriteDirect(t *trial) { driveOverwrites(t, directOverwriter(t)) }

func directOverwriter(t *trial) func() error {
	return overwriter(t, unix.O_DIRECT|unix.O_DSYNC, func(*os.File) error { return nil })
}

func driveOverwrites(t *trial, overwrite func() error) {
	t.drive(load{callers: 1, caller: func(int) func() error { return overwrite }})
}

// overwriter returns a way to write block after block of a file that was written in full
// before, so that a sync changes no metadata. No durable write on this disk costs less.
func overwriter(t *trial, flags int, sync func(*os.File) error) func() error {
	const blocks = 4096
	f, err := os.OpenFile(filepath.Join(t.TempDir(), "blocks"), os.O_RDWR|os.O_CREATE, 0o600)
	t.must(err)
	t.Cleanup(func() { f.Close() })
	// A mapping is aligned, as O_DIRECT needs.
	block, err := unix.Mmap(-1, 0, pageBytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	t.must(err)
	// One large write would leave large folios in the page cache, and slow the small ones.
	for range blocks {
		_, err := f.Write(block)
		t.must(err)
	}
	t.must(f.Sync())

	timed, err := os.OpenFile(f.Name(), os.O_WRONLY|flags, 0)
	if errors.Is(err, unix.EINVAL) {
		t.Skipf("this filesystem has no O_DIRECT")
	}
	t.must(err)
	data, offset := newSource(0), int64(0)
	t.Cleanup(func() {
		stored := make([]byte, pageBytes)
		_, err := f.ReadAt(stored, offset)
		t.must(errors.Join(err, timed.Close()))
		if !bytes.Equal(stored, block) {
			t.Fatalf("the last block is not in the file")
		}
	})
	return func() error {
		offset = (offset + pageBytes) % (blocks * pageBytes)
		_, err := timed.WriteAt(data.noise(block), offset)
		return errors.Join(err, sync(timed))
	}
}

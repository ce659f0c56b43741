package store

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/graftbox/graftbox/internal/disk"
	"github.com/graftbox/graftbox/internal/record"
)

func (s *Store) pebbleOptions(create bool) *pebble.Options {
	opts := &pebble.Options{
		FS:               pebbleFS{s.opts.FS, s},
		Cache:            s.cache.blocks,
		DisableWAL:       true,
		ReadOnly:         s.opts.ReadOnly,
		ErrorIfNotExists: !create,
		// Named, so that a newer Pebble never upgrades a store by itself.
		FormatMajorVersion: pebble.FormatValueSeparation,
		// Each batch is flushed at once, and a large one bypasses the memtable.
		MemTableSize:          64 << 10,
		L0CompactionThreshold: 6,
		L0StopWritesThreshold: 24,
		MaxManifestFileSize:   1 << 20,
		Logger:                pebbleLogger{s},
		EventListener: &pebble.EventListener{
			BackgroundError: s.backgroundError,
			// Without a listener Pebble calls Fatalf. The read that met the damage reports it.
			DataCorruption: func(pebble.DataCorruptionInfo) {},
		},
	}
	opts.Experimental.FileCacheShards = 1
	// The default scheduler wakes ten times a second, in every idle volume, to see
	// whether more compactions may run at once. Here that is always one.
	opts.Experimental.CompactionScheduler = pebble.NewConcurrencyLimitSchedulerWithNoPeriodicGrantingForTest()
	opts.Levels[0].FilterPolicy = bloom.FilterPolicy(10)
	opts.ApplyCompressionSettings(func() pebble.DBCompressionSettings { return pebble.DBCompressionFastest })
	return opts
}

// pebbleFS is the filesystem as Pebble sees it.
type pebbleFS struct {
	vfs.FS
	s *Store
}

// Lock takes no lock. The volume locks the whole directory, and an opening that
// only reads must create nothing.
func (pebbleFS) Lock(string) (io.Closer, error) { return io.NopCloser(nil), nil }

// Create syncs the directory before a marker file. Pebble points a marker at a
// new manifest without that, so power loss could keep the marker alone.
func (fsys pebbleFS) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	if strings.HasPrefix(fsys.PathBase(name), "marker.manifest.") {
		if err := disk.SyncDir(fsys.FS, fsys.PathDir(name)); err != nil {
			return nil, err
		}
	}
	return fsys.FS.Create(name, category)
}

func (fsys pebbleFS) OpenDir(name string) (vfs.File, error) {
	dir, err := fsys.FS.OpenDir(name)
	if err != nil {
		return nil, err
	}
	return pebbleDir{dir, fsys.s}, nil
}

type pebbleDir struct {
	vfs.File
	s *Store
}

// Sync never returns an error, because Pebble would panic with it, on a goroutine of its own.
func (d pebbleDir) Sync() error {
	if err := d.File.Sync(); err != nil {
		d.s.park(err)
	}
	return nil
}

type pebbleLogger struct{ s *Store }

func (pebbleLogger) Infof(string, ...any) {}

func (l pebbleLogger) Errorf(format string, args ...any) {
	l.s.opts.Logger.Warn("pebble reported an error", "detail", fmt.Sprintf(format, args...))
}

func (l pebbleLogger) Fatalf(format string, args ...any) {
	err := fmt.Errorf("pebble: "+format, args...)
	for _, arg := range args {
		if cause, ok := arg.(error); ok {
			err = fmt.Errorf("%w (%w)", err, cause)
		}
	}
	l.s.park(err)
}

// park fails the store and never returns, or Pebble would carry on as if all were well.
func (s *Store) park(err error) {
	s.fail(err)
	s.abandon(err)
	select {}
}

// backgroundError closes the store, since Pebble would retry without a pause.
func (s *Store) backgroundError(err error) {
	if errors.Is(err, pebble.ErrCancelledCompaction) || s.closed.Load() {
		return
	}
	s.fail(describe(err))
	go s.Close()
}

// guard runs a Pebble call that may end in Fatalf or a panic, or wait for a goroutine that did.
func (s *Store) guard(call func() error) error {
	done := make(chan error, 1)
	go func() {
		defer func() {
			if cause := recover(); cause != nil {
				s.park(fmt.Errorf("pebble: %v", cause))
			}
		}()
		done <- call()
	}()
	select {
	case err := <-done:
		return describe(err)
	case <-s.abandoned.Done():
		return s.err()
	}
}

// describe makes Pebble's reports of damage match ErrCorrupt.
func describe(err error) error {
	if err != nil && pebble.IsCorruptionError(err) && !errors.Is(err, record.ErrCorrupt) {
		return record.Corruptf("%w", err)
	}
	return err
}

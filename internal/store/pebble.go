package store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"strings"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/graftbox/graftbox/internal/disk"
	"github.com/graftbox/graftbox/internal/record"
)

// openPebble must run under guard.
func (s *Store) openPebble(dir string, create bool) (err error) {
	// The default scheduler wakes ten times a second, in every idle volume, to see
	// whether more compactions may run at once. Here that is always one.
	scheduler := &heldScheduler{CompactionScheduler: pebble.NewConcurrencyLimitSchedulerWithNoPeriodicGrantingForTest()}
	opts := s.pebbleOptions(create)
	opts.Experimental.CompactionScheduler = scheduler
	if s.db, err = pebble.Open(dir, opts); err == nil {
		scheduler.release()
	}
	return err
}

// heldScheduler starts no compaction until Pebble has opened. An opening that
// fails does not wait for one, which then panics on the caches that were freed.
type heldScheduler struct {
	pebble.CompactionScheduler
	released atomic.Bool
}

func (h *heldScheduler) TrySchedule() (bool, pebble.CompactionGrantHandle) {
	if !h.released.Load() {
		return false, nil
	}
	return h.CompactionScheduler.TrySchedule()
}

func (h *heldScheduler) release() {
	h.released.Store(true)
	if granted, grant := h.TrySchedule(); granted {
		grant.Done() // which passes it to a compaction that waits
	}
}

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
		MaxManifestFileSize:   1 << 20,
		// Pebble must never stall a write: no error ends that. Batches come one at a
		// time, and awaitCompactions holds them back.
		MemTableStopWritesThreshold: math.MaxInt32 - 1,
		L0StopWritesThreshold:       math.MaxInt32,
		Logger:                      pebbleLogger{s},
		EventListener: &pebble.EventListener{
			BackgroundError: s.backgroundError,
			// Without a listener Pebble calls Fatalf. The read that met the damage reports it.
			DataCorruption: func(pebble.DataCorruptionInfo) {},
		},
	}
	opts.Experimental.FileCacheShards = 1
	opts.Levels[0].FilterPolicy = bloom.FilterPolicy(10)
	opts.ApplyCompressionSettings(func() pebble.DBCompressionSettings { return pebble.DBCompressionFastest })
	return opts
}

// maxSublevels bounds how many flushed batches a read may have to look through.
const maxSublevels = 24

// awaitCompactions waits while compactions are far behind, unless the store fails.
func (s *Store) awaitCompactions() error {
	for s.db.Metrics().Levels[0].Sublevels >= maxSublevels {
		select {
		case <-time.After(5 * time.Millisecond):
		case <-s.failed.Done():
			return context.Cause(s.failed)
		}
	}
	return nil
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
	fsys.s.haltIfAbandoned()
	base := fsys.PathBase(name)
	if strings.HasPrefix(base, "marker.manifest.") {
		fsys.s.must(disk.SyncDir(fsys.FS, fsys.PathDir(name)))
	} else if !strings.HasPrefix(base, "MANIFEST-") {
		return fsys.FS.Create(name, category)
	}
	f, err := fsys.FS.Create(name, category)
	fsys.s.must(err)
	return vitalFile{f, fsys.s}, nil
}

func (fsys pebbleFS) Remove(name string) error {
	fsys.s.haltIfAbandoned()
	return fsys.FS.Remove(name)
}

func (fsys pebbleFS) Rename(from, to string) error {
	fsys.s.haltIfAbandoned()
	return fsys.FS.Rename(from, to)
}

func (fsys pebbleFS) OpenDir(name string) (vfs.File, error) {
	dir, err := fsys.FS.OpenDir(name)
	if err != nil {
		return nil, err
	}
	return vitalFile{dir, fsys.s}, nil
}

// vitalFile is a directory, a manifest or its marker. It parks a goroutine that meets an
// error. Told of it, Pebble would panic on a goroutine of its own, or call Fatalf
// while holding a lock that reads need.
type vitalFile struct {
	vfs.File
	s *Store
}

func (f vitalFile) Write(b []byte) (int, error) {
	n, err := f.File.Write(b)
	f.s.must(err)
	return n, nil
}

func (f vitalFile) Sync() error {
	f.s.must(f.File.Sync())
	return nil
}

func (f vitalFile) Close() error {
	f.s.must(f.File.Close())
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

func (s *Store) must(err error) {
	if err != nil {
		s.park(err)
	}
}

// haltIfAbandoned comes before a change to the directory. Close does not wait for
// what still runs in an abandoned store, so the files may be another opening's by now.
func (s *Store) haltIfAbandoned() {
	if s.abandoned.Err() != nil {
		select {}
	}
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

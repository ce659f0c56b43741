package store

import (
	"errors"
	"fmt"
	"io"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/graftbox/graftbox/internal/record"
)

func (s *Store) pebbleOptions(create bool) *pebble.Options {
	opts := &pebble.Options{
		FS:               unlockedFS{s.opts.FS},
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
	opts.Levels[0].FilterPolicy = bloom.FilterPolicy(10)
	opts.ApplyCompressionSettings(func() pebble.DBCompressionSettings { return pebble.DBCompressionFastest })
	return opts
}

// unlockedFS turns off Pebble's lock file. The volume locks the whole directory,
// and an opening that only reads must create nothing.
type unlockedFS struct{ vfs.FS }

func (unlockedFS) Lock(string) (io.Closer, error) { return io.NopCloser(nil), nil }

type pebbleLogger struct{ s *Store }

func (pebbleLogger) Infof(string, ...any) {}

func (l pebbleLogger) Errorf(format string, args ...any) {
	l.s.opts.Logger.Warn("pebble reported an error", "detail", fmt.Sprintf(format, args...))
}

// Fatalf must not return, or Pebble would carry on as if all were well.
func (l pebbleLogger) Fatalf(format string, args ...any) {
	err := fmt.Errorf("pebble: "+format, args...)
	l.s.fail(err)
	l.s.abandon(err)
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

// guard runs a Pebble call that may end in Fatalf, or wait for a goroutine that did.
func (s *Store) guard(call func() error) error {
	done := make(chan error, 1)
	go func() { done <- call() }()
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

package store

import (
	"context"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/stretchr/testify/require"

	"github.com/graftbox/graftbox/internal/record"
)

func setAPage(b *Batch) { b.SetPage(record.Page{Idx: 1}) }

func storeWithAPage(t *testing.T, fs vfs.FS) *Store {
	cache := NewCache(1 << 20)
	defer cache.Close()
	s, err := Create(Options{FS: fs, Dir: "/volume", Cache: cache, FileBytes: 1 << 20, Logger: slog.New(slog.DiscardHandler), OnFailure: func(error) {}})
	require.NoError(t, err)
	_, err = s.Write(setAPage)
	require.NoError(t, err)
	return s
}

func TestAReadThatSpansAFailureOfTheManifestReturns(t *testing.T) {
	for _, kind := range []errorfs.OpKind{errorfs.OpFileWrite, errorfs.OpFileSync} {
		var failing atomic.Bool
		s := storeWithAPage(t, errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
			if failing.Load() && op.Kind == kind && strings.Contains(op.Path, "MANIFEST") {
				return syscall.ENOSPC
			}
			return nil
		})))
		read := make(chan error)
		go func() {
			read <- s.Newest().walk(pageKey(1), pageKey(2), func(_, _ []byte) (bool, error) {
				failing.Store(true)
				_, err := s.Write(setAPage)
				return false, err
			})
		}()
		select {
		case err := <-read:
			require.ErrorIs(t, err, syscall.ENOSPC)
		case <-time.After(20 * time.Second):
			t.Fatal("the read is stuck behind a parked goroutine")
		}
		require.ErrorIs(t, s.Close(), syscall.ENOSPC)
	}
}

// Close does not wait for an abandoned Pebble, so the directory may have a new owner while it still runs.
func TestAnAbandonedStoreLeavesTheDirectoryAlone(t *testing.T) {
	var holding, closed atomic.Bool
	var changes atomic.Int64
	held, resume := make(chan struct{}), make(chan struct{})
	hold := sync.OnceFunc(func() { close(held); <-resume })
	fs := errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
		if holding.Load() && op.Kind == errorfs.OpFileReadAt && strings.HasSuffix(op.Path, ".sst") {
			hold()
		}
		if closed.Load() && (op.Kind == errorfs.OpCreate || op.Kind == errorfs.OpRemove) {
			changes.Add(1)
		}
		return nil
	}))
	s := storeWithAPage(t, fs)
	_, err := s.Write(setAPage)
	require.NoError(t, err)

	// A compaction and a batch are under way when something else in Pebble meets a fatal error.
	holding.Store(true)
	go func() { _ = s.db.Compact(context.Background(), []byte("a"), []byte("zz"), false) }()
	<-held
	_, err = s.Write(func(b *Batch) {
		go pebbleLogger{s}.Fatalf("%v", syscall.EIO)
		<-resume
		b.SetPage(record.Page{Idx: 2, Data: make([]byte, 2*maxInlineBytes)})
	})
	require.ErrorIs(t, err, syscall.EIO)
	require.ErrorIs(t, s.Close(), syscall.EIO)
	closed.Store(true)
	close(resume)
	require.Never(t, func() bool { return changes.Load() > 0 }, 500*time.Millisecond, 10*time.Millisecond)
}

// Pebble tries a failed flush or compaction again for ever, and nothing ends a write that it has stalled.
func TestAWriteThatWaitsForAFailingFlushOrCompactionReturns(t *testing.T) {
	large := func(b *Batch) {
		for idx := range record.PageIdx(1000) {
			b.SetPage(record.Page{Idx: idx, Data: make([]byte, maxInlineBytes)})
		}
	}
	for name, test := range map[string]struct {
		fails errorfs.OpKind
		after int // writes
		fill  func(*Batch)
	}{
		"flush":      {errorfs.OpCreate, 0, large},
		"compaction": {errorfs.OpFileReadAt, maxSublevels - 1, setAPage},
	} {
		t.Run(name, func(t *testing.T) {
			var failing atomic.Bool
			failNow := make(chan struct{})
			s := storeWithAPage(t, errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
				if failing.Load() && op.Kind == test.fails && strings.HasSuffix(op.Path, ".sst") {
					<-failNow
					return syscall.ENOSPC
				}
				return nil
			})))
			failing.Store(true)
			for range test.after {
				_, err := s.Write(setAPage)
				require.NoError(t, err)
			}
			ended := make(chan error)
			go func() {
				_, err := s.Write(test.fill)
				ended <- err
				ended <- s.Close()
			}()
			select {
			case err := <-ended:
				t.Fatal("the write did not wait:", err)
			case <-time.After(200 * time.Millisecond):
				close(failNow)
			}
			select {
			case err := <-ended:
				require.ErrorIs(t, err, syscall.ENOSPC)
				<-ended
			case <-time.After(20 * time.Second):
				t.Fatal("the write is stalled for good")
			}
		})
	}
}

// A Pebble that fails to open frees its caches, and a compaction that it has started would then panic.
func TestAnOpeningThatFailsHasStartedNoCompaction(t *testing.T) {
	var holding, full atomic.Bool
	var tablesMade atomic.Int64
	mem, resume := vfs.NewCrashableMem(), make(chan struct{})
	s := storeWithAPage(t, errorfs.Wrap(mem, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if holding.Load() && op.Kind == errorfs.OpFileReadAt && strings.HasSuffix(op.Path, ".sst") {
			<-resume
		}
		return nil
	})))
	holding.Store(true)
	for range maxSublevels / 2 {
		_, err := s.Write(setAPage)
		require.NoError(t, err)
	}
	opts := s.opts
	opts.FS = errorfs.Wrap(mem.CrashClone(vfs.CrashCloneCfg{}), errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpCreate && strings.HasSuffix(op.Path, ".sst") {
			tablesMade.Add(1)
		}
		if full.Load() && op.Kind == errorfs.OpCreate && strings.HasSuffix(op.Path, ".dbtmp") {
			return syscall.ENOSPC
		}
		return nil
	}))
	opts.Cache = NewCache(1 << 20)
	defer opts.Cache.Close()
	close(resume)
	require.NoError(t, s.Close())

	full.Store(true)
	_, err := Open(opts)
	require.ErrorIs(t, err, syscall.ENOSPC)
	compacted := func() bool { return tablesMade.Load() > 0 }
	require.Never(t, compacted, 200*time.Millisecond, 10*time.Millisecond)

	full.Store(false)
	s, err = Open(opts)
	require.NoError(t, err)
	require.Eventually(t, compacted, 20*time.Second, time.Millisecond, "the compaction waits for no write")
	require.NoError(t, s.Close())
}

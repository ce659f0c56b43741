package store

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/cockroachdb/pebble/v2"

	"github.com/graftbox/graftbox/internal/disk"
	"github.com/graftbox/graftbox/internal/record"
)

// The store's two folders in a volume's directory.
const (
	IndexDir  = "index"
	BodiesDir = "bodies"
)

// ErrClosed reports a use of the store after Close.
var ErrClosed = errors.New("the volume is closed")

// Options says where a store lives. Every field but ReadOnly is required.
type Options struct {
	FS    disk.FS
	Dir   string
	Cache *Cache
	// FileBytes is the size at which a body file is sealed.
	FileBytes int64
	ReadOnly  bool
	Logger    *slog.Logger
	// OnFailure hears of an error that Pebble met in the background. It must not block.
	OnFailure func(error)
}

// Store is an open store.
type Store struct {
	opts   Options
	db     *pebble.DB
	cache  pageCache
	bodies bodyFiles

	// gate is held shared around every use of db, which panics once it is closed.
	gate      sync.RWMutex
	closed    atomic.Bool
	closeOnce func() error

	failed     context.Context // ends at the first failure, with it as the cause
	markFailed context.CancelCauseFunc
	abandoned  context.Context // ends once a goroutine is parked inside Pebble
	abandon    context.CancelCauseFunc

	mu       sync.Mutex
	versions []*Version // those not yet collected, oldest first
}

// Create makes an empty store.
func Create(opts Options) (*Store, error) {
	for _, dir := range []string{IndexDir, BodiesDir} {
		if err := disk.MakeDir(opts.FS, opts.FS.PathJoin(opts.Dir, dir)); err != nil {
			return nil, err
		}
	}
	return open(opts, true)
}

// Open opens a store in which at least one batch was committed.
func Open(opts Options) (*Store, error) { return open(opts, false) }

func open(opts Options, create bool) (*Store, error) {
	s := &Store{opts: opts, bodies: bodyFiles{fs: opts.FS, dir: opts.FS.PathJoin(opts.Dir, BodiesDir)}}
	s.cache.Cache, s.cache.owner = opts.Cache, opts.Cache.lastOwner.Add(1)
	s.failed, s.markFailed = context.WithCancelCause(context.Background())
	s.abandoned, s.abandon = context.WithCancelCause(context.Background())
	s.closeOnce = sync.OnceValue(func() error { return s.guard(s.close) })

	index := opts.FS.PathJoin(opts.Dir, IndexDir)
	s.gate.Lock() // against a Close from backgroundError
	err := s.guard(func() error { return s.openPebble(index, create) })
	s.gate.Unlock()
	if err != nil {
		if !create && !fromSystem(err) {
			err = record.Corruptf("%s: %w", index, err)
		}
		return nil, err
	}
	if err := s.use(func() error { return s.loadVersion(create) }); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// fromSystem tells a refusal by the operating system from files that are missing or make no sense.
func fromSystem(err error) bool {
	var errno syscall.Errno
	return errors.As(err, &errno) && !errors.Is(err, fs.ErrNotExist)
}

func (s *Store) loadVersion(create bool) error {
	m := meta{State: State{Head: record.Head{LastIntent: record.NoIntent}}, files: map[fileID]fileUse{}}
	if !create {
		raw, closer, err := s.db.Get([]byte(metaKey))
		if errors.Is(err, pebble.ErrNotFound) {
			return record.Corruptf("%s holds no checkpoint", s.opts.Dir)
		} else if err != nil {
			return err
		}
		defer closer.Close()
		if m, err = decodeMeta(raw); err != nil {
			return err
		}
	}
	if err := s.bodies.openAll(m.files); err != nil {
		return err
	}
	s.addVersion(m, 0)
	return nil
}

// use runs fn while the store is sure to stay open.
func (s *Store) use(fn func() error) error {
	if err := s.enter(); err != nil {
		return err
	}
	defer s.gate.RUnlock()
	return describe(fn())
}

// enter holds the gate shared, unless it returns an error.
func (s *Store) enter() error {
	if s.gate.TryRLock() { // only Close is in the way, and for good if it is stuck in Pebble
		if !s.closed.Load() {
			return nil
		}
		s.gate.RUnlock()
	}
	return s.err()
}

func (s *Store) fail(err error) {
	s.markFailed(err)
	s.opts.OnFailure(err)
}

func (s *Store) err() error {
	if s.failed.Err() != nil {
		return context.Cause(s.failed)
	}
	return ErrClosed
}

// Newest returns the last version that was committed. It stays readable until
// the next is committed and Collect is called; Retain keeps it longer.
func (s *Store) Newest() *Version {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.versions[len(s.versions)-1]
}

func (s *Store) addVersion(m meta, generation uint64) *Version {
	v := &Version{store: s, meta: m, generation: generation, snapshot: s.db.NewSnapshot(), files: s.bodies.handles(m.files)}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.versions = append(s.versions, v)
	return v
}

// BaseInUse reports whether the newest version, or one that is retained, still has a Base.
func (s *Store) BaseInUse() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.ContainsFunc(s.versions, func(v *Version) bool { return v.Base != nil && s.inUse(v) })
}

func (s *Store) inUse(v *Version) bool {
	return v.refs.Load() > 0 || v == s.versions[len(s.versions)-1]
}

// Collect frees the versions that nobody retains, and the body files that only
// they used. It reports whether an old version is still retained.
func (s *Store) Collect() (retained bool, err error) {
	// Pebble retries a flush, so a batch that failed may land yet, and need its body file.
	if s.failed.Err() != nil {
		return false, s.err()
	}
	err = s.guard(func() error {
		return s.use(func() error {
			var kept, freed []*Version
			s.mu.Lock()
			for _, v := range s.versions {
				if s.inUse(v) {
					kept = append(kept, v)
				} else {
					freed = append(freed, v)
				}
			}
			s.versions = kept
			s.mu.Unlock()
			err := closeSnapshots(freed)
			s.haltIfAbandoned()
			return errors.Join(err, s.bodies.removeUnused(kept))
		})
	})
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.versions) > 1, err
}

func closeSnapshots(versions []*Version) (err error) {
	for _, v := range versions {
		err = errors.Join(err, v.snapshot.Close())
	}
	return err
}

// DiskBytes returns the size of the index and the body files.
func (s *Store) DiskBytes() int64 {
	bytes := s.Newest().bodyBytes().size
	fsys := s.opts.FS
	index := fsys.PathJoin(s.opts.Dir, IndexDir)
	names, _ := fsys.List(index) // a size is only a report, and Pebble's files come and go
	for _, name := range names {
		if info, err := fsys.Stat(fsys.PathJoin(index, name)); err == nil {
			bytes += info.Size()
		}
	}
	return bytes
}

// Close waits for reads in progress and closes the store. It does not wait for
// a goroutine that is parked inside Pebble.
func (s *Store) Close() error { return s.closeOnce() }

func (s *Store) close() error {
	s.closed.Store(true)
	s.gate.Lock()
	defer s.gate.Unlock()
	if s.db == nil {
		return nil
	}
	return errors.Join(closeSnapshots(s.versions), s.db.Close(), s.bodies.closeAll())
}

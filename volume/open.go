package volume

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"golang.org/x/sync/semaphore"

	"github.com/graftbox/graftbox/branded"
	"github.com/graftbox/graftbox/commitlog"
	"github.com/graftbox/graftbox/internal/disk"
	"github.com/graftbox/graftbox/internal/record"
	"github.com/graftbox/graftbox/internal/store"
	"github.com/graftbox/graftbox/occ"
)

// groupBrand is the brand of the groups that Open mints.
const groupBrand = "VOL"

// Open opens the volume in a directory. An empty directory is restored from the
// shadow if that has a replica, and otherwise becomes a new volume. ctx bounds
// the opening only.
func Open(ctx context.Context, opts Options) (*Volume, error) {
	v, err := acquire(ctx, opts)
	if err != nil {
		return nil, err
	}
	if err := v.start(ctx); err != nil {
		v.stop(err)
		return nil, errors.Join(err, v.abandon(ctx))
	}
	return v, nil
}

// acquire locks the directory and reads its identity. It changes nothing that was there.
func acquire(ctx context.Context, opts Options) (*Volume, error) {
	cfg, err := opts.resolve()
	if err != nil {
		return nil, err
	}
	if ctx.Err() != nil {
		return nil, contextError(ctx)
	}
	v := &Volume{
		cfg: cfg, minter: branded.NewMinter(), followers: map[*CommitReader]struct{}{},
		frozenOnce: make(chan struct{}), nudge: make(chan struct{}, 1), hydration: newHydration(),
		turns: semaphore.NewWeighted(1), requeuing: semaphore.NewWeighted(1), closing: closing{done: make(chan struct{})},
	}
	if err := v.lockDir(); err != nil {
		return nil, err
	}
	if err := v.identity.load(cfg.FS, cfg.path); err != nil {
		return nil, errors.Join(err, v.dirLock.Close())
	}
	v.cfg.fitToDisk()
	if cfg.ReadOnly {
		v.refusal = v.readOnlyError()
	}
	v.alive, v.stop = context.WithCancelCause(context.Background())
	v.working, v.stopBackground = context.WithCancel(v.alive)
	return v, nil
}

// inspecting reports whether the opening must leave the directory as it is.
func (v *Volume) inspecting() bool { return v.cfg.ReadOnly && v.cfg.Shadow == nil }

func (v *Volume) lockDir() error {
	cfg := &v.cfg
	info, err := cfg.FS.Stat(cfg.path)
	switch {
	case errors.Is(err, fs.ErrNotExist) && cfg.Shadow == nil && (cfg.ReadOnly || cfg.MustExist):
		return v.noVolume()
	case errors.Is(err, fs.ErrNotExist):
		err = disk.MakeDir(cfg.FS, cfg.path)
	case err == nil && !info.IsDir():
		return fmt.Errorf("%s is a file, and a volume is a directory: choose an empty or new one", cfg.Dir)
	}
	if err == nil {
		v.dirLock, err = disk.Lock(cfg.FS, cfg.path, v.inspecting())
	}
	if errors.Is(err, disk.ErrHeld) {
		return fmt.Errorf("%w: %s is already open, in this process or another; close it there first", ErrLocked, cfg.Dir)
	}
	return err
}

func (v *Volume) noVolume() error {
	where := v.cfg.Dir
	if v.cfg.Shadow != nil {
		where += " or in its remote"
	}
	return fmt.Errorf("%w in %s: check the location, or open it for writing to create one", ErrNoVolume, where)
}

func (v *Volume) start(ctx context.Context) error {
	if err := v.checkAttachment(); err != nil {
		return err
	}
	if err := v.materialize(ctx); err != nil {
		return err
	}
	switch {
	case v.cfg.Shadow != nil:
		if err := v.startShadow(ctx); err != nil {
			return err
		}
	case !v.cfg.ReadOnly:
		if v.store.Newest().Base != nil {
			return fmt.Errorf("%s cannot be detached, because some of its pages are only in the remote: open it with the remote and call Hydrate first", v.cfg.Dir)
		}
		if _, err := v.beginOpening(record.NewNonce(), v.Opening().Claim+1); err != nil {
			return err
		}
	}
	v.serving.Store(true)
	if v.inspecting() {
		return nil
	}
	v.inBackground(v.keep)
	if v.store.Newest().Base != nil {
		v.inBackground(v.hydrate)
		if !v.cfg.OnDemand {
			v.hydration.start()
		}
	}
	return nil
}

func (v *Volume) inBackground(work func(context.Context)) {
	v.background.Go(func() error {
		work(v.working)
		return nil
	})
}

func (v *Volume) checkAttachment() error {
	if cfg := &v.cfg; v.identity.get().attached && cfg.Shadow == nil && !cfg.ReadOnly && !cfg.Detach {
		return fmt.Errorf("%s has had a remote, and commits made without it would not be replicated: give its remote, or set Detach to go on without one", cfg.Dir)
	}
	return nil
}

func (v *Volume) checkGroup(found branded.ID) error {
	if want := v.cfg.group; !want.IsZero() && want != found {
		return fmt.Errorf("the volume has group %s, not %s: check the location, or leave Group empty", found, want)
	}
	return nil
}

// materialize recovers, restores or creates the volume.
func (v *Volume) materialize(ctx context.Context) error {
	id := v.identity.get()
	if id.phase == phaseWhole {
		if err := v.checkGroup(id.group); err != nil {
			return err
		}
		return v.recover()
	}
	if v.cfg.Shadow != nil {
		if restored, err := v.cfg.Shadow.RestoreIfMissing(ctx, &Link{v}); err != nil || restored {
			return err
		}
	}
	switch {
	case id.phase == phaseCopying:
		return fmt.Errorf("%s holds a restore that did not finish: open it with the remote that it came from, or empty it and restore again", v.cfg.Dir)
	case v.cfg.MustExist || v.cfg.ReadOnly:
		return v.noVolume()
	}
	return v.create(ctx)
}

// create makes a new volume, whose first commit is empty.
func (v *Volume) create(ctx context.Context) error {
	group, err := v.newGroup()
	if err != nil {
		return err
	}
	return v.rebuild(phaseEmpty, Image{Group: group, Head: record.Head{LastIntent: record.NoIntent}}, func() error {
		first := record.Head{LSN: 1, LastIntent: record.NoIntent, Time: v.clock(), Minted: v.minter.Last()}
		return v.append(ctx, &record.Delta{First: 1, Head: first})
	})
}

func (v *Volume) newGroup() (branded.ID, error) {
	if !v.cfg.group.IsZero() {
		return v.cfg.group, nil
	}
	// One Minter for the process, so that volumes made in the same millisecond differ.
	return branded.Mint(groupBrand)
}

func (v *Volume) logOptions() commitlog.Options {
	return commitlog.Options{
		FS: v.cfg.FS, Dir: v.cfg.FS.PathJoin(v.cfg.path, logDir),
		SegmentBytes: v.cfg.CheckpointBytes / 2, ReadOnly: v.inspecting(), Logger: v.cfg.Logger,
	}
}

func (v *Volume) openStore(open func(store.Options) (*store.Store, error)) (err error) {
	cache := v.cfg.Cache
	if cache == nil {
		cache = NewCache(DefaultCacheBytes)
		defer cache.Close() // the store keeps it alive
	}
	cache.mu.RLock()
	defer cache.mu.RUnlock()
	if cache.shared == nil {
		return errors.New("the Cache is closed or was never made: take one from NewCache, and close it after the last Open")
	}
	v.store, err = open(store.Options{
		FS: v.cfg.FS, Dir: v.cfg.path, Cache: cache.shared, FileBytes: v.cfg.CheckpointBytes,
		ReadOnly: v.inspecting(), Logger: v.cfg.Logger, OnFailure: v.failDisk,
	})
	return err
}

// recover loads the last checkpoint, and replays the log from there to its head.
func (v *Volume) recover() error {
	if err := v.openStore(store.Open); err != nil {
		return err
	}
	if err := v.loadCheckpoint(); err != nil {
		return err
	}
	var err error
	v.log, err = commitlog.Open(v.logOptions(), v.head.LSN, v.replay)
	v.minter.Raise(v.head.Minted)
	v.synced.raise(v.head)
	return err
}

// loadCheckpoint sets all that is in memory to the store's newest version.
func (v *Volume) loadCheckpoint() error {
	stored := v.store.Newest()
	queues, err := stored.Queues()
	v.queues.load(queues)
	v.layers, v.cut = layers{active: new(memtable), stored: stored}, nil
	v.head, v.history = stored.Head, occ.NewHistory(stored.Head.LSN, v.cfg.HistoryWrites)
	v.history.Readable = readableMark
	v.orderedLSN.Store(uint64(v.head.LSN))
	v.orderedTime.Store(v.head.Time)
	v.minter.Raise(v.head.Minted)

	v.synced, v.unfenced = new(watermark), unfencedCommits{}
	v.synced.raise(v.head)
	v.fenced, v.acked = v.synced, v.synced
	if v.cfg.Shadow != nil && !v.cfg.ReadOnly {
		if v.fenced = new(watermark); v.cfg.Durability == Replicated {
			v.acked = v.fenced
		}
	}
	return err
}

func (v *Volume) replay(frame []byte) error {
	deltas, err := record.DecodeDeltas(slices.Clone(frame))
	if err != nil {
		return err
	}
	v.lock()
	defer v.mu.Unlock()
	for _, d := range deltas {
		if d.Head.LSN <= v.layers.stored.Head.LSN {
			continue
		}
		if d.First != v.head.LSN+1 {
			return record.Corruptf("the log goes from commit %d to %d", v.head.LSN, d.First)
		}
		v.apply(d)
	}
	v.charge(disk.BlockBytes)
	return nil
}

func (v *Volume) startShadow(ctx context.Context) error {
	if err := v.cfg.Shadow.Start(ctx, &Link{v}); err != nil {
		return err
	}
	v.closing.shadowStarted = true
	if v.identity.get().phase != phaseWhole {
		return fmt.Errorf("the restore into %s did not finish: open it again", v.cfg.Dir)
	}
	if v.store.Newest().Base != nil && v.base == nil {
		return errNoBase
	}
	// Commits that a crash caught before the fence are either acknowledged now or never shown.
	for v.acked.lsn() < v.ordered() && !v.cfg.ReadOnly {
		before := v.acked.lsn()
		if err := v.reachInTime(ctx, v.acked, v.ordered()); err != nil && (v.acked.lsn() == before || !errors.Is(err, ErrUnavailable)) {
			return err
		}
	}
	return nil
}

func (v *Volume) nextOpening(nonce record.Nonce, claim uint64) Opening {
	head := v.synced.head()
	return Opening{Nonce: nonce, Claim: claim, Start: head.LSN, StartIntent: head.LastIntent, Local: v.acked == v.synced}
}

// beginOpening records this opening in the lineage, before it commits or publishes anything.
func (v *Volume) beginOpening(nonce record.Nonce, claim uint64) (Opening, error) {
	opening := v.nextOpening(nonce, claim)
	return opening, v.identity.update(func(id *identity) {
		id.lineage, id.attached = append(slices.Clip(id.lineage), opening), v.cfg.Shadow != nil
	})
}

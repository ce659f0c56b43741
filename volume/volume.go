package volume

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"
	"golang.org/x/sys/cpu"

	"github.com/graftbox/graftbox/branded"
	"github.com/graftbox/graftbox/commitlog"
	"github.com/graftbox/graftbox/internal/pace"
	"github.com/graftbox/graftbox/internal/record"
	"github.com/graftbox/graftbox/internal/store"
	"github.com/graftbox/graftbox/occ"
)

// Volume is an open volume.
//
// Its locks are taken in this order: storeMu, mu, layersMu.
type Volume struct {
	cfg      settings
	dirLock  io.Closer
	identity identityFile
	minter   *branded.Minter
	log      *commitlog.Log
	store    *store.Store
	base     Base // the bucket's pages, after a lazy restore

	// mu orders commits, and guards everything down to layersMu. Take it with lock.
	mu       sync.Mutex
	head     record.Head // the ordered head
	refusal  error       // why no more commits are taken
	closed   bool        // nor any of a replica's
	open     *group      // takes new commits; nil until one comes
	writing  *group      // on its way to the disk
	frame    []byte      // the open group's
	streak   streak      // the last ordered commits, if they are not in the frame yet
	history  *occ.History
	queues   queueTable
	watchers []*Watcher
	turn     *turn
	unfenced unfencedCommits
	// freeBytes is the disk space that was free when the open group began, less that group.
	freeBytes int64
	// frozenOnce is closed when the active memtable is next frozen.
	frozenOnce chan struct{}

	// trimMu keeps a trim from passing a subscriber that is just starting.
	trimMu    pace.Mutex
	followers map[*CommitReader]struct{}

	// layersMu is held, with mu, to change the layers or the active memtable. Either is enough to read them.
	layersMu sync.RWMutex
	layers   layers

	orderedLSN  atomic.Uint64
	_           cpu.CacheLinePad // what follows is read by every commit, and seldom written
	orderedTime atomic.Int64
	quorum      atomic.Uint64 // the LSN with which the open group is written; changed under mu
	// fenced and acked point to synced where nothing more is waited for.
	synced, fenced, acked *watermark
	wanted                watermark // the last commit whose fence somebody waits for

	// storeMu serialises writes to the store.
	storeMu pace.Mutex
	cut     *cut // frozen, and not yet in the store

	turns     *semaphore.Weighted
	requeuing *semaphore.Weighted
	nudge     chan struct{} // wakes the keeper
	hydration hydration
	serving   atomic.Bool // Open has returned

	background     errgroup.Group
	working        context.Context // ends when background work should
	stopBackground context.CancelFunc
	alive          context.Context // ends when the volume stops, with the reason as its cause
	stop           context.CancelCauseFunc
	closing        closing
}

// Group returns the volume's identity.
func (v *Volume) Group() branded.ID { return v.identity.get().group }

// Head returns the LSN of the last acknowledged commit.
func (v *Volume) Head() LSN { return v.acked.lsn() }

// ReadOnly reports whether the volume was opened with ReadOnly.
func (v *Volume) ReadOnly() bool { return v.cfg.ReadOnly }

// Lineage returns the volume's openings for writing, oldest first.
func (v *Volume) Lineage() Lineage { return slices.Clone(v.identity.get().lineage) }

// Opening returns the last opening for writing: this one, unless it is read-only.
func (v *Volume) Opening() Opening { return v.identity.get().lastOpening() }

// Now returns the time by the clock that decides when intents are due.
func (v *Volume) Now() time.Time { return v.cfg.Now() }

// clock is the time for stamps and expiry, which never goes back.
func (v *Volume) clock() int64 { return max(v.cfg.Now().UnixNano(), v.orderedTime.Load()) }

// Mint returns an id, for use as a version, that is newer than every id that
// this volume minted before its last commit: across restarts, takeovers and clock steps.
func (v *Volume) Mint(brand string) (branded.ID, error) { return v.minter.Mint(brand, v.cfg.Now()) }

// Done is closed when the volume has stopped: it was closed or fenced, or its disk failed.
func (v *Volume) Done() <-chan struct{} { return v.alive.Done() }

// Err returns why the volume stopped, or nil while it runs.
func (v *Volume) Err() error {
	if v.alive.Err() == nil {
		return nil
	}
	return context.Cause(v.alive)
}

// fail stops the volume for good.
func (v *Volume) fail(err error) {
	if v.alive.Err() == nil {
		v.stop(err)
		v.cfg.Logger.Error("the volume has stopped", "dir", v.cfg.Dir, "error", err)
	}
}

// failDisk stops the volume after a write to its directory failed.
func (v *Volume) failDisk(err error) {
	if errors.Is(err, syscall.ENOSPC) {
		err = fmt.Errorf("%w: %w", ErrDiskFull, err)
	}
	v.fail(fmt.Errorf("the volume in %s has stopped; mend the disk and open it again: %w", v.cfg.Dir, err))
}

// replicates reports whether commits are fenced after they are synced.
func (v *Volume) replicates() bool { return v.fenced != v.synced }

// await waits for a channel, the end of ctx, or the end of the volume.
func (v *Volume) await(ctx context.Context, event <-chan struct{}) error {
	select {
	case <-event:
		return nil
	case <-ctx.Done():
		return contextError(ctx)
	case <-v.alive.Done():
		return v.Err()
	}
}

// contextError matches both ctx's error and its cause.
func contextError(ctx context.Context) error {
	err, cause := ctx.Err(), context.Cause(ctx)
	if errors.Is(cause, err) {
		return cause
	}
	return fmt.Errorf("%w: %w", cause, err)
}

// usable returns why a call should not start.
func (v *Volume) usable(ctx context.Context) error {
	if ctx.Err() != nil {
		return contextError(ctx)
	}
	return v.Err()
}

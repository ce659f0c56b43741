package volume

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/graftbox/graftbox/branded"
	"github.com/graftbox/graftbox/internal/record"
)

// Link is a [Shadow]'s hold on its volume. Applications have no use for it.
type Link struct{ v *Volume }

// LocalState is what the directory holds.
type LocalState struct {
	// Group is zero for an empty directory.
	Group   branded.ID
	Head    record.Head // the last synced commit
	Lineage Lineage
	// Oldest is the first commit that the log still holds.
	Oldest LSN
	// Checkpoint is the last commit in the checkpoint. Up to it, every commit may have been acknowledged.
	Checkpoint LSN
	// FencedAtClose is the last commit that the remote was known to hold at the last Close.
	FencedAtClose LSN
	// Base describes the pages that are still only in the bucket. It is nil if there are none.
	Base          []byte
	ReadOnly      bool
	MustExist     bool
	Durability    Durability
	CommitTimeout time.Duration
}

// Local returns what the directory holds now.
func (l *Link) Local() LocalState {
	v := l.v
	state := LocalState{ReadOnly: v.cfg.ReadOnly, MustExist: v.cfg.MustExist, Durability: v.cfg.Durability, CommitTimeout: v.cfg.CommitTimeout}
	if id := v.identity.get(); id.phase == phaseWhole {
		state.Group, state.Lineage = id.group, slices.Clone(id.lineage)
		state.Head, state.Oldest, state.Base = v.synced.head(), v.log.Extent().First, v.store.Newest().Base
		state.Checkpoint, state.FencedAtClose = v.store.Newest().Head.LSN, id.fencedAtClose
	}
	return state
}

// Note returns what SetNote last stored in this directory.
func (l *Link) Note() []byte { return slices.Clone(l.v.identity.get().note) }

// SetNote stores a few bytes durably. They outlast Replace.
func (l *Link) SetNote(note []byte) error {
	return l.v.identity.update(func(id *identity) { id.note = slices.Clone(note) })
}

// Replace empties the directory and loads an image. It may be called only while
// the volume is being opened, and before any goroutine of the shadow uses the Link.
func (l *Link) Replace(ctx context.Context, image Image) error {
	v := l.v
	if v.serving.Load() {
		return errors.New("an open volume cannot be replaced")
	}
	if err := v.checkGroup(image.Group); err != nil {
		return err
	}
	return v.rebuild(phaseCopying, image, func() error { return v.loadPieces(ctx, image) })
}

// SetBase gives a directory that is partly hydrated its Base again, during Start.
func (l *Link) SetBase(base Base) { l.v.base = base }

// BaseInUse reports whether the volume, or one of its snapshots, may still read the Base.
func (l *Link) BaseInUse() bool {
	// The store's newest version is not what snapshots take until a moment later.
	layers, _ := l.v.pin(&l.v.orderedLSN)
	defer layers.stored.Release()
	return l.v.store.BaseInUse()
}

// NextOpening returns what Begin would record.
func (l *Link) NextOpening(nonce record.Nonce, claim uint64) Opening {
	return l.v.nextOpening(nonce, claim)
}

// Begin adds this opening to the lineage, durably. A writer's shadow calls it once, during Start.
func (l *Link) Begin(opening Opening) (Opening, error) {
	return l.v.beginOpening(opening.Nonce, opening.Claim)
}

// SetLineage takes over the remote's lineage, durably. Call it before applying a new opening's commits.
func (l *Link) SetLineage(lineage Lineage) error {
	return l.v.identity.update(func(id *identity) { id.lineage, id.attached = slices.Clone(lineage), true })
}

// Apply commits a rollup from the remote, which must follow the head directly.
// The volume keeps the delta's bytes. It is for a replica, or a writer during Start.
func (l *Link) Apply(ctx context.Context, d *record.Delta) error {
	if err := l.v.append(ctx, d); err != nil {
		return err
	}
	l.Fenced(d.Head)
	return nil
}

// append orders and syncs a delta that has its numbers already.
func (v *Volume) append(ctx context.Context, d *record.Delta) error {
	if err := v.awaitCheckpoint(ctx); err != nil {
		return err
	}
	v.lock()
	if head := v.head.LSN; v.closed || d.First != head+1 {
		defer v.mu.Unlock()
		if v.closed {
			return ErrClosed
		}
		return fmt.Errorf("commits %d to %d do not follow the head %d", d.First, d.Head.LSN, head)
	}
	g := v.join(d)
	v.apply(d)
	v.minter.Raise(d.Head.Minted)
	v.mu.Unlock()
	return v.finish(context.Background(), g, d.Head.LSN)
}

// awaitCheckpoint takes a checkpoint if one is due, which bounds the memory of what does not pass through admit.
func (v *Volume) awaitCheckpoint(ctx context.Context) error {
	if err := v.usable(ctx); err != nil || v.unsavedBytes() < v.cfg.CheckpointBytes {
		return err
	}
	if err := v.checkpoint(ctx); err != nil {
		return err
	}
	_, err := v.tidy(true)
	return err
}

// Commits returns a reader of the synced commits from the given one on. The log
// keeps every commit that is not fenced.
func (l *Link) Commits(from LSN) *CommitReader { return l.v.newCommitReader(from) }

// Synced returns the last synced commit, and a channel that is closed when there is another.
func (l *Link) Synced() (record.Head, <-chan struct{}) { return l.v.synced.watch() }

// Ordered returns the last commit that has its LSN. It may not be synced yet.
func (l *Link) Ordered() LSN { return l.v.ordered() }

// Wanted returns the last commit whose fence a caller or an intent waits for,
// and a channel that is closed when there is a later one. It may not be synced yet.
func (l *Link) Wanted() (LSN, <-chan struct{}) {
	head, moved := l.v.wanted.watch()
	return head.LSN, moved
}

// Fenced reports that the remote holds this volume's commits up to head.
func (l *Link) Fenced(head record.Head) {
	v := l.v
	v.lock()
	defer v.mu.Unlock()
	if !v.replicates() || head.LSN <= v.fenced.lsn() {
		return
	}
	if v.fenced.lsn() == 0 && head.LSN < v.head.LSN && len(v.unfenced.batches) == 0 { // what an earlier opening left
		v.unfenced.add(v.head.LSN, v.log.BytesAfter(head.LSN))
	}
	v.unfenced.fence(head.LSN)
	v.fenced.raise(head)
	v.announce(head.LSN)
}

// Fail stops the volume for good.
func (l *Link) Fail(err error) { l.v.fail(err) }

// Done is closed when the volume has stopped, after which Err says why.
func (l *Link) Done() <-chan struct{} { return l.v.Done() }

// Err returns why the volume stopped, or nil.
func (l *Link) Err() error { return l.v.Err() }

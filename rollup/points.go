package rollup

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/graftbox/graftbox/internal/record"
	"github.com/graftbox/graftbox/remote"
	"github.com/graftbox/graftbox/volume"
)

// ErrNoVolume means that the store works and holds no volume.
var ErrNoVolume = volume.ErrNoVolume

// Point is a state that a remote can be restored to: the end of a rollup.
// Commits that went up in one rollup are restored together or not at all.
type Point struct {
	LSN  volume.LSN `json:"lsn"`
	Time time.Time  `json:"time"` // of the commit at LSN
}

func pointOf(head record.Head) Point { return Point{head.LSN, time.Unix(0, head.Time).UTC()} }

// loadVolume is load for callers that need a volume to be there.
func (b *bucket) loadVolume(ctx context.Context) (*state, error) {
	st, err := b.load(ctx)
	if err == nil && !st.hasVolume() {
		return nil, fmt.Errorf("%s: %w; check the URL", b.client, ErrNoVolume)
	}
	return st, err
}

// Points yields a remote's restore points, newest first. Each costs one request.
func Points(ctx context.Context, store remote.Store) iter.Seq2[Point, error] {
	return func(yield func(Point, error) bool) {
		if err := newBucket(store).points(ctx, func(p Point) bool { return yield(p, nil) }); err != nil {
			yield(Point{}, err)
		}
	}
}

func (b *bucket) points(ctx context.Context, yield func(Point) bool) error {
	st, err := b.loadVolume(ctx)
	if err != nil {
		return err
	}
	boundary, err := b.boundary(ctx)
	if err != nil || !yield(pointOf(st.head)) {
		return err
	}
	last, number := st.head.LSN, st.slot
	for s, err := range b.slots(ctx, st.slot, uint64(st.slot-min(max(boundary, 1)-1, st.slot)), -1) {
		if err != nil {
			if err = b.confirm(ctx, number, err); errors.Is(err, errOvertaken) {
				return nil // the rest has just expired
			}
			return err
		}
		if number--; s.base != 0 && s.head.LSN < last {
			if last = s.head.LSN; !yield(pointOf(s.head)) {
				return nil
			}
		}
	}
	return nil
}

// Target selects the newest restore point that is after neither its LSN nor its
// Time. A zero field sets no limit.
type Target struct {
	LSN  volume.LSN
	Time time.Time
}

func (t Target) allows(head record.Head) bool {
	return (t.LSN == 0 || head.LSN <= t.LSN) && (t.Time.IsZero() || !time.Unix(0, head.Time).After(t.Time))
}

// Fork copies a restore point into a new directory, and returns the point. The
// copy is a volume of its own: it has a new group and no remote, and its queues
// are paused. The remote is only read. A target before the oldest point is volume.ErrExpired.
func Fork(ctx context.Context, store remote.Store, into volume.Options, target Target) (Point, error) {
	b := newBucket(store)
	st, err := untilNotOvertaken(func() (*state, error) { return b.loadTarget(ctx, target) })
	if err != nil {
		return Point{}, err
	}
	image := b.image(ctx, st, flattening.emitAll)
	if err := volume.Create(ctx, into, image); err != nil {
		return Point{}, err
	}
	return pointOf(st.head), nil
}

func (b *bucket) loadTarget(ctx context.Context, target Target) (*state, error) {
	st, err := b.loadVolume(ctx)
	if err != nil {
		return nil, err
	}
	if target.LSN > st.head.LSN {
		return nil, fmt.Errorf("%s ends at LSN %d, before LSN %d", b.client, st.head.LSN, target.LSN)
	}
	number, err := b.search(ctx, st, target.allows)
	switch {
	case err != nil:
		return nil, err
	case number == 0:
		return nil, fmt.Errorf("%w: %s has no restore point that early; list its restore points and pick one", volume.ErrExpired, b.client)
	case number == st.slot:
		return st, nil
	}
	return b.loadAt(ctx, number)
}

// image describes st to a volume, with the pieces that emit produces.
func (b *bucket) image(ctx context.Context, st *state, emit func(flattening, context.Context, emitFunc) error) volume.Image {
	flat := flattening{bucket: b, layers: st.layers, now: st.head.Time, readAhead: restoreReadAhead}
	return volume.Image{Group: st.group, Head: st.head, Lineage: st.lineage, Pieces: pieces(func(to emitFunc) error {
		return b.explain(ctx, st.base, emit(flat, ctx, to))
	})}
}

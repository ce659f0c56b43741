package rollup

import (
	"context"
	"slices"

	"github.com/graftbox/graftbox/internal/record"
	"github.com/graftbox/graftbox/remote"
)

// Progress says how far a verification has come.
type Progress struct {
	Slots      int64 `json:"slots"` // checked so far
	TotalSlots int64 `json:"total_slots"`
	Bytes      int64 `json:"bytes"` // downloaded so far
	// Oldest and Newest are the first and the last restore point that were checked.
	Oldest Point `json:"oldest"`
	Newest Point `json:"newest"`
}

// Verify reads everything that any restore point of a remote needs, and checks
// it: every checksum, the order of the log, that each checkpoint agrees with the
// slots before it, and that every claim is in place. Damage is volume.ErrCorrupt,
// and the error names the object. progress may be nil. The remote is only read,
// and its writer may go on meanwhile.
func Verify(ctx context.Context, store remote.Store, progress func(Progress)) (Progress, error) {
	if progress == nil {
		progress = func(Progress) {}
	}
	return untilNotOvertaken(func() (Progress, error) {
		v := &verifier{bucket: newBucket(store), report: progress}
		err := v.run(ctx)
		return v.progress, err
	})
}

type verifier struct {
	bucket   *bucket
	report   func(Progress)
	progress Progress
	// checked are the extents of the state so far. A checkpoint names most of them again.
	checked map[extent]bool
}

func (v *verifier) run(ctx context.Context) error {
	b := v.bucket
	newest, err := b.loadVolume(ctx)
	if err != nil {
		return err
	}
	boundary, err := b.boundary(ctx)
	if err != nil {
		return err
	}
	if boundary > newest.base {
		return errOvertaken
	}
	first := max(boundary, 1)
	v.progress.TotalSlots, v.checked = int64(newest.slot-first+1), map[extent]bool{}
	st := &state{}
	for s, err := range b.slotsBetween(ctx, first, newest.slot) {
		if err == nil {
			if s.number == boundary {
				st = stateBefore(s)
			}
			st, err = v.checkSlot(ctx, st, s)
		}
		if err != nil {
			return b.confirm(ctx, first, err)
		}
	}
	return v.checkClaims(ctx, st.claims)
}

func (v *verifier) checkSlot(ctx context.Context, st *state, s *slot) (*state, error) {
	next, err := st.next(s)
	if err != nil {
		return nil, v.bucket.about(s.number.key(), err)
	}
	if s.checkpoint != nil && st.hasVolume() && !agrees(s, st) {
		return nil, v.bucket.about(s.number.key(), record.Corruptf("its checkpoint does not agree with the slots before it"))
	}
	for _, l := range s.layers() {
		if err := v.checkLayer(ctx, l); err != nil {
			return nil, err
		}
	}
	if s.checkpoint != nil {
		clear(v.checked)
	}
	for _, l := range s.layers() {
		for e := range l.extents() {
			v.checked[*e] = true
		}
	}
	if v.progress.Slots++; next.hasVolume() {
		if v.progress.Newest = pointOf(next.head); v.progress.Oldest.LSN == 0 {
			v.progress.Oldest = v.progress.Newest
		}
	}
	v.update()
	return next, nil
}

func agrees(s *slot, before *state) bool {
	c := s.checkpoint
	isImage := s.rollup == nil && len(c.layers) == 1 && s.head.LSN > before.head.LSN
	return c.group == before.group && slices.Equal(c.claims, before.claims) && (s.priorLSN() == before.head.LSN || isImage)
}

func (v *verifier) update() {
	v.progress.Bytes = v.bucket.client.Usage().BytesRead
	v.report(v.progress)
}

// checkLayer decodes the parts of a layer that are new.
func (v *verifier) checkLayer(ctx context.Context, l *layer) error {
	fresh := *l
	fresh.tables = slices.DeleteFunc(slices.Clone(l.tables), func(t table) bool { return v.checked[t.index] })
	for _, blocks := range [...]*[]extent{&fresh.marks, &fresh.runs, &fresh.tallies} {
		*blocks = slices.DeleteFunc(slices.Clone(*blocks), func(e extent) bool { return v.checked[e] })
	}
	return flattening{bucket: v.bucket, layers: []*layer{&fresh}, readAhead: restoreReadAhead}.emitAll(ctx, func(piece *record.Delta) error {
		v.update()
		for _, queue := range piece.Queues {
			for _, run := range queue.Runs {
				intents := record.NewRunReader(run.Data)
				for intents.Next() {
				}
				if err := intents.Err(); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

func (v *verifier) checkClaims(ctx context.Context, claims []slotNumber) error {
	b := v.bucket
	for s, err := range prefetch(ctx, parallelReads, 1, planEach(claims, func(number slotNumber) fetch[*slot] {
		return fetch[*slot]{run: func(ctx context.Context) (*slot, error) { return b.readSlot(ctx, number) }}
	})).all() {
		if err == nil && s.kind != kindClaim {
			err = b.about(s.number.key(), record.Corruptf("it should hold a claim"))
		}
		if err != nil {
			return b.confirm(ctx, ^slotNumber(0), err) // no boundary excuses a missing claim
		}
	}
	return nil
}

package rollup

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/graftbox/graftbox/internal/record"
	"github.com/graftbox/graftbox/remote"
	"github.com/graftbox/graftbox/volume"
)

const (
	minPollInterval = 50 * time.Millisecond
	// Small rollups are applied together, up to this weight.
	applyBytes = 8 << 20
	// Past this, a slot is no rollup that a writer would have made.
	maxRollupWeight = 256 << 20
	// A directory this many slots behind catches up slot by slot. One further
	// behind does so only if that is less work than fetching the volume anew.
	cheapCatchUpSlots = 1024
)

// replayer applies the remote's rollups to a directory that has fallen behind.
type replayer struct {
	bucket *bucket
	link   *volume.Link
	slot   slotNumber // the last one applied
	lsn    record.LSN
	// The directory has the lineage up to the state that the replayer was made for.
	known *state
}

// newReplayer finds a directory's place in the log. It returns errOvertaken if
// no remaining slot ends at the directory's head.
func (b *bucket) newReplayer(ctx context.Context, link *volume.Link, st *state) (*replayer, error) {
	lsn := link.Local().Head.LSN
	number, err := b.search(ctx, st, func(head record.Head) bool { return head.LSN <= lsn })
	if err == nil && number == 0 {
		err = errOvertaken
	}
	return &replayer{bucket: b, link: link, slot: number, lsn: lsn, known: st}, err
}

// catchUp applies the slots up to the state that the replayer was made for.
func (r *replayer) catchUp(ctx context.Context) error {
	if !includes(r.link.Local().Lineage, r.known.lineage) {
		if err := r.link.SetLineage(r.known.lineage); err != nil {
			return err
		}
	}
	for r.slot < r.known.slot {
		count := min(r.known.slot-r.slot, 2*tailSlots)
		if got, err := r.advance(ctx, count); err != nil {
			return err
		} else if got < count {
			return record.Corruptf("%s: slot %d is missing", r.bucket.client, r.slot+1)
		}
	}
	return nil
}

// advance applies up to limit further slots, and returns how many there were.
func (r *replayer) advance(ctx context.Context, limit slotNumber) (slotNumber, error) {
	first := r.slot + 1
	var slots []*slot
	var failure error
	for s, err := range r.bucket.slotsBetween(ctx, first, r.slot+limit) {
		if err == nil {
			slots = append(slots, s)
		} else if !errors.Is(err, remote.ErrNotFound) {
			failure = err
		}
	}
	// Also when there was nothing: a missing slot may be one that was cleaned up.
	if err := r.bucket.confirm(ctx, first, failure); err != nil {
		return 0, err
	}
	for rest := slots; len(rest) > 0; {
		applied, err := r.applySome(ctx, rest)
		if err != nil {
			return 0, err
		}
		rest = rest[applied:]
	}
	return slotNumber(len(slots)), nil
}

// applySome applies the first of the slots in one step, and returns how many.
func (r *replayer) applySome(ctx context.Context, slots []*slot) (count int, err error) {
	var layers []*layer
	var weight int64
	head := record.Head{LSN: r.lsn}
	for _, s := range slots {
		if s.rollup != nil {
			if weight += s.rollup.weight(); len(layers) > 0 && weight > applyBytes {
				break
			}
		}
		if err := r.admit(s, head.LSN); err != nil {
			return 0, err
		}
		if count++; s.rollup != nil {
			layers, head = append(layers, s.rollup), s.head
		}
	}
	if len(layers) > 0 {
		delta, err := flattening{bucket: r.bucket, layers: layers, readAhead: mergeReadAhead}.delta(ctx, head)
		if err != nil {
			return 0, r.bucket.explain(ctx, slots[0].number, err)
		}
		if err := r.link.Apply(ctx, delta); err != nil {
			return 0, err
		}
	}
	r.slot, r.lsn = slots[count-1].number, head.LSN
	return count, nil
}

// admit checks that s continues from lsn, and takes a new lineage from it.
func (r *replayer) admit(s *slot, lsn record.LSN) error {
	switch {
	case s.kind == kindClaim:
		return nil
	case s.priorLSN() != lsn, s.checkpoint != nil && s.checkpoint.group != r.known.group:
		// The directory stands inside a rollup, or the volume was uploaded anew.
		return errOvertaken
	case s.checkpoint == nil && s.rollup != nil && r.known.lineage.Index(s.nonce) < 0,
		s.checkpoint != nil && record.CommonLSN(r.known.lineage, lsn, s.checkpoint.lineage, lsn) < lsn:
		// The bucket was rewound, and another history has come to the same slot and LSN.
		return errOvertaken
	case s.rollup != nil && s.rollup.weight() > maxRollupWeight:
		return r.bucket.about(s.number.key(), record.Corruptf("its rollup is larger than any writer makes"))
	case s.checkpoint == nil || s.number <= r.known.slot || includes(r.known.lineage, s.checkpoint.lineage):
		return nil
	}
	known := &state{slot: s.number, checkpoint: checkpoint{group: s.checkpoint.group, lineage: s.checkpoint.lineage}}
	err := r.link.SetLineage(known.lineage)
	if err == nil {
		r.known = known
	}
	return err
}

// errAhead keeps a replica from following. The directory stays readable.
var errAhead = errors.New("the directory has commits that the remote lacks, so it cannot follow the remote; open it for writing to upload them or to set them aside")

// follower keeps a read-only directory up to date.
type follower struct {
	shadow   *Shadow
	replayer *replayer // nil until it has found its place
	window   slotNumber
	stop     context.CancelFunc
	done     chan struct{}
}

func (s *Shadow) follow(r *replayer) *follower {
	f := &follower{shadow: s, replayer: r, window: 1, done: make(chan struct{})}
	var ctx context.Context
	ctx, f.stop = context.WithCancel(context.Background())
	go f.run(ctx)
	return f
}

func (f *follower) run(ctx context.Context) {
	defer close(f.done)
	lastNews := time.Now()
	for {
		// The pause follows the length of the silence, so it doubles with each empty poll.
		pause := min(max(time.Since(lastNews), minPollInterval), f.shadow.options.maxPollInterval())
		if f.window > 2 {
			pause = 0
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return
		}
		news, err := f.poll(ctx)
		if ctx.Err() != nil {
			return
		}
		f.shadow.health.report(following, err)
		switch {
		case errors.Is(err, errAhead):
			return
		case errors.Is(err, volume.ErrExpired), errors.Is(err, record.ErrCorrupt):
			f.shadow.link.Fail(err)
			return
		case news:
			lastNews = time.Now()
		case time.Since(lastNews) > idleAfter:
			f.shadow.bucket.starts.purge()
		}
	}
}

func (f *follower) poll(ctx context.Context) (news bool, err error) {
	window := f.window
	f.window = 1
	if f.replayer == nil {
		return f.join(ctx)
	}
	first := f.replayer.slot + 1
	got, err := f.replayer.advance(ctx, window)
	if errors.Is(err, errOvertaken) {
		// If it missed only claims and checkpoints, it can go on.
		f.replayer = nil
		return f.join(ctx)
	}
	if err != nil {
		return false, err
	}
	for number := range got {
		f.shadow.bucket.starts.remove(objectID{slot: first + number})
	}
	if got == window {
		f.window = min(2*window, parallelReads)
	}
	return got > 0, nil
}

func (f *follower) join(ctx context.Context) (news bool, err error) {
	b, link := f.shadow.bucket, f.shadow.link
	st, err := b.load(ctx)
	if err != nil {
		return false, err
	}
	if err := canFollow(link.Local(), st); err != nil {
		return false, err
	}
	r, err := b.newReplayer(ctx, link, st)
	if err == nil {
		err = r.catchUp(ctx)
	}
	if err != nil {
		return false, err
	}
	f.replayer = r
	return true, nil
}

// canFollow reports whether the remote holds all that the directory does.
func canFollow(local volume.LocalState, st *state) error {
	if !st.hasVolume() {
		return fmt.Errorf("%w: %w", errAhead, ErrNoVolume)
	}
	relation, common, err := compare(local, st)
	if err == nil && (relation == unborn || common < local.Head.LSN) {
		return errAhead
	}
	return err
}

package rollup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"
	"golang.org/x/sync/errgroup"

	"github.com/graftbox/graftbox/internal/record"
	"github.com/graftbox/graftbox/remote"
	"github.com/graftbox/graftbox/volume"
)

// writer is an opening that holds the claim.
//
// Its state is always that of the fenced log: a slot changes it only after the
// store has accepted the slot, and then by the code that a reader would use.
// One goroutine at a time writes slots: the opener, the uploader, the closer.
type writer struct {
	bucket  *bucket
	link    *volume.Link
	options Options
	health  *health
	nonce   record.Nonce
	claim   slotNumber
	// pinned are the objects that the volume reads while it is not hydrated.
	pinned map[objectID]bool

	stopUploader context.CancelFunc
	uploaderDone chan struct{}
	wake         chan struct{} // tells the uploader to look at the fields below

	jobs     errgroup.Group
	jobsCtx  context.Context
	stopJobs context.CancelFunc

	mu       sync.Mutex
	state    *state
	lastSeq  uint64 // of its segments
	phase    phase
	failure  error         // why the uploader ended early
	changed  chan struct{} // closed at the next change; nil while nobody waits
	resumeAt time.Time     // no slot before this: a claimant asked for room
	maintenance
}

type phase int

const (
	running   phase = iota
	draining        // no commit waits for company or for MinRollupInterval
	finishing       // no job starts, and the uploader ends when it has nothing to write
)

func (s *Shadow) newWriter(st *state) *writer {
	w := &writer{
		bucket: s.bucket, link: s.link, options: s.options, health: &s.health,
		nonce: st.holder, claim: st.slot, state: st,
		wake: make(chan struct{}, 1), uploaderDone: make(chan struct{}),
	}
	w.yieldCheckedAt = st.slot
	return w
}

func (w *writer) start() {
	var ctx context.Context
	ctx, w.stopUploader = context.WithCancel(context.Background())
	w.jobsCtx, w.stopJobs = context.WithCancel(ctx)
	go func() {
		defer close(w.uploaderDone)
		err := newUploader(w).run(ctx)
		if err == nil || ctx.Err() != nil {
			return
		}
		w.stopJobs()
		w.health.report(uploading, err)
		w.update(func() { w.failure = err })
		w.link.Fail(err)
	}()
}

func (w *writer) current() *state {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.state
}

// update makes a change under the lock, and tells all who may be waiting for it.
func (w *writer) update(change func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change()
	w.announce()
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

func (w *writer) announce() {
	if w.changed != nil {
		close(w.changed)
		w.changed = nil
	}
}

// await returns once done, which runs under the lock, holds.
func (w *writer) await(ctx context.Context, done func() bool) error {
	for {
		w.mu.Lock()
		if w.changed == nil {
			w.changed = make(chan struct{})
		}
		changed, failure := w.changed, w.failure
		finished := failure == nil && done()
		w.mu.Unlock()
		if finished || failure != nil {
			return failure
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		case <-w.uploaderDone:
			return cmp.Or(w.err(), volume.ErrClosed)
		}
	}
}

func (w *writer) err() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.failure
}

func (w *writer) nameSegment() objectID {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.lastSeq++
	return objectID{w.claim, w.lastSeq, w.nonce}
}

// createPatiently offers the same bytes until the store has them or holds
// another's. An answer that says neither, even a refusal, decides nothing.
func (w *writer) createPatiently(ctx context.Context, id objectID, data []byte) error {
	_, err := backoff.Retry(ctx, func() (struct{}, error) {
		err := w.bucket.create(ctx, id, data)
		if errors.Is(err, remote.ErrPrecondition) || err != nil && ctx.Err() != nil {
			return struct{}{}, backoff.Permanent(err)
		}
		w.health.report(uploading, err)
		return struct{}{}, err
	}, backoff.WithBackOff(remote.NewBackOff()), backoff.WithMaxElapsedTime(0))
	return err
}

// nextSlot starts the slot that follows st, with the given head.
func (w *writer) nextSlot(st *state, head record.Head) *slot {
	return &slot{number: st.slot + 1, nonce: w.nonce, base: st.base, head: head, time: max(st.time, head.Time, time.Now().UnixNano())}
}

// addCheckpoint makes s a checkpoint of content, with the finished merges in it.
// The caller holds the lock, and every segment of s has its name by now.
func (w *writer) addCheckpoint(s *slot, content checkpoint) {
	content.sealed = objectID{slot: w.claim, seq: w.lastSeq + 1}
	for _, m := range w.merges {
		switch {
		case m == nil:
		case m.result != nil:
			content.layers, m.slot = replaceLayers(content.layers, m.result), s.number
		default:
			content.sealed.seq = min(content.sealed.seq, m.firstSeq)
		}
	}
	content.retention = w.options.retention(w.state)
	content.floors = nextFloors(content.floors, floor{s.number, s.time}, content.retention)
	s.kind, s.base, s.checkpoint = s.kind|kindCheckpoint, s.number, &content
}

// write puts a slot in the log. Success is the fence: nobody else has claimed the remote.
func (w *writer) write(ctx context.Context, s *slot, body []byte, store storeFunc) error {
	data := w.bucket.codec.encodeSlot(s, body)
	// A slot that could not be read back must never reach the log.
	s, err := w.bucket.codec.decodeSlot(s.number, data)
	if err != nil {
		return err
	}
	next, err := w.current().next(s)
	if err != nil {
		return err
	}
	if err := store(ctx, objectID{slot: s.number}, data); errors.Is(err, remote.ErrPrecondition) {
		return w.fencedAt(ctx, s.number)
	} else if err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.state = next
	w.retireMerges(s.number)
	w.announce()
	return nil
}

func (w *writer) fencedAt(ctx context.Context, number slotNumber) error {
	who := "another writer"
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	if rival, err := w.bucket.readSlot(ctx, number); err == nil && rival.kind == kindClaim {
		who = fmt.Sprintf("a writer on host %q", rival.host)
	}
	return fmt.Errorf("%w: %s has taken over %s; close this volume", volume.ErrFenced, who, w.bucket.client)
}

// writeOpening writes the checkpoint that puts this opening in the remote's lineage.
func (w *writer) writeOpening(ctx context.Context) error {
	st, local := w.current(), w.link.Local()
	s, content := w.nextSlot(st, st.head), st.checkpoint
	content.lineage = local.Lineage
	w.addCheckpoint(s, content)
	return w.write(ctx, s, nil, w.bucket.create)
}

// writeImage is writeOpening for a remote that the local log cannot bring up to
// date: the checkpoint holds the whole volume.
func (w *writer) writeImage(ctx context.Context) error {
	return w.link.Export(ctx, func(image volume.Image) error {
		to := destination{name: w.nameSegment, store: w.bucket.create, inline: true}
		whole, body, err := w.bucket.codec.build(ctx, to, 0, func(b *builder) error {
			for piece, err := range image.Pieces {
				if err == nil {
					err = b.add(piece)
				}
				if err != nil {
					return err
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
		whole.first, whole.last, whole.merged = 1, image.Head.LSN, true
		st := w.current()
		s, content := w.nextSlot(st, image.Head), st.checkpoint
		content.group, content.lineage, content.layers = image.Group, slices.Clone(w.link.Local().Lineage), []*layer{whole}
		w.addCheckpoint(s, content)
		return w.write(ctx, s, body, w.bucket.create)
	})
}

// release tells the next opening that this one has ended with everything fenced.
func (w *writer) release(ctx context.Context) error {
	st := w.current()
	s := w.nextSlot(st, st.head)
	s.kind = kindRelease
	err := w.write(ctx, s, nil, w.bucket.create)
	if errors.Is(err, volume.ErrFenced) {
		w.options.Logger.Info("the remote was taken over while this writer was idle; nothing is lost", slog.Any("cause", err))
		return nil
	}
	return err
}

// stop uploads what is left and releases the claim.
func (w *writer) stop(ctx context.Context) error {
	defer func() {
		w.stopUploader()
		<-w.uploaderDone
		w.update(func() { w.phase = finishing })
		_ = w.jobs.Wait() // jobs report to health
	}()
	if w.err() != nil {
		return nil // the volume has stopped for that reason, and has said so
	}
	synced, _ := w.link.Synced()
	w.update(func() { w.phase = draining })
	if err := w.await(ctx, func() bool { return w.state.head.LSN >= synced.LSN }); err != nil {
		if ctx.Err() == nil {
			return err
		}
		return fmt.Errorf("%w: the commits after LSN %d are not in %s yet; they go up when this directory is next opened: %w",
			volume.ErrUnavailable, w.current().head.LSN, w.bucket.client, cmp.Or(w.health.err(uploading), err))
	}
	w.finishJobs(ctx)
	select {
	case <-w.uploaderDone:
	case <-ctx.Done():
	}
	err := ctx.Err()
	if err == nil && w.err() == nil {
		err = w.release(ctx)
	}
	if err != nil {
		return fmt.Errorf("every commit is in %s, but its claim is not released, so another directory needs Takeover to open it: %w", w.bucket.client, err)
	}
	return nil
}

package rollup

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/graftbox/graftbox/internal/record"
)

// Merges and clean-up run beside the uploader. Only a slot sets them off, never
// a timer, which is why an idle writer sends nothing.

const (
	// A finished merge waits this long for a rollup to share a slot with.
	rideAlongTime = 100 * time.Millisecond
	// A failed job is tried again with the first slot after this pause.
	jobRetryPause = 10 * time.Second
	// A closing writer waits this long for its jobs, unless one is too large to finish.
	closingGrace      = 2 * time.Second
	closingMergeBytes = 256 << 20

	yieldCheckInterval = 500 * time.Millisecond
)

// The tail has a lane of its own, so that it stays short during a long merge.
const (
	tailLane = iota
	tierLane
	lanes
)

// maintenance is the part of a writer's locked state that its jobs use.
type maintenance struct {
	merges       [lanes]*merge
	mergeRetryAt time.Time

	cleaning     bool
	cleanedTo    slotNumber
	cleanRetryAt time.Time

	yieldCheckedAt slotNumber
	yieldCheckTime time.Time
	yieldHonoured  slotNumber
}

// merge holds its lane and its input layers until a checkpoint has its result.
type merge struct {
	input    []*layer
	firstSeq uint64 // it names no segment below this
	result   *layer
	finished time.Time
	slot     slotNumber // the checkpoint that carries the result
	err      error
	race
}

// checkpointTime returns when a checkpoint should take a slot of its own.
func (w *writer) checkpointTime() (at time.Time, due bool) {
	for _, m := range w.merges {
		if m != nil && m.result != nil {
			if w.phase == running {
				at = m.finished.Add(max(rideAlongTime, w.options.MinRollupInterval))
			}
			return at, true
		}
	}
	return time.Time{}, false
}

// checkpointOverdue keeps a reader's replay short while merges fail, and gives
// clean-up places to cut a log that grows slowly.
func (w *writer) checkpointOverdue(s *slot) bool {
	floors := w.state.floors
	spacing := max(w.state.retention/floorsPerRetention, time.Minute)
	return s.number-s.base >= 2*tailSlots || len(floors) == 0 || s.time-floors[len(floors)-1].time >= int64(spacing)
}

// retireMerges frees the lanes whose results are in the given slot.
func (w *writer) retireMerges(number slotNumber) {
	for lane, m := range w.merges {
		if m == nil || m.slot != number {
			continue
		}
		w.merges[lane] = nil
		kept := objectsOf([]*layer{m.result})
		for id := range objectsOf(m.input) {
			if !kept[id] {
				w.bucket.starts.remove(id)
			}
		}
	}
}

func (w *writer) scheduleJobs() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.schedule()
}

// schedule starts the jobs that are due. The caller holds the lock.
func (w *writer) schedule() {
	if w.phase == finishing {
		return
	}
	now := time.Now()
	if !now.Before(w.mergeRetryAt) {
		w.scheduleMerges()
	}
	if floor := w.cleanUpFloor(); floor > w.cleanedTo && !w.cleaning && !now.Before(w.cleanRetryAt) {
		w.startCleanUp(floor)
	}
	if w.state.slot >= w.yieldCheckedAt+tailSlots && now.Sub(w.yieldCheckTime) >= yieldCheckInterval {
		w.yieldCheckedAt, w.yieldCheckTime = w.state.slot, now
		w.jobs.Go(w.checkYield)
	}
}

func (w *writer) scheduleMerges() {
	layers := w.state.layers
	position := func(lsn record.LSN) int {
		return slices.IndexFunc(layers, func(l *layer) bool { return l.first <= lsn && lsn <= l.last })
	}
	if w.merges[tierLane] == nil {
		end := tailStart(layers)
		if tail := w.merges[tailLane]; tail != nil {
			end = min(end, position(tail.input[0].first))
		}
		w.startMerge(tierLane, planTiers(layers[:end]))
	}
	if w.merges[tailLane] == nil {
		free, dueSlots := 0, tailSlots
		if tiers := w.merges[tierLane]; tiers != nil {
			free = position(tiers.input[len(tiers.input)-1].last) + 1
		}
		if w.phase != running {
			dueSlots = closingTailSlots
		}
		w.startMerge(tailLane, planTail(layers, free, dueSlots))
	}
}

func (w *writer) startMerge(lane int, input []*layer) *merge {
	if len(input) == 0 {
		return nil
	}
	m := &merge{input: input, firstSeq: w.lastSeq + 1, race: race{started: time.Now()}}
	w.merges[lane] = m
	flat := flattening{bucket: w.bucket, layers: input, now: w.state.head.Time, readAhead: mergeReadAhead}
	base := w.state.base
	w.jobs.Go(func() error {
		result, err := w.runMerge(m, flat)
		if w.jobsCtx.Err() == nil {
			err = w.bucket.explain(w.jobsCtx, base, err)
			w.health.report(merging, err)
		}
		w.update(func() {
			if m.result, m.err, m.finished = result, err, time.Now(); err != nil {
				w.merges[lane], w.mergeRetryAt = nil, m.finished.Add(jobRetryPause)
			}
		})
		return nil
	})
	return m
}

func (w *writer) runMerge(m *merge, flat flattening) (*layer, error) {
	if only := *flat.layers[0]; len(flat.layers) == 1 {
		only.merged = true
		return &only, nil
	}
	to := destination{name: w.nameSegment, store: func(ctx context.Context, id objectID, data []byte) error {
		defer w.update(func() { m.merged += int64(len(data)) })
		return w.bucket.create(ctx, id, data)
	}}
	result, _, err := w.bucket.codec.build(w.jobsCtx, to, totalWeight(flat.layers), func(b *builder) error { return flat.mergeInto(b.ctx, b) })
	if err != nil {
		return nil, err
	}
	result.first, result.last, result.merged = flat.layers[0].first, flat.layers[len(flat.layers)-1].last, true
	return result, nil
}

// cleanUpFloor goes by the log's own time, not by this machine's clock.
func (w *writer) cleanUpFloor() slotNumber {
	if i := lowestFloor(w.state.floors, w.state.time, w.state.retention); i >= 0 {
		return w.state.floors[i].slot
	}
	return 0
}

func (w *writer) startCleanUp(floor slotNumber) {
	w.cleaning = true
	w.jobs.Go(func() error {
		var pinned map[objectID]bool
		if w.link.BaseInUse() {
			pinned = w.pinned
		}
		err := w.bucket.cleanUp(w.jobsCtx, floor, pinned)
		if w.jobsCtx.Err() == nil {
			w.health.report(cleaning, err)
		}
		w.update(func() {
			if w.cleaning = false; err != nil {
				w.cleanRetryAt = time.Now().Add(jobRetryPause)
				return
			}
			w.cleanedTo = floor
			w.schedule()
		})
		return nil
	})
}

// checkYield leaves the next slot free for a while if a claimant has asked for
// that. It is a courtesy: the fence holds without it, so errors are ignored.
func (w *writer) checkYield() error {
	asked, _, err := w.bucket.readPointer(w.jobsCtx, yieldKey)
	w.update(func() {
		if err == nil && asked > w.claim && asked != w.yieldHonoured {
			w.yieldHonoured, w.resumeAt = asked, time.Now().Add(yieldPause)
		}
	})
	return nil
}

func (w *writer) jobsIdle() bool { return w.merges == [lanes]*merge{} && !w.cleaning }

// finishJobs gives a closing writer's jobs a moment, so that a volume whose
// openings are all short is still kept in order. Then it ends them.
func (w *writer) finishJobs(ctx context.Context) {
	grace := closingGrace
	if deadline, ok := ctx.Deadline(); ok {
		grace = min(grace, time.Until(deadline)/3)
	}
	ctx, cancel := context.WithTimeout(ctx, grace)
	defer cancel()
	_ = w.await(ctx, func() bool { // what is not done now is done by the next opening
		w.schedule()
		tiers := w.merges[tierLane]
		return w.jobsIdle() || !w.cleaning && w.merges[tailLane] == nil && tiers.result == nil && totalWeight(tiers.input) > closingMergeBytes
	})
	w.update(func() { w.phase = finishing })
	w.stopJobs()
	_ = w.jobs.Wait() // jobs report to health
}

// compact merges every layer into one and cleans up.
func (w *writer) compact(ctx context.Context) error {
	synced, _ := w.link.Synced()
	var m *merge
	err := w.await(ctx, func() bool {
		if w.phase != running || w.state.head.LSN < synced.LSN || w.merges != [lanes]*merge{} {
			return false
		}
		m = w.startMerge(tierLane, w.state.layers)
		return true
	})
	if err == nil {
		err = w.await(ctx, func() bool { return m.err != nil || w.merges[tierLane] != m })
	}
	if err != nil {
		return err
	}
	if m.err != nil {
		return m.err
	}
	err = w.await(ctx, func() bool {
		if w.phase != running || w.cleaning {
			return false
		}
		if floor := w.cleanUpFloor(); floor > 0 {
			w.startCleanUp(floor)
		}
		return true
	})
	if err == nil {
		err = w.await(ctx, func() bool { return !w.cleaning })
	}
	return cmp.Or(err, w.health.err(cleaning))
}

package volume

import (
	"context"
	"time"

	"github.com/graftbox/graftbox/internal/record"
	"github.com/graftbox/graftbox/internal/store"
)

const (
	// A volume that is not busy enough to fill its memtable is still checkpointed:
	// soon once there is a little, which keeps its log small, and at last for anything.
	keeperInterval       = 5 * time.Second
	smallCheckpointBytes = 256 << 10
	idleAfter            = time.Minute
	// spareCheckpoints is how much trimmed log a busy volume keeps for recycling.
	spareCheckpoints = 3
	// followerCheckpoints is how much log a slow subscriber may hold on to.
	followerCheckpoints = 8
)

// cut is the state between two checkpoints, frozen at one commit.
type cut struct {
	head     record.Head
	memtable *memtable
	queues   []queueCut
}

// charge counts bytes towards the next checkpoint. The caller holds mu.
func (v *Volume) charge(bytes int) {
	m, limit := v.layers.active, v.cfg.CheckpointBytes
	before := m.bytes
	m.bytes += int64(bytes)
	if before == 0 || before < limit && m.bytes >= limit {
		signal(v.nudge)
	}
}

func (v *Volume) unsavedBytes() int64 {
	v.lock()
	defer v.mu.Unlock()
	return v.layers.active.bytes
}

// keep takes checkpoints and gives back disk space until ctx ends. It sleeps for good on an idle volume.
func (v *Volume) keep(ctx context.Context) {
	lastSaved := time.Now()
	var tick <-chan time.Time
	for {
		age := time.Since(lastSaved)
		if v.checkpointDue(age) {
			if v.checkpoint(ctx) != nil {
				return
			}
			lastSaved, age = time.Now(), 0
		}
		unfinished, err := v.tidy(age < idleAfter)
		if err != nil {
			return
		}
		if tick = nil; unfinished || age < idleAfter {
			tick = time.After(keeperInterval)
		}
		select {
		case <-v.nudge:
			if age >= idleAfter {
				lastSaved = time.Now()
			}
		case <-tick:
			if v.sync(ctx, v.ordered()) != nil { // what was submitted and never waited for
				return
			}
		case <-ctx.Done():
			return
		}
	}
}

func (v *Volume) checkpointDue(age time.Duration) bool {
	switch bytes := v.unsavedBytes(); {
	case bytes >= v.cfg.CheckpointBytes:
		return true
	case bytes == 0 || age < keeperInterval:
		return false
	case bytes >= smallCheckpointBytes || age >= idleAfter:
		return true
	}
	// Settlements and deletions are small, and give their space back only in a
	// checkpoint. With no room for one, it would stop the volume.
	free := v.diskFree()
	return v.cfg.CheckpointBytes <= free && free < v.cfg.reserveBytes+v.cfg.CheckpointBytes
}

// checkpoint moves everything that is ordered into the store. A failure to write stops the volume.
func (v *Volume) checkpoint(ctx context.Context) error {
	v.storeMu.Lock()
	defer v.storeMu.Unlock()
	if err := v.saveCut(ctx); err != nil { // one whose wait was cancelled
		return err
	}
	v.freeze()
	return v.saveCut(ctx)
}

func (v *Volume) freeze() {
	v.lock()
	defer v.mu.Unlock()
	if v.layers.active.bytes == 0 {
		return
	}
	v.cut = &cut{head: v.head, memtable: v.layers.active, queues: v.queues.cut()}
	v.layersMu.Lock()
	v.layers.frozen, v.layers.active = v.layers.active, new(memtable)
	v.layersMu.Unlock()
	close(v.frozenOnce)
	v.frozenOnce = make(chan struct{})
}

func (v *Volume) saveCut(ctx context.Context) error {
	c := v.cut
	if c == nil {
		return nil
	}
	// Until Open returns there is no snapshot to mislead, and the fence may be waiting for this very checkpoint.
	stage := v.synced
	if v.serving.Load() {
		stage = v.acked
	}
	if err := v.reach(ctx, stage, c.head.LSN); err != nil {
		return err
	}
	err := v.writeStore(c.write, func() {
		v.layers.frozen = nil
		for _, q := range c.queues {
			for _, r := range q.sources {
				r.Data = nil
			}
		}
	})
	if err != nil {
		return err
	}
	v.cut = nil
	for err == nil && ctx.Err() == nil && v.store.Newest().Wasteful() {
		err = v.writeStore((*store.Batch).Reclaim, nil)
	}
	return err
}

func (c *cut) write(b *store.Batch) {
	b.Head = c.head
	b.Cold = len(c.memtable.pages.newest) == 0 // intents that are still unsettled are a backlog
	// Looking at three marks for each one written keeps the expired ones to a third.
	b.SweepMarks(3*len(c.memtable.marks.newest)+256, c.head.Time)
	c.memtable.marks.each(b.SetMark)
	c.memtable.pages.each(func(page store.Item[PageIdx]) {
		b.SetPage(record.Page{Idx: page.Key, Data: page.Value, Deleted: page.Deleted})
	})
	for _, q := range c.queues {
		b.SetTally(q.Name, q.Tally)
		for _, span := range q.retired {
			b.DeleteRun(q.Name, span)
		}
		for _, r := range q.Runs {
			b.AddRun(q.Name, r)
		}
	}
}

// writeStore commits a batch and makes it the stored layer, together with
// whatever alongside changes. The caller holds storeMu.
func (v *Volume) writeStore(fill func(*store.Batch), alongside func()) error {
	version, err := v.store.Write(fill)
	if err != nil {
		v.failDisk(err)
		return v.Err()
	}
	v.lock()
	v.layersMu.Lock()
	v.layers.stored = version
	if alongside != nil {
		alongside()
	}
	v.layersMu.Unlock()
	v.mu.Unlock()
	if _, err := v.store.Collect(); err != nil {
		v.failDisk(err)
		return v.Err()
	}
	return nil
}

// tidy deletes what nothing needs any more. It reports whether a snapshot, a
// subscriber or the fence still holds something back.
func (v *Volume) tidy(keepSpares bool) (unfinished bool, err error) {
	v.storeMu.Lock()
	defer v.storeMu.Unlock()
	saved := v.store.Newest().Head.LSN
	trimmedTo, err := v.trimLog(min(saved, v.fenced.lsn()), keepSpares)
	if err == nil {
		unfinished, err = v.store.Collect()
	}
	if err != nil {
		v.failDisk(err)
	}
	return unfinished || trimmedTo < saved, err
}

// trimLog trims up to lsn, or to a subscriber that is not too far behind.
func (v *Volume) trimLog(lsn LSN, keepSpares bool) (LSN, error) {
	v.trimMu.Lock()
	defer v.trimMu.Unlock()
	for follower := range v.followers {
		if at := follower.position(); v.log.BytesAfter(at) < followerCheckpoints*v.cfg.CheckpointBytes {
			lsn = min(lsn, at)
		}
	}
	var spareBytes int64
	if keepSpares {
		spareBytes = spareCheckpoints * v.cfg.CheckpointBytes
	}
	return lsn, v.log.Trim(lsn, spareBytes)
}

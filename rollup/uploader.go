package rollup

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/graftbox/graftbox/internal/record"
	"github.com/graftbox/graftbox/volume"
)

const (
	// rollupBytes of commits end a rollup. The last commit may take it further.
	rollupBytes = 16 << 20
	// Commits that nobody waits for go up within this time, or sooner once they
	// fill a rollup, which is looked at every gatherInterval.
	unhurriedDelay = 900 * time.Millisecond
	gatherInterval = 50 * time.Millisecond
	// Caches are dropped after this long without a slot.
	idleAfter = 30 * time.Second
)

// uploader turns synced commits into slots, one at a time.
type uploader struct {
	*writer
	commits *volume.CommitReader
	timer   *time.Timer

	pending      []*record.Delta // read from the log, and not fenced
	pendingBytes int
	fenced, seen record.LSN // the last commit in the bucket, and the last known to be synced
	// When the first and the last of the commits between those were noticed.
	firstSeen, lastSeen time.Time
	lastRollup          time.Time
	linger              linger

	commitTimeout time.Duration
	pauseEnd      time.Time // the next rollup starts by then, even if merges are behind
}

func newUploader(w *writer) *uploader {
	head := w.current().head.LSN
	return &uploader{
		writer: w, commits: w.link.Commits(head + 1), timer: time.NewTimer(idleAfter),
		fenced: head, seen: head, commitTimeout: w.link.Local().CommitTimeout,
	}
}

func (u *uploader) run(ctx context.Context) error {
	defer u.timer.Stop()
	defer u.commits.Close()
	lingers := u.link.Local().Durability != volume.Local
	for {
		rollup, finished, err := u.waitForWork(ctx)
		if err != nil || finished {
			return err
		}
		if !rollup {
			err = u.writeCheckpoint(ctx)
		} else {
			err = u.writeRollup(ctx, lingers)
		}
		if err != nil {
			return err
		}
	}
}

// waitForWork returns when a rollup is due, or else a checkpoint.
func (u *uploader) waitForWork(ctx context.Context) (rollup, finished bool, err error) {
	for {
		synced, moved := u.link.Synced()
		wanted, wantedMoved := u.link.Wanted()
		now := time.Now()
		u.notice(synced.LSN, now)
		u.mu.Lock()
		phase, resumeAt := u.phase, u.resumeAt
		checkpointAt, checkpointDue := u.checkpointTime()
		braked := now.Before(u.pauseEnd) && phase == running && u.mergesBehind(now)
		u.mu.Unlock()

		next := now.Add(idleAfter)
		if u.seen > u.fenced {
			hurried := wanted > u.fenced
			if !hurried {
				if err := u.gather(); err != nil {
					return false, false, err
				}
				// Waking for every commit would slow a writer that waits for nothing.
				next, moved = now.Add(gatherInterval), nil
			} else {
				wantedMoved = nil
			}
			at := latest(u.rollupTime(hurried, phase), resumeAt)
			if braked {
				at = latest(at, u.pauseEnd)
			}
			if !at.After(now) {
				return true, false, nil
			}
			next = earliest(next, at)
		}
		if checkpointDue {
			if checkpointAt = latest(checkpointAt, resumeAt); !checkpointAt.After(now) {
				return false, false, nil
			}
			next = earliest(next, checkpointAt)
		}
		quiet := u.seen == u.fenced && !checkpointDue
		if quiet && phase == finishing {
			return false, true, nil
		}
		if err := u.sleep(ctx, next.Sub(now), quiet, moved, wantedMoved); err != nil {
			return false, false, err
		}
	}
}

// sleep waits for news or for the given time. A quiet writer frees its caches
// then, and sleeps on without a timer.
func (u *uploader) sleep(ctx context.Context, d time.Duration, quiet bool, moved, wantedMoved <-chan struct{}) error {
	if quiet {
		wantedMoved = nil
	}
	for u.timer.Reset(d); ; {
		select {
		case <-u.timer.C:
			if quiet {
				u.bucket.starts.purge()
				u.commits.Close()
				continue
			}
		case <-moved:
		case <-wantedMoved:
		case <-u.wake:
		case <-ctx.Done():
		}
		return ctx.Err()
	}
}

func (u *uploader) notice(synced record.LSN, now time.Time) {
	if synced <= u.seen {
		return
	}
	if u.seen == u.fenced {
		u.firstSeen = now
	}
	u.seen, u.lastSeen = synced, now
}

// rollupTime returns when the commits that are ready should start to go up.
func (u *uploader) rollupTime(hurried bool, phase phase) time.Time {
	if phase != running || u.pendingBytes >= rollupBytes {
		return time.Time{}
	}
	at := u.firstSeen.Add(unhurriedDelay)
	if hurried {
		at = u.linger.until(int64(u.seen-u.fenced), u.lastSeen, u.link.Ordered() > u.seen)
	}
	return latest(at, u.lastRollup.Add(u.options.MinRollupInterval))
}

func earliest(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}

func latest(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

// gather reads synced commits, up to a rollup's worth.
func (u *uploader) gather() error {
	for u.pendingBytes < rollupBytes {
		group, err := u.commits.Next()
		if err != nil || len(group) == 0 {
			return err
		}
		for _, commit := range group {
			u.pendingBytes += commit.Size()
		}
		u.pending = append(u.pending, group...)
	}
	return nil
}

// take removes one rollup's commits from pending.
func (u *uploader) take() *record.Delta {
	count, bytes := 0, 0
	for ; count < len(u.pending) && bytes < rollupBytes; count++ {
		bytes += u.pending[count].Size()
	}
	merged := record.Merge(u.pending[:count])
	u.pending, u.pendingBytes = append([]*record.Delta(nil), u.pending[count:]...), u.pendingBytes-bytes
	return merged
}

func (u *uploader) writeRollup(ctx context.Context, lingers bool) error {
	if err := u.gather(); err != nil {
		return err
	}
	if len(u.pending) == 0 {
		return record.Corruptf("the local log does not yield the synced commit %d", u.fenced+1)
	}
	u.lastRollup = time.Now()
	delta := u.take()
	head, commits := delta.Head, int64(delta.Head.LSN-u.fenced)
	u.linger.started(commits)
	var segmentBytes atomic.Int64
	to := destination{name: u.nameSegment, inline: true, store: func(ctx context.Context, id objectID, data []byte) error {
		segmentBytes.Add(int64(len(data)))
		return u.createPatiently(ctx, id, data)
	}}
	rollup, body, err := u.bucket.codec.build(ctx, to, int64(delta.Size()), func(b *builder) error { return b.add(delta) })
	if err != nil {
		return err
	}
	rollup.first, rollup.last = delta.First, head.LSN
	stored := segmentBytes.Load() + int64(len(body))

	u.mu.Lock()
	if m := u.merges[tierLane]; m != nil {
		m.rolledUp += stored
	}
	s := u.nextSlot(u.state, head)
	s.kind, s.rollup = kindRollup, rollup
	if _, due := u.checkpointTime(); due || u.checkpointOverdue(s) {
		u.addCheckpoint(s, u.state.checkpoint)
	}
	u.mu.Unlock()
	if err := u.write(ctx, s, body, u.createPatiently); err != nil {
		return err
	}

	// Count those who missed this rollup before its own writers can come back.
	synced, _ := u.link.Synced()
	missed := int64(u.link.Ordered() - head.LSN)
	u.link.Fenced(head)
	now := time.Now()
	u.fenced, u.seen, u.firstSeen, u.lastSeen = head.LSN, max(synced.LSN, head.LSN), u.lastRollup, now
	u.pauseEnd = now.Add(pauseAfter(stored, u.commitTimeout))
	if lingers {
		u.linger.putDone(now, now.Sub(u.lastRollup), commits, missed)
	}
	u.scheduleJobs()
	return nil
}

func (u *uploader) writeCheckpoint(ctx context.Context) error {
	u.mu.Lock()
	s := u.nextSlot(u.state, u.state.head)
	u.addCheckpoint(s, u.state.checkpoint)
	u.mu.Unlock()
	if err := u.write(ctx, s, nil, u.createPatiently); err != nil {
		return err
	}
	u.scheduleJobs()
	return nil
}

package volume

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/dustin/go-humanize"
)

// slowBucket is how recently the bucket must have taken something to count as
// slow rather than away. Writers wait for a slow one.
const slowBucket = 2 * time.Second

// growth is what a commit asks of the disk.
type growth struct {
	bytes  int  // zero if it adds no data
	exempt bool // it helps to drain a queue
}

// admit waits until the volume has room for a draft, or refuses it. It returns
// holding mu, unless it returns an error.
func (v *Volume) admit(ctx context.Context, d *draft) error {
	// Waiting out one turn only keeps a run of turns from starving everyone else.
	mindTurn, need := d.contends, growth{exempt: d.exempt}
	if d.grows {
		need.bytes = d.weight
	}
	for {
		v.lock()
		wait, err := v.obstacle(need)
		if t := v.turn; wait == nil && err == nil && t != nil && t != d.turn && mindTurn {
			wait, mindTurn = func(ctx context.Context) error { return v.await(ctx, t.over) }, false
		}
		if wait == nil && err == nil {
			return nil
		}
		v.mu.Unlock()
		if err == nil {
			err = wait(ctx)
		}
		if err != nil {
			return err
		}
	}
}

// obstacle returns what a commit must wait for, or why it is refused. The caller holds mu.
func (v *Volume) obstacle(need growth) (wait func(context.Context) error, err error) {
	if v.refusal != nil {
		return nil, v.refusal
	}
	if err := v.Err(); err != nil {
		return nil, err
	}
	if v.replicates() {
		if wait, err := v.bucketObstacle(); wait != nil || err != nil {
			return wait, err
		}
	}
	if wait := v.memoryObstacle(); wait != nil {
		return wait, nil
	}
	return nil, v.checkDisk(need)
}

func (v *Volume) bucketObstacle() (wait func(context.Context) error, err error) {
	if lag := v.unfenced.lag(); v.acked == v.fenced && lag > v.cfg.CommitTimeout {
		if v.fenced.lsn() < v.synced.lsn() {
			return nil, v.unavailable(lag)
		}
		v.unfenced.restartClock() // the commits are late, but the bucket has not been offered them
	}
	if v.unfenced.bytes <= v.cfg.UnfencedBytes {
		return nil, nil
	}
	if time.Since(v.unfenced.lastProgress) > min(slowBucket, v.cfg.CommitTimeout) {
		return nil, fmt.Errorf("%w: %s of commits are waiting for it, which is the limit; check the bucket, and retry later",
			ErrUnavailable, humanize.IBytes(uint64(v.unfenced.bytes)))
	}
	_, moved := v.fenced.watch()
	v.wanted.raise(v.head)
	head := v.head.LSN
	return func(ctx context.Context) error {
		if err := v.sync(ctx, head); err != nil {
			return err
		}
		return v.awaitBriefly(ctx, moved)
	}, nil
}

// memoryObstacle holds writers back while the log or the checkpoints catch up.
func (v *Volume) memoryObstacle() (wait func(context.Context) error) {
	if len(v.frame) >= maxGroupBytes {
		head := v.head.LSN
		return func(ctx context.Context) error { return v.sync(ctx, head) }
	}
	if v.layers.active.bytes >= v.cfg.CheckpointBytes+v.cfg.CheckpointBytes/4 {
		frozen := v.frozenOnce
		return func(ctx context.Context) error { return v.awaitBriefly(ctx, frozen) }
	}
	return nil
}

// awaitBriefly returns now and then without the event, so that its caller can notice an outage or a Close.
func (v *Volume) awaitBriefly(ctx context.Context, event <-chan struct{}) error {
	brief, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
	defer cancel()
	if err := v.await(brief, event); err != nil {
		return v.usable(ctx)
	}
	return nil
}

// checkDisk keeps a reserve free, so that checkpoints and settlements can go on and make room.
func (v *Volume) checkDisk(need growth) error {
	if v.open == nil {
		v.freeBytes = v.diskFree()
	}
	reserve := v.cfg.reserveBytes
	if need.exempt {
		reserve /= 2
	}
	if need.bytes > 0 && v.freeBytes-int64(need.bytes) < reserve {
		return v.diskFull(v.freeBytes, reserve)
	}
	return nil
}

func (v *Volume) diskFull(free, reserve int64) error {
	return fmt.Errorf("%w: %s has %s free, and writes leave a reserve of %s; free some space",
		ErrDiskFull, v.cfg.Dir, humanize.IBytes(uint64(max(free, 0))), humanize.IBytes(uint64(reserve)))
}

func (v *Volume) diskFree() int64 {
	usage, err := v.cfg.FS.GetDiskUsage(v.cfg.path)
	if err != nil || usage.TotalBytes == 0 { // a filesystem that cannot say is not known to be full
		return math.MaxInt64
	}
	return int64(min(usage.AvailBytes, math.MaxInt64))
}

// checkBacklog holds each queue to its limit. The caller holds mu.
func (v *Volume) checkBacklog(d *draft) error {
	queues := len(v.queues.byName)
	for i := range d.queues {
		q, held := &d.queues[i], int64(0)
		if q.state != nil {
			held = q.state.tally.Bytes
		} else if queues++; queues > MaxQueues {
			return fmt.Errorf("%w: queue %q would be one more than the %d that a volume may have; tell jobs apart by Name", ErrTooLarge, q.name, MaxQueues)
		}
		if !d.exempt && q.tally.Bytes > 0 && held+q.tally.Bytes > v.cfg.BacklogLimit {
			return fmt.Errorf("%w: queue %q holds %s, and the limit is %s; run its workers, or raise BacklogLimit",
				ErrBacklogFull, q.name, humanize.IBytes(uint64(held)), humanize.IBytes(uint64(v.cfg.BacklogLimit)))
		}
	}
	return nil
}

// unfencedCommits tracks the age and size of what the bucket lacks. It times by
// the monotonic clock, so that a stall shows whatever the wall clock does.
type unfencedCommits struct {
	batches      []unfencedBatch
	bytes        int64
	lastProgress time.Time
}

type unfencedBatch struct {
	last  LSN
	since time.Time
	bytes int64
}

func (u *unfencedCommits) add(lsn LSN, bytes int64) {
	now, n := time.Now(), len(u.batches)
	// Batches widen with the lag, so a long outage needs few of them.
	if n == 0 || now.Sub(u.batches[n-1].since) > time.Millisecond+now.Sub(u.batches[0].since)/100 {
		u.batches, n = append(u.batches, unfencedBatch{since: now}), n+1
	}
	u.batches[n-1].last = lsn
	u.batches[n-1].bytes += bytes
	u.bytes += bytes
}

func (u *unfencedCommits) fence(lsn LSN) {
	u.lastProgress = time.Now()
	for len(u.batches) > 0 && u.batches[0].last <= lsn {
		u.bytes, u.batches = u.bytes-u.batches[0].bytes, u.batches[1:]
	}
}

func (u *unfencedCommits) restartClock() {
	now := time.Now()
	for i := range u.batches {
		u.batches[i].since = now
	}
}

// lag is the age of the oldest commit that the bucket lacks.
func (u *unfencedCommits) lag() time.Duration {
	if len(u.batches) == 0 {
		return 0
	}
	return time.Since(u.batches[0].since)
}

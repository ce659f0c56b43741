package volume

import (
	"context"
	"math"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/graftbox/graftbox/commitlog"
	"github.com/graftbox/graftbox/internal/disk"
	"github.com/graftbox/graftbox/internal/record"
)

const (
	// maxGroupBytes is the size at which a group takes no more commits.
	maxGroupBytes = 4 << 20
	// A group of maxQuorum commits or quorumBytes is worth a sync of its own, while the next fills.
	maxQuorum   = 256
	quorumBytes = 512 << 10
	// patience is how many yields in a row may bring no commit before a group goes without its quorum.
	patience = 48
	// slowGroup is how late a waiting commit may notice that its context has ended.
	slowGroup = 5 * time.Millisecond
)

// group is the commits that share one frame and one sync.
//
// At most one group is open and one is being written. Whoever leads a group
// writes it in its own goroutine, so a lone writer never hands off, and no
// write waits for a timer.
//
// Writers that each wait for their last commit would split into two groups that
// take turns, and wait for two syncs each. So a group has a quorum: as many commits
// as were waiting when the last sync ended. The commit that completes it leads.
// In case none does, the group's first waiter is its scout, and leads once commits stop coming.
//
// Joining writes nothing here, so that waiters on other cores keep it in their caches.
type group struct {
	buffer *[]byte // from framePool; the volume's frame grows from it while the group is open
	time   int64   // of all its commits
	last   LSN     // set when it is sealed
	// logFree is closed when the group before has ended. It is nil if that had, when this one opened.
	logFree chan struct{}

	scouted, led, timed, rousing latch

	roused chan struct{} // closed when it ends or proves slow
	done   chan struct{}
	ended  atomic.Bool
	err    error
}

// latch is set once.
type latch struct{ atomic.Bool }

// take reports whether the caller is the one who set it.
func (l *latch) take() bool { return !l.Load() && l.CompareAndSwap(false, true) }

var framePool = sync.Pool{New: func() any {
	frame := disk.Blocks(64 << 10)
	return &frame
}}

// join adds an ordered commit to the open group. The caller holds mu.
func (v *Volume) join(d *record.Delta) *group {
	g := v.openGroup()
	before := len(v.frame)
	v.frame = d.Append(v.frame)
	if len(v.frame) >= quorumBytes && v.writing == nil {
		v.quorum.Store(0)
	}
	size := int64(len(v.frame) - before)
	v.freeBytes -= size
	if v.replicates() {
		v.unfenced.add(d.Head.LSN, size)
	}
	return g
}

func (v *Volume) openGroup() *group {
	if v.open == nil {
		v.open = &group{buffer: framePool.Get().(*[]byte), time: v.clock(), roused: make(chan struct{}), done: make(chan struct{})}
		if v.writing != nil {
			v.open.logFree = make(chan struct{})
		}
		v.frame = (*v.open.buffer)[:commitlog.HeaderBytes]
		v.charge(disk.BlockBytes)
	}
	return v.open
}

// sync returns once an ordered commit is in the log.
func (v *Volume) sync(ctx context.Context, lsn LSN) error {
	if v.synced.lsn() >= lsn {
		return nil
	}
	v.mu.Lock() // not lock: a waiter reads only the groups, and would cut every streak short
	g := v.open
	if v.writing != nil && lsn <= v.writing.last {
		g = v.writing
	}
	done := v.synced.lsn() >= lsn
	v.mu.Unlock()
	switch {
	case done:
		return nil
	case g == nil: // its group failed
		return v.Err()
	}
	return v.finish(ctx, g, lsn)
}

// finish returns when the group of a commit has ended, and leads it if that falls to the caller.
func (v *Volume) finish(ctx context.Context, g *group, lsn LSN) error {
	leads := v.quorate(lsn)
	if !leads && g.scouted.take() {
		if err := v.scout(ctx, g); err != nil {
			return err
		}
		leads = true
	}
	if leads && g.led.take() {
		v.lead(g)
		return g.err
	}
	// Hundreds of writers wait here, often under one context, and a select costs each
	// twice what a receive does. So they mind their contexts only once the group proves slow.
	if ctx.Done() != nil && g.timed.take() {
		defer time.AfterFunc(slowGroup, g.rouse).Stop()
	}
	if <-g.roused; !g.ended.Load() {
		select {
		case <-g.done:
		case <-ctx.Done():
			return contextError(ctx)
		}
	}
	return g.err
}

// quorate reports whether the open group may be written once it has this commit.
// It is false while another group is being written.
func (v *Volume) quorate(lsn LSN) bool { return uint64(lsn) >= v.quorum.Load() }

// scout returns once the log is free and the group has stopped growing, or has a
// leader. If ctx ends first, it leaves the group to another goroutine.
func (v *Volume) scout(ctx context.Context, g *group) error {
	if g.logFree != nil {
		select {
		case <-g.logFree:
		case <-ctx.Done():
			go func() {
				if <-g.logFree; g.led.take() {
					v.lead(g)
				}
			}()
			return contextError(ctx)
		}
	}
	for seen, last := LSN(0), v.ordered(); last > seen && !v.quorate(last); seen, last = last, v.ordered() {
		for range patience {
			if runtime.Gosched(); g.led.Load() {
				return nil
			}
		}
	}
	return nil
}

func (g *group) rouse() {
	if g.rousing.take() {
		close(g.roused)
	}
}

// lead seals the open group and writes it. The log must be free.
func (v *Volume) lead(g *group) {
	v.lock()
	frame, head, before := v.frame, v.head, v.synced.lsn()
	v.open, v.frame, v.writing, g.last = nil, nil, g, head.LSN
	v.quorum.Store(math.MaxUint64)
	v.mu.Unlock()

	if g.err = v.Err(); g.err == nil {
		if err := v.log.Append(frame, head.LSN); err != nil {
			v.failDisk(err)
			g.err = v.Err()
		}
	}
	if *g.buffer = frame; cap(frame) <= 2*maxGroupBytes {
		framePool.Put(g.buffer)
	}

	v.mu.Lock() // not lock: the next group's streak may go on
	if g.err == nil {
		v.advanceSynced(head)
	}
	next, quorum := v.open, head.LSN+min(v.head.LSN-before, maxQuorum)
	if len(v.frame) >= quorumBytes {
		quorum = 0
	}
	v.writing, g.buffer = nil, nil
	v.quorum.Store(uint64(quorum))
	v.mu.Unlock()

	g.ended.Store(true)
	close(g.done)
	g.rouse()
	// The goroutine that is woken last runs first, and the disk should not wait for the others.
	if next != nil {
		close(next.logFree)
	}
}

func (v *Volume) advanceSynced(head record.Head) {
	if v.replicates() && v.fenced.lsn() == v.synced.lsn() {
		v.unfenced.restartClock() // a slow disk is not the bucket's doing
	}
	v.synced.raise(head)
	if !v.replicates() {
		v.announce(head.LSN)
	}
}

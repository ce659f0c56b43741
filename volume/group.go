package volume

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/graftbox/graftbox/commitlog"
	"github.com/graftbox/graftbox/internal/disk"
	"github.com/graftbox/graftbox/internal/record"
)

const (
	// maxGroupBytes is the size at which a group takes no more commits.
	maxGroupBytes = 4 << 20
	// A group with gatherCommits or gatherBytes is worth a sync of its own, and is written at once.
	gatherCommits = 128
	gatherBytes   = 512 << 10
)

// group is the commits that share one frame and one sync.
//
// At most one group is open and one is being written. The first goroutine to
// wait for a group leads it: it lets the group before finish, then writes this
// one itself. There is no timer, and a lone writer never changes goroutine.
type group struct {
	frame   *[]byte
	time    int64 // of all its commits
	commits int
	head    record.Head // set when it is sealed
	before  *group      // the one that was being written when this one opened

	led  atomic.Bool
	done chan struct{}
	err  error
}

var framePool = sync.Pool{New: func() any {
	frame := disk.Blocks(64 << 10)
	return &frame
}}

// join adds an ordered commit to the open group. The caller holds mu.
func (v *Volume) join(d *record.Delta) *group {
	g := v.openGroup()
	before := len(*g.frame)
	*g.frame = d.Append(*g.frame)
	g.commits++
	size := int64(len(*g.frame) - before)
	v.freeBytes -= size
	if v.replicates() {
		v.unfenced.add(d.Head.LSN, size)
	}
	return g
}

func (v *Volume) openGroup() *group {
	if v.open == nil {
		frame := framePool.Get().(*[]byte)
		*frame = (*frame)[:commitlog.HeaderBytes]
		v.open = &group{frame: frame, time: v.clock(), before: v.writing, done: make(chan struct{})}
		v.charge(disk.BlockBytes)
	}
	return v.open
}

// sync returns once an ordered commit is in the log.
func (v *Volume) sync(ctx context.Context, lsn LSN) error {
	if v.synced.lsn() >= lsn {
		return nil
	}
	v.mu.Lock()
	g := v.open
	if v.writing != nil && lsn <= v.writing.head.LSN {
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
	return v.finish(ctx, g)
}

// finish waits for a group, and leads it if nobody does yet.
func (v *Volume) finish(ctx context.Context, g *group) error {
	if g.led.Load() || !g.led.CompareAndSwap(false, true) {
		if !g.wait(ctx) {
			return contextError(ctx)
		}
		return g.err
	}
	if g.before != nil && !g.before.wait(ctx) {
		go v.lead(g)
		return contextError(ctx)
	}
	v.lead(g)
	return g.err
}

// wait reports whether the group ended before ctx did.
func (g *group) wait(ctx context.Context) bool {
	cancelled := ctx.Done()
	if cancelled == nil {
		<-g.done // much cheaper than a select, and hundreds of writers wait here
		return true
	}
	select {
	case <-g.done:
		return true
	case <-cancelled:
		return false
	}
}

func (v *Volume) lead(g *group) {
	if g.before != nil {
		<-g.before.done
	}
	v.mu.Lock()
	v.gather(g)
	g.head, g.before = v.head, nil
	v.open, v.writing = nil, g
	v.mu.Unlock()

	if g.err = v.Err(); g.err == nil {
		if err := v.log.Append(*g.frame, g.head.LSN); err != nil {
			v.failDisk(err)
			g.err = v.Err()
		}
	}
	if cap(*g.frame) <= 2*maxGroupBytes {
		framePool.Put(g.frame)
	}

	v.mu.Lock()
	v.writing, g.frame = nil, nil
	v.writers = g.commits
	if v.open != nil {
		v.writers += v.open.commits
	}
	if g.err == nil {
		v.advanceSynced(g.head)
	}
	v.mu.Unlock()
	close(g.done)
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

// gather lets the writers that the last sync released run first, for as long as
// they keep joining. Without it they would split into two groups that take
// turns, and each would wait for two syncs. The caller holds mu.
func (v *Volume) gather(g *group) {
	for seen := 0; seen < g.commits && g.commits < min(v.writers, gatherCommits) && len(*g.frame) < gatherBytes; {
		seen = g.commits
		v.mu.Unlock()
		runtime.Gosched()
		v.mu.Lock()
	}
}

package committer

import (
	"context"
	"math"
	"sync"
	"time"

	"github.com/graftbox/graftbox/bus"
	"github.com/graftbox/graftbox/volume"
)

const (
	// One admission script holds the server for about a millisecond at most.
	batchJobs  = 512
	batchBytes = 4 << 20

	noLimit volume.LSN = math.MaxUint64
)

// batch is the room for one admission. Lanes share a pool of them, so that a
// busy lane allocates none and an idle one holds none.
type batch struct {
	entries  []volume.Entry
	outgoing []bus.Entry
}

var batches = sync.Pool{New: func() any { return new(batch) }}

func (b *batch) last() volume.LSN { return b.entries[len(b.entries)-1].LSN }

func (b *batch) reset() {
	clear(b.entries)
	clear(b.outgoing)
	b.entries, b.outgoing = b.entries[:0], b.outgoing[:0]
}

func (b *batch) release() {
	b.reset()
	batches.Put(b)
}

// sharedWindows is how many windows all the lanes that nobody works share, so
// that backlogs in many queues wait in the volume and not in memory.
const sharedWindows = 8

// limits returns the size of the lane's window.
func (l *lane) limits() (jobs int, bytes int64) {
	shares := 1
	if !l.inDemand {
		shares += int(l.laneCount.Load()-1) / sharedWindows
	}
	return max(l.Window/shares, 1), max(l.WindowBytes/int64(shares), 1)
}

func (l *lane) room() int {
	jobs, _ := l.window.room(l.limits())
	return max(jobs-len(l.covered), 0)
}

// fill admits the intents up to limit that fit the window.
func (l *lane) fill(ctx context.Context, limit volume.LSN) (err error) {
	b := batches.Get().(*batch)
	defer b.release()
	for more := true; more && l.room() > 0; {
		_, bytes := l.window.room(l.limits())
		more, err = l.read(ctx, b, l.cursor, limit, min(l.room(), batchJobs), min(bytes, batchBytes))
		if err != nil || len(b.entries) == 0 {
			return err
		}
		if err := l.admit(ctx, b); err != nil {
			return err
		}
	}
	return nil
}

// read puts the next publishable intents in b, and returns whether it stopped for lack of room.
func (l *lane) read(ctx context.Context, b *batch, after, limit volume.LSN, jobs int, bytes int64) (more bool, err error) {
	b.reset()
	for e, err := range l.vol.Publishable(ctx, l.id.Queue, after) {
		if err != nil || e.LSN > limit {
			return false, err
		}
		b.entries = append(b.entries, e)
		if bytes -= entryBytes(&e); len(b.entries) == jobs || bytes <= 0 {
			return true, nil
		}
	}
	return false, nil
}

// admit sends the entries that are not covered, in one batch.
func (l *lane) admit(ctx context.Context, b *batch) error {
	covered, err := l.coverage(ctx, b.entries)
	if err != nil {
		return err
	}
	for i := range b.entries {
		if e := &b.entries[i]; covered(i) {
			l.supersede(e)
		} else {
			// If the batch fails, the window is made anew.
			l.window.add(e.LSN, entryBytes(e))
			b.outgoing = append(b.outgoing, bus.Entry{
				LSN: e.LSN, Job: e.JobID, Name: e.Name, Version: e.Version, Key: e.Key,
				Payload: e.Payload, Headers: e.Headers, RecordedAt: e.RecordedAt, NotBefore: e.NotBefore,
			})
		}
	}
	if n := len(b.outgoing); n > 0 {
		if _, err := l.bus.Admit(ctx, l.id, l.stamp, l.top, b.outgoing); err != nil {
			return err
		}
		l.top = b.outgoing[n-1].LSN
		l.gauge.published.Add(uint64(n))
	}
	l.passTo(b.last())
	if !l.stocked {
		l.collectSoon(time.Now())
	}
	return nil
}

// passTo records that the bus has every unsettled, uncovered intent up to lsn.
func (l *lane) passTo(lsn volume.LSN) {
	l.cursor, l.offered = lsn, max(l.offered, lsn)
	if !l.Manual && lsn > 0 {
		l.vol.MarkPublished(l.id.Queue, lsn)
	}
}

func (l *lane) coverage(ctx context.Context, entries []volume.Entry) (covered func(i int) bool, err error) {
	var answers []bool
	if l.Covered != nil {
		answers, err = l.Covered(ctx, entries)
	}
	return func(i int) bool { return i < len(answers) && answers[i] }, err
}

// supersede has a covered intent settled. With a manual drain that is left to Compact.
func (l *lane) supersede(e *volume.Entry) {
	if !l.Manual {
		l.covered = append(l.covered, e.Settlement(volume.Done))
	}
}

func entryBytes(e *volume.Entry) int64 {
	const overhead = 64
	n := overhead + len(e.Payload) + len(e.Name) + len(e.Key)
	for name, value := range e.Headers {
		n += len(name) + len(value)
	}
	return int64(n)
}

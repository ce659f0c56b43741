package committer

import (
	"context"
	"math"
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

func (l *lane) room() int {
	jobs, _ := l.window.room(l.Window, l.WindowBytes)
	return max(jobs-len(l.covered), 0)
}

// fill admits the intents up to limit that fit the window.
func (l *lane) fill(ctx context.Context, limit volume.LSN) (err error) {
	for more := true; more && l.room() > 0; {
		_, bytes := l.window.room(l.Window, l.WindowBytes)
		var entries []volume.Entry
		entries, more, err = l.read(ctx, l.cursor, limit, min(l.room(), batchJobs), min(bytes, batchBytes))
		if err != nil || len(entries) == 0 {
			return err
		}
		if err := l.admit(ctx, entries); err != nil {
			return err
		}
	}
	return nil
}

// read returns the next publishable intents, and whether it stopped for lack of room.
func (l *lane) read(ctx context.Context, after, limit volume.LSN, jobs int, bytes int64) (entries []volume.Entry, more bool, err error) {
	for e, err := range l.vol.Publishable(ctx, l.id.Queue, after) {
		if err != nil || e.LSN > limit {
			return entries, false, err
		}
		entries = append(entries, e)
		if bytes -= entryBytes(&e); len(entries) == jobs || bytes <= 0 {
			return entries, true, nil
		}
	}
	return entries, false, nil
}

// admit sends the entries that are not covered, in one batch.
func (l *lane) admit(ctx context.Context, entries []volume.Entry) error {
	covered, err := l.coverage(ctx, entries)
	if err != nil {
		return err
	}
	batch := make([]bus.Entry, 0, len(entries))
	for i := range entries {
		if e := &entries[i]; covered(i) {
			l.supersede(e)
		} else {
			// If the batch fails, the window is made anew.
			l.window.add(e.LSN, entryBytes(e))
			batch = append(batch, bus.Entry{
				LSN: e.LSN, Job: e.JobID, Name: e.Name, Version: e.Version, Key: e.Key,
				Payload: e.Payload, Headers: e.Headers, RecordedAt: e.RecordedAt, NotBefore: e.NotBefore,
			})
		}
	}
	if len(batch) > 0 {
		if _, err := l.bus.Admit(ctx, l.id, l.stamp, l.top, batch); err != nil {
			return err
		}
		l.top = batch[len(batch)-1].LSN
		l.gauge.published.Add(uint64(len(batch)))
	}
	l.passTo(entries[len(entries)-1].LSN)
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

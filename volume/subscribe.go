package volume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/graftbox/graftbox/commitlog"
	"github.com/graftbox/graftbox/internal/record"
)

// Commit is a commit as the log holds it.
type Commit struct {
	// First is LSN, except on a replica, where the commits of one rollup may come as one.
	First, LSN LSN
	Time       time.Time
	Pages      map[PageIdx][]byte
	Deletes    []PageIdx
	// Marks holds nil for a mark that was deleted.
	Marks map[string][]byte
	// Intents are in LSN order.
	Intents []Entry
	// Settlements counts the intents that the commit settled.
	Settlements int
}

// Subscribe is the commit channel. It yields the fenced commits (the synced ones,
// with no remote) in order from LSN from, or from the oldest that the log holds
// if from is 0, and then waits for more until ctx ends or the volume stops.
//
// A slow subscriber never blocks a writer. One that is further behind than the
// log reaches gets [ErrExpired]. The sequence ends after any error.
func (v *Volume) Subscribe(ctx context.Context, from LSN) iter.Seq2[Commit, error] {
	return func(yield func(Commit, error) bool) {
		v.trimMu.Lock()
		reader := v.newCommitReader(cmp.Or(from, v.log.Extent().First))
		v.followers[reader] = struct{}{}
		v.trimMu.Unlock()
		defer reader.Close()
		defer func() {
			v.trimMu.Lock()
			defer v.trimMu.Unlock()
			delete(v.followers, reader)
		}()
		if err := v.follow(ctx, reader, yield); err != nil {
			yield(Commit{}, err)
		}
	}
}

func (v *Volume) follow(ctx context.Context, reader *CommitReader, yield func(Commit, error) bool) error {
	awaitFence := func(lsn LSN) error {
		for {
			head, moved := v.fenced.watch()
			if head.LSN >= lsn {
				return v.usable(ctx)
			}
			if err := v.await(ctx, moved); err != nil {
				return err
			}
		}
	}
	for {
		from := reader.position() + 1
		if err := awaitFence(from); err != nil {
			return err
		}
		deltas, err := reader.Next()
		if err != nil {
			return err
		}
		for _, d := range deltas {
			if err := awaitFence(d.Head.LSN); err != nil {
				return err
			}
			commits, err := commitsOf(d)
			if err != nil {
				return err
			}
			for _, commit := range commits {
				if err := v.usable(ctx); err != nil || commit.LSN >= from && !yield(commit, nil) {
					return err
				}
			}
		}
	}
}

// commitsOf tells a record's commits apart, where that can be done.
func commitsOf(d *record.Delta) ([]Commit, error) {
	all, err := commitOf(d)
	if err != nil || !isStreak(d) {
		return []Commit{all}, err
	}
	commits := make([]Commit, len(all.Intents))
	for i, entry := range all.Intents {
		lsn := d.First + LSN(i)
		commits[i] = Commit{First: lsn, LSN: lsn, Time: entry.RecordedAt, Intents: all.Intents[i : i+1 : i+1]}
	}
	return commits, nil
}

func commitOf(d *record.Delta) (Commit, error) {
	c := Commit{First: d.First, LSN: d.Head.LSN, Time: time.Unix(0, d.Head.Time).UTC()}
	if len(d.Pages) > 0 {
		c.Pages = make(map[PageIdx][]byte, len(d.Pages))
	}
	for _, p := range d.Pages {
		if p.Deleted {
			c.Deletes = append(c.Deletes, p.Idx)
		} else {
			c.Pages[p.Idx] = p.Data
		}
	}
	for _, q := range d.Queues {
		before := len(c.Intents)
		for _, run := range q.Runs {
			reader := record.NewRunReader(run.Data)
			for reader.Next() {
				c.Intents = append(c.Intents, entryAt(&reader, q.Name))
			}
			if err := reader.Err(); err != nil {
				return c, err
			}
		}
		c.Settlements += len(c.Intents) - before - int(q.Tally.Ready)
	}
	for _, m := range d.Marks {
		if err := c.addMark(m); err != nil {
			return c, err
		}
	}
	slices.SortFunc(c.Intents, func(a, b Entry) int { return cmp.Compare(a.LSN, b.LSN) })
	return c, nil
}

func (c *Commit) addMark(m record.Mark) error {
	scheduled := strings.HasPrefix(m.Key, scheduledMark)
	switch key, user := strings.CutPrefix(m.Key, userMark); {
	case user:
		if c.Marks == nil {
			c.Marks = map[string][]byte{}
		}
		c.Marks[key] = m.Value
	case m.Deleted && (scheduled || strings.HasPrefix(m.Key, deadMark)):
		c.Settlements++
	case scheduled:
		entry, err := decodeHeld(m.Key, m.Value)
		c.Intents = append(c.Intents, entry)
		return err
	}
	return nil
}

// CommitReader reads synced commits from the log for a [Shadow]. It is for one goroutine.
type CommitReader struct {
	frames *commitlog.Reader
	last   atomic.Uint64
}

func (v *Volume) newCommitReader(from LSN) *CommitReader {
	from = max(from, 1)
	r := &CommitReader{frames: v.log.NewReader(from)}
	r.last.Store(uint64(from - 1))
	return r
}

// position is the last commit that has been read.
func (r *CommitReader) position() LSN { return LSN(r.last.Load()) }

// Next returns the commits of the next group, which are the caller's to keep, or nil at the log head.
func (r *CommitReader) Next() ([]*record.Delta, error) {
	frame, err := r.frames.Next()
	if errors.Is(err, commitlog.ErrTrimmed) {
		err = fmt.Errorf("%w: %w", ErrExpired, err)
	}
	if len(frame) == 0 {
		return nil, err
	}
	deltas, err := record.DecodeDeltas(slices.Clone(frame))
	if err != nil {
		return nil, err
	}
	before := r.position()
	r.last.Store(uint64(deltas[len(deltas)-1].Head.LSN))
	return slices.DeleteFunc(deltas, func(d *record.Delta) bool { return d.Head.LSN <= before }), nil
}

// Close releases the reader's file and buffer. A later Next takes them again.
func (r *CommitReader) Close() { r.frames.Close() }

// all yields the commits up to the log head.
func (r *CommitReader) all(yield func(*record.Delta, error) bool) {
	defer r.Close()
	for {
		deltas, err := r.Next()
		if err != nil {
			yield(nil, err)
		}
		if len(deltas) == 0 {
			return
		}
		for _, d := range deltas {
			if !yield(d, nil) {
				return
			}
		}
	}
}

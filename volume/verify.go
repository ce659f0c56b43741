package volume

import (
	"context"
	"errors"

	"github.com/graftbox/graftbox/internal/record"
	"github.com/graftbox/graftbox/internal/store"
)

// Verified counts what [Volume.Verify] has read.
type Verified struct {
	Commits, Pages, Marks, Intents, Bytes int64
}

// Verify reads the whole log and the whole checkpoint, and checks every checksum
// and each queue's counts. Pages that are only in the bucket are left out.
// progress, if not nil, is called as it goes.
func (v *Volume) Verify(ctx context.Context, progress func(Verified)) (Verified, error) {
	if err := v.usable(ctx); err != nil {
		return Verified{}, err
	}
	check := verifier{ctx: ctx, progress: progress}
	if err := check.log(v); err != nil {
		return check.Verified, err
	}
	err := check.checkpoint(v)
	return check.Verified, err
}

type verifier struct {
	Verified
	ctx      context.Context
	progress func(Verified)
}

func (c *verifier) read(bytes int) error {
	if c.Bytes += int64(bytes); c.progress != nil {
		c.progress(c.Verified)
	}
	return c.ctx.Err()
}

func (c *verifier) log(v *Volume) error {
	extent := v.log.Extent()
	for d, err := range v.newCommitReader(extent.First).all {
		if errors.Is(err, ErrExpired) { // trimmed meanwhile, so the checkpoint has it
			return nil
		}
		if err != nil || d.First > extent.Last {
			return err
		}
		if _, err := commitOf(d); err != nil {
			return err
		}
		c.Commits += int64(d.Head.LSN - d.First + 1)
		if err := c.read(d.Size()); err != nil {
			return err
		}
	}
	return nil
}

func (c *verifier) checkpoint(v *Volume) error {
	layers, _ := v.pin(&v.orderedLSN)
	stored := layers.stored
	defer stored.Release()
	for page, err := range live(overlay(stored.Pages(0, MaxPageIdx), noItems[PageIdx]), 0) {
		c.Pages++
		if err := errors.Join(err, c.read(len(page.Value))); err != nil {
			return err
		}
	}
	held := map[string]int64{}
	for mark, err := range overlay(stored.Marks("", lastMarkKey), noItems[string]) {
		if err := errors.Join(err, c.read(len(mark.Value))); err != nil {
			return err
		}
		c.Marks++
		if kind := mark.Key[:1]; kind == scheduledMark || kind == deadMark {
			if _, err := decodeHeld(mark.Key, mark.Value); err != nil {
				return err
			}
			held[queueOfMark(mark.Key)]++
		}
	}
	queues, err := stored.Queues()
	for i := 0; i < len(queues) && err == nil; i++ {
		err = c.queue(stored, queues[i], held[queues[i].Name])
	}
	return err
}

func (c *verifier) queue(stored *store.Version, q record.Queue, held int64) error {
	var ready int64
	for _, run := range q.Runs {
		data, err := stored.Run(q.Name, record.Span{After: run.After, Last: run.Last})
		reader := record.NewRunReader(data)
		for reader.Next() {
			if !q.Tally.Settled.Contains(reader.LSN) {
				ready++
			}
		}
		if err := errors.Join(err, reader.Err(), c.read(len(data))); err != nil {
			return err
		}
	}
	c.Intents += ready + held
	if t := q.Tally; ready != t.Ready || held != t.Scheduled+t.Dead {
		return record.Corruptf("queue %q counts %d ready and %d held intents, but has %d and %d", q.Name, t.Ready, t.Scheduled+t.Dead, ready, held)
	}
	return nil
}

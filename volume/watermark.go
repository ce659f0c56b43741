package volume

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/graftbox/graftbox/internal/record"
)

// watermark is how far one stage of the commit pipeline has come.
type watermark struct {
	last  atomic.Uint64
	mu    sync.Mutex
	at    record.Head
	moved chan struct{} // made only when somebody watches
}

func (w *watermark) lsn() LSN { return LSN(w.last.Load()) }

func (w *watermark) head() record.Head {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.at
}

// watch returns the head, and a channel that is closed when it moves.
func (w *watermark) watch() (record.Head, <-chan struct{}) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.moved == nil {
		w.moved = make(chan struct{})
	}
	return w.at, w.moved
}

func (w *watermark) raise(head record.Head) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if head.LSN <= w.at.LSN {
		return
	}
	w.at = head
	w.last.Store(uint64(head.LSN))
	if w.moved != nil {
		close(w.moved)
		w.moved = nil
	}
}

// reach waits until a stage has reached an ordered commit, for as long as ctx allows.
func (v *Volume) reach(ctx context.Context, stage *watermark, lsn LSN) error {
	if stage.lsn() >= lsn {
		return nil
	}
	if err := v.sync(ctx, lsn); err != nil {
		return err
	}
	if stage != v.synced {
		v.wanted.raise(record.Head{LSN: lsn})
	}
	for stage.lsn() < lsn {
		head, moved := stage.watch()
		if head.LSN >= lsn {
			break
		}
		if err := v.await(ctx, moved); err != nil && stage.lsn() < lsn {
			return err
		}
	}
	return nil
}

// reachInTime is reach, with the wait for the bucket held to CommitTimeout.
func (v *Volume) reachInTime(ctx context.Context, stage *watermark, lsn LSN) error {
	if stage == v.synced || stage.lsn() >= lsn {
		return v.reach(ctx, stage, lsn)
	}
	limited, cancel := context.WithTimeout(ctx, v.cfg.CommitTimeout)
	defer cancel()
	err := v.reach(limited, stage, lsn)
	if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil && v.Err() == nil {
		return v.unavailable(v.cfg.CommitTimeout)
	}
	return err
}

func (v *Volume) unavailable(waited time.Duration) error {
	return fmt.Errorf("%w: a commit has waited %v for it; check the bucket, and retry later", ErrUnavailable, waited.Round(time.Millisecond))
}

// WaitReplicated returns once the bucket has the commit with the given LSN, or
// with no remote once it is synced. It waits for as long as ctx allows.
func (v *Volume) WaitReplicated(ctx context.Context, lsn LSN) error {
	if ordered := v.ordered(); lsn > ordered {
		return fmt.Errorf("there is no commit %d to wait for: the head is %d; pass a receipt's LSN", lsn, ordered)
	}
	return v.reach(ctx, v.fenced, lsn)
}

func (v *Volume) ordered() LSN { return LSN(v.orderedLSN.Load()) }

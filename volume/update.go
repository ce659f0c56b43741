package volume

import (
	"context"
	"errors"
	"sync"
	"time"
)

const (
	// conflictsBeforeTurn is how often Update tries its luck before it asks others to wait.
	conflictsBeforeTurn = 3
	// A turn that runs out is followed by one twice as long, so a slow closure gets through too.
	firstTurnLimit = 100 * time.Millisecond
	maxTurnLimit   = 10 * time.Second
)

// Update runs fn in a transaction, commits what it wrote, and returns once that
// is acknowledged. If fn returns an error, nothing is written and Update returns it.
//
// On a conflict fn runs again, so it must have no effect outside the
// transaction. fn may read commits that are not acknowledged yet; Update waits
// for them before it returns, even if fn wrote nothing or failed.
func (v *Volume) Update(ctx context.Context, fn func(*Tx) error) (Receipt, error) {
	pending, err := v.transact(ctx, fn)
	if err != nil {
		return Receipt{}, err
	}
	return pending.Wait(ctx)
}

// transact is Update up to the ordering of its commit.
func (v *Volume) transact(ctx context.Context, fn func(*Tx) error) (Pending, error) {
	var t *turn
	defer func() { t.end() }()
	limit := firstTurnLimit
	for conflicts := 0; ; conflicts++ {
		if conflicts >= conflictsBeforeTurn && t.ended() {
			var err error
			if t, err = v.takeTurn(ctx, limit); err != nil {
				return Pending{}, err
			}
			limit = min(2*limit, maxTurnLimit)
		}
		pending, failure, err := v.attempt(ctx, t, fn)
		if failure == nil && err != nil && !errors.Is(err, errRetry) && !errors.Is(err, ErrUnavailable) {
			failure = err // the caller may act on what fn read after a refusal too, such as ErrDuplicateJob
		}
		if failure != nil {
			t.end()
			if _, err := pending.Wait(ctx); err != nil {
				return Pending{}, err
			}
			return Pending{}, failure
		}
		if !errors.Is(err, errRetry) {
			return pending, err
		}
	}
}

// attempt runs fn once. failure is fn's own error. Either error comes with what fn read.
func (v *Volume) attempt(ctx context.Context, t *turn, fn func(*Tx) error) (_ Pending, failure, err error) {
	tx, err := v.Begin(ctx)
	if err != nil {
		return Pending{}, nil, err
	}
	defer tx.Discard()
	tx.d.final, tx.d.turn, tx.managed = false, t, true
	if failure = fn(tx); tx.sawTwoStates() {
		return Pending{}, nil, errRetry
	}
	if failure != nil {
		return tx.Discard(), failure, nil
	}
	tx.managed = false
	pending, err := tx.Submit()
	if err != nil {
		pending = tx.Discard()
	}
	return pending, nil, err
}

// turn is a short spell in which other writers of pages and marks wait. A nil turn has ended.
type turn struct {
	over  chan struct{}
	timer *time.Timer
	leave func()
}

func (v *Volume) takeTurn(ctx context.Context, limit time.Duration) (*turn, error) {
	if err := v.turns.Acquire(ctx, 1); err != nil {
		return nil, contextError(ctx)
	}
	t := &turn{over: make(chan struct{})}
	t.leave = sync.OnceFunc(func() {
		v.lock()
		v.turn = nil
		v.mu.Unlock()
		close(t.over)
		v.turns.Release(1)
	})
	v.lock()
	v.turn = t
	v.mu.Unlock()
	t.timer = time.AfterFunc(limit, t.leave)
	return t, nil
}

func (t *turn) end() {
	if t != nil {
		t.timer.Stop()
		t.leave()
	}
}

func (t *turn) ended() bool {
	if t == nil {
		return true
	}
	select {
	case <-t.over:
		return true
	default:
		return false
	}
}

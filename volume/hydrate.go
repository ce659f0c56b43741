package volume

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/graftbox/graftbox/internal/record"
	"github.com/graftbox/graftbox/internal/store"
)

// hydration is the filling in of a lazily restored volume's pages.
type hydration struct {
	wanted chan struct{} // closed to start it
	start  func()
	done   chan struct{}
}

func newHydration() hydration {
	wanted := make(chan struct{})
	return hydration{wanted: wanted, start: sync.OnceFunc(func() { close(wanted) }), done: make(chan struct{})}
}

// Hydrate returns once every page of a restored volume is in its directory. That
// happens in the background anyway, and reads work in the meantime.
func (v *Volume) Hydrate(ctx context.Context) error {
	if err := v.usable(ctx); err != nil || v.store.Newest().Base == nil {
		return err
	}
	if v.base == nil {
		return errNoBase
	}
	v.hydration.start()
	return v.await(ctx, v.hydration.done)
}

// hydrate keeps at it through outages and a full disk. Pages that are gone or damaged stop the volume.
func (v *Volume) hydrate(ctx context.Context) {
	if v.await(ctx, v.hydration.wanted) != nil {
		return
	}
	_, err := backoff.Retry(ctx, func() (struct{}, error) {
		err := v.copyBase(ctx)
		if errors.Is(err, ErrExpired) || errors.Is(err, ErrCorrupt) {
			err = backoff.Permanent(err)
		}
		return struct{}{}, err
	}, backoff.WithMaxElapsedTime(0), backoff.WithNotify(func(err error, wait time.Duration) {
		v.cfg.Logger.Warn("fetching the restored pages failed", "error", err, "retry_in", wait)
	}))
	if err == nil {
		close(v.hydration.done)
	} else if ctx.Err() == nil {
		v.fail(err)
	}
}

// copyBase copies the rest of the Base into the store, in batches that each record how far it has come.
func (v *Volume) copyBase(ctx context.Context) error {
	var pages []record.Page
	var bytes int64
	save := func(last PageIdx) error {
		v.storeMu.Lock()
		defer v.storeMu.Unlock()
		if free := v.diskFree(); free < v.cfg.reserveBytes {
			return v.diskFull(free, v.cfg.reserveBytes)
		}
		err := v.writeStore(func(b *store.Batch) { b.Hydrate(pages, last) }, nil)
		clear(pages)
		pages, bytes = pages[:0], 0
		return err
	}
	for page, err := range v.base.Scan(ctx, v.store.Newest().Hydrated, MaxPageIdx) {
		if err != nil {
			return err
		}
		if bytes >= v.cfg.CheckpointBytes/2 {
			if err := save(page.Idx - 1); err != nil {
				return err
			}
		}
		if !page.Deleted {
			pages, bytes = append(pages, page), bytes+revisionOverheadBytes+int64(len(page.Data))
		}
	}
	if ctx.Err() != nil { // a scan that was cut short must never pass for a whole one
		return ctx.Err()
	}
	return save(MaxPageIdx)
}

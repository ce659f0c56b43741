package volume

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
)

const (
	// closeTimeout bounds how long Close waits for the bucket.
	closeTimeout = 10 * time.Second
	// diskGrace is how long past its deadline Shutdown waits for the directory to be closed.
	diskGrace = 10 * time.Second
)

type closing struct {
	once          sync.Once
	done          chan struct{}
	err           error
	shadowStarted bool
}

// Close is Shutdown with a deadline of ten seconds.
func (v *Volume) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	return v.Shutdown(ctx)
}

// Shutdown refuses new commits, finishes those that are ordered, releases the
// remote and closes the directory. When ctx ends it stops waiting for the
// bucket and says so; the next opening sends what is left. Calling it again
// returns the same result.
func (v *Volume) Shutdown(ctx context.Context) error {
	c := &v.closing
	c.once.Do(func() {
		go func() {
			c.err = v.shutdown(ctx)
			close(c.done)
		}()
	})
	select {
	case <-c.done:
		return c.err
	case <-ctx.Done():
	}
	select {
	case <-c.done:
		return c.err
	case <-time.After(diskGrace):
		return fmt.Errorf("%s is still being closed, because its disk does not answer: %w", v.cfg.Dir, ctx.Err())
	}
}

func (v *Volume) shutdown(ctx context.Context) error {
	err := v.quiesce(ctx)
	if v.Err() == nil && !v.inspecting() {
		err = errors.Join(err, v.saveForClose())
	} else if errors.Is(v.Err(), ErrFenced) {
		err = errors.Join(err, v.saveFenced())
	}
	v.stop(ErrClosed)
	return errors.Join(err, v.release())
}

// abandon undoes an opening that failed.
func (v *Volume) abandon(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, closeTimeout)
	defer cancel()
	_ = v.quiesce(ctx) // the opening's own error says more
	return v.release()
}

// quiesce ends everything that writes.
func (v *Volume) quiesce(ctx context.Context) (err error) {
	v.lock()
	v.refusal, v.closed = ErrClosed, true
	last := v.open
	if last == nil {
		last = v.writing
	}
	v.mu.Unlock()
	if last != nil {
		err = v.finish(context.Background(), last, v.ordered())
	}
	if v.closing.shadowStarted {
		err = errors.Join(err, v.cfg.Shadow.Stop(ctx))
	}
	v.stopBackground()
	return errors.Join(err, v.background.Wait())
}

// saveForClose leaves the next opening nothing to replay, if all is acknowledged.
func (v *Volume) saveForClose() error {
	if v.acked.lsn() == v.ordered() {
		if err := v.checkpoint(context.Background()); err != nil {
			return err
		}
	}
	if _, err := v.tidy(false); err != nil || v.cfg.Shadow == nil {
		return err
	}
	return v.saveFenced()
}

// saveFenced lets the next opening tell acknowledged commits from the rest, should the bucket lose some.
func (v *Volume) saveFenced() error {
	return v.identity.update(func(id *identity) { id.fencedAtClose = v.fenced.lsn() })
}

func (v *Volume) release() error { return errors.Join(v.closeFiles(), v.dirLock.Close()) }

func (v *Volume) closeFiles() (err error) {
	if v.log != nil {
		err = v.log.Close()
	}
	if v.store != nil {
		err = errors.Join(err, v.store.Close())
	}
	return err
}

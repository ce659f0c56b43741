package worker

import (
	"context"
	"sync"
	"time"
)

// jobContext is a handler's context. The real one, with its timer, is made at
// its first use: that is much of what a quick job would otherwise cost.
type jobContext struct {
	parent   context.Context
	deadline time.Time // zero for none

	mu       sync.Mutex
	made     context.Context
	cancel   context.CancelFunc
	released bool
}

func (c *jobContext) real() context.Context {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.made == nil {
		if c.deadline.IsZero() {
			c.made, c.cancel = context.WithCancel(c.parent)
		} else {
			c.made, c.cancel = context.WithDeadline(c.parent, c.deadline)
		}
		if c.released {
			c.cancel()
		}
	}
	return c.made
}

func (c *jobContext) Deadline() (time.Time, bool) { return c.deadline, !c.deadline.IsZero() }
func (c *jobContext) Done() <-chan struct{}       { return c.real().Done() }
func (c *jobContext) Err() error                  { return c.real().Err() }
func (c *jobContext) Value(key any) any           { return c.real().Value(key) }

// release ends the context once its handler has returned.
func (c *jobContext) release() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.released = true; c.cancel != nil {
		c.cancel()
	}
}

// interrupt ends the context under its handler.
func (c *jobContext) interrupt() {
	c.real()
	c.release()
}

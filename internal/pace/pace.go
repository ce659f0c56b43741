package pace

import (
	"context"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// Bell wakes one goroutine. Rings that come before it listens merge into one.
type Bell chan struct{}

// NewBell returns a Bell that has not been rung.
func NewBell() Bell { return make(Bell, 1) }

// Ring never blocks.
func (b Bell) Ring() {
	select {
	case b <- struct{}{}:
	default:
	}
}

// Sleep returns false if ctx ends first.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// Backoff returns jittered waits that double from first up to about longest.
func Backoff(first, longest time.Duration) *backoff.ExponentialBackOff {
	return &backoff.ExponentialBackOff{InitialInterval: first, MaxInterval: longest, Multiplier: 2, RandomizationFactor: 0.25}
}

// Retries returns the waits between tries at a service that is away.
func Retries() *backoff.ExponentialBackOff { return Backoff(20*time.Millisecond, time.Second) }

package worker

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
)

// Monitor follows one Run at a time, through Observe. Its zero value is ready,
// and its methods may be called from any goroutine.
type Monitor struct {
	done, failed, snoozed, dead atomic.Uint64
	overdue                     atomic.Int64

	mu       sync.Mutex
	failures [loops]error
}

// Stats counts how attempts have ended.
type Stats struct {
	Done uint64
	// Failed attempts will be followed by another. Dead ones will not.
	Failed, Dead uint64
	Snoozed      uint64
}

// Stats returns the counts so far.
func (m *Monitor) Stats() Stats {
	return Stats{Done: m.done.Load(), Failed: m.failed.Load(), Dead: m.dead.Load(), Snoozed: m.snoozed.Load()}
}

// Health is nil while the worker's own reads, renewals and reports succeed and no
// handler ignores its time-out. It sends the bus nothing, so a server that answers
// a ping while the worker's connection hangs does not deceive it.
func (m *Monitor) Health() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	err := errors.Join(m.failures[:]...)
	if n := m.overdue.Load(); n > 0 {
		err = errors.Join(err, fmt.Errorf("%d handlers have outlived their time-out: they must return when their context ends", n))
	}
	return err
}

// loop names a part of the worker that talks to the bus.
type loop int

const (
	reading loop = iota
	sweeping
	renewing
	reporting
	loops
)

func (l loop) String() string {
	return [...]string{"reading jobs", "claiming jobs", "renewing jobs", "reporting results"}[l]
}

// record notes how a loop's last call went, and returns whether the worker as a
// whole has just begun or ceased to fail.
func (m *Monitor) record(l loop, err error) (changed bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	before := m.failing()
	if err != nil {
		err = fmt.Errorf("%v: %w", l, err)
	}
	m.failures[l] = err
	return before != m.failing()
}

func (m *Monitor) failing() bool {
	for _, err := range m.failures {
		if err != nil {
			return true
		}
	}
	return false
}

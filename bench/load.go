package main

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	// warmUpShare of a trial's length goes before it, untimed.
	warmUpShare = 10
	// maxOvertime bounds, as a multiple of its length, a trial that waits for load.enough.
	maxOvertime = 10
)

// A load is a closed loop: each caller starts an operation when its last has returned.
type load struct {
	callers int
	// caller returns the operation of the i-th caller.
	caller func(i int) func() error
	// length multiplies -duration. Zero is one.
	length int
	// timeEvery spares very quick operations the clock, by timing one in so many. Zero is all.
	timeEvery int
	// enough, if set, keeps the load going past its length until it reports true.
	enough func() bool
}

// drive runs a load, notes its rate and latency, and returns how many operations
// it made, those of the warm-up included.
func (t *trial) drive(l load) int {
	length := t.Duration * time.Duration(max(l.length, 1))
	operations := l.operations()
	warmUp := t.loop(operations, l.timeEvery, new(histogram), func() { time.Sleep(length / warmUpShare) })
	var count int
	latency := new(histogram)
	elapsed := t.measure(func() {
		count = t.loop(operations, l.timeEvery, latency, func() {
			deadline := time.Now().Add(maxOvertime * length)
			time.Sleep(length)
			for l.enough != nil && t.Scale >= 1 && !l.enough() && time.Now().Before(deadline) {
				time.Sleep(length / 4)
			}
		})
	})
	t.Sample[rate] = float64(count) / elapsed.Seconds()
	t.recordLatency(latency)
	return warmUp + count
}

func (l load) operations() []func() error {
	operations := make([]func() error, l.callers)
	for i := range operations {
		operations[i] = l.caller(i)
	}
	return operations
}

// loop repeats each operation in a goroutine of its own until wait returns, and
// counts them. Each runs at least once.
func (t *trial) loop(operations []func() error, timeEvery int, latency *histogram, wait func()) int {
	var (
		group errgroup.Group
		stop  atomic.Bool
		total atomic.Int64
	)
	epoch := time.Now() // time.Since reads one clock, and time.Now two
	for _, operation := range operations {
		group.Go(func() (err error) {
			count, untimed := int64(0), 0
			for ; err == nil && (count == 0 || !stop.Load()); count++ {
				if untimed > 0 {
					untimed--
					err = operation()
					continue
				}
				start := time.Since(epoch)
				err = operation()
				latency.add(time.Since(epoch) - start)
				untimed = timeEvery - 1
			}
			total.Add(count)
			return err
		})
	}
	wait()
	stop.Store(true)
	t.must(group.Wait())
	return int(total.Load())
}

// spread shares the operations numbered 0 to n-1 among some callers, and waits for them.
func (t *trial) spread(n, callers int, operation func(i int) error) {
	group, ctx := errgroup.WithContext(t.ctx)
	var next atomic.Int64
	for range callers {
		group.Go(func() error {
			for i := int(next.Add(1)) - 1; i < n; i = int(next.Add(1)) - 1 {
				if err := operation(i); err != nil || ctx.Err() != nil {
					return err
				}
			}
			return nil
		})
	}
	t.must(group.Wait())
}

// background runs fn until the trial ends or stop is called, and fails the trial if fn does.
func (t *trial) background(fn func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(t.ctx)
	var running sync.WaitGroup
	running.Go(func() {
		if err := fn(ctx); err != nil && ctx.Err() == nil {
			t.abort(err)
		}
	})
	stop = func() {
		cancel()
		running.Wait()
		t.must(context.Cause(t.ctx))
	}
	t.Cleanup(stop)
	return stop
}

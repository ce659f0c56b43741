package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"runtime/pprof"
	"slices"
	"time"
)

// A trial is one contender's turn, as its own process sees it. Like a testing.T,
// it ends at the first failure, which only its own goroutine may report.
type trial struct {
	assignment
	outcome
	ctx context.Context
	// abort is how another goroutine fails the trial.
	abort    context.CancelCauseFunc
	cleanups []func()
}

func newTrial() *trial {
	t := &trial{outcome: outcome{Sample: sample{}}}
	t.ctx, t.abort = context.WithCancelCause(context.Background())
	return t
}

// run calls body and then the clean-ups, each in a goroutine that Fatalf may end.
func (t *trial) run(body func()) {
	step := func(fn func()) {
		done := make(chan struct{})
		go func() {
			defer close(done)
			fn()
		}()
		<-done
	}
	step(body)
	for _, cleanup := range slices.Backward(t.cleanups) {
		step(cleanup)
	}
}

func (t *trial) Helper() {}

func (t *trial) Cleanup(fn func()) { t.cleanups = append(t.cleanups, fn) }

func (t *trial) Fatalf(format string, args ...any) {
	if t.Failed == "" {
		t.Failed = fmt.Sprintf(format, args...)
	}
	runtime.Goexit()
}

func (t *trial) Skipf(format string, args ...any) {
	t.Skipped = fmt.Sprintf(format, args...)
	runtime.Goexit()
}

func (t *trial) Setenv(key, value string) { t.must(os.Setenv(key, value)) }

// TempDir returns a new directory, which the parent removes.
func (t *trial) TempDir() string {
	dir, err := os.MkdirTemp(t.dir(), "")
	t.must(err)
	return dir
}

func (t *trial) must(err error) {
	if err != nil {
		t.Fatalf("%v", cmp.Or(context.Cause(t.ctx), err))
	}
}

// expect fails the trial if the work that was counted is not all there.
func (t *trial) expect(what string, got, want int) {
	if got != want {
		t.Fatalf("found %d %s, expected %d", got, what, want)
	}
}

// await polls until done reports true.
func (t *trial) await(what string, done func() bool) {
	for deadline := time.Now().Add(trialTimeout / 2); !done(); time.Sleep(time.Millisecond) {
		t.must(t.ctx.Err())
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// scaled applies -scale to a size.
func (t *trial) scaled(n int) int { return max(1, int(float64(n)*t.Scale)) }

// measure times the part of a trial that counts, and takes its memory and
// profiles. Setting up and checking stay outside.
func (t *trial) measure(work func()) time.Duration {
	debug.FreeOSMemory()
	t.must(resetPeakMemory())
	if t.Profile != "" && t.Contender == subject {
		defer t.profile()()
	}
	start := time.Now()
	work()
	elapsed := time.Since(start)
	t.must(readMemory(t.Sample))
	return elapsed
}

// profile starts a CPU profile. Calling stop ends it and adds a heap profile.
func (t *trial) profile() (stop func()) {
	create := func(kind string) *os.File {
		f, err := os.Create(filepath.Join(t.Profile, t.Row+"."+kind+".prof"))
		t.must(err)
		t.Cleanup(func() { t.must(f.Close()) })
		return f
	}
	t.must(pprof.StartCPUProfile(create("cpu")))
	return func() {
		pprof.StopCPUProfile()
		runtime.GC()
		t.must(pprof.WriteHeapProfile(create("heap")))
	}
}

func (t *trial) recordLatency(h *histogram) {
	t.Sample[p50], t.Sample[p99] = h.quantile(0.5), h.quantile(0.99)
}

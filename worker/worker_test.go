package worker_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/graftbox/graftbox/branded"
	"github.com/graftbox/graftbox/bus"
	"github.com/graftbox/graftbox/internal/busfault"
	"github.com/graftbox/graftbox/internal/record"
	"github.com/graftbox/graftbox/worker"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var errFailed = errors.New("it failed")

// lane stands in for a committer.
type lane struct {
	t   *testing.T
	bus bus.Bus
	bus.Lane
	top bus.LSN
}

func newLane(t *testing.T, b bus.Bus) *lane {
	group, err := branded.Mint("VOL")
	require.NoError(t, err)
	l := &lane{t: t, bus: b, Lane: bus.Lane{Queue: "q", Group: group}}
	require.NoError(t, b.Rebuild(t.Context(), l.Lane, bus.Stamp{}))
	return l
}

// inBubble runs a test on a fake clock, with one lane on an in-process bus.
func inBubble(t *testing.T, test func(*testing.T, *lane)) {
	synctest.Test(t, func(t *testing.T) { test(t, newLane(t, bus.NewMemory())) })
}

// admit adds a job for each name.
func (l *lane) admit(names ...string) {
	for _, name := range names {
		lsn := max(l.top+1, record.OutboxBase)
		job, _ := branded.New("JOB", uint64(lsn))
		entry := bus.Entry{LSN: lsn, Job: job, Name: name, Headers: map[string]string{"trace": name}}
		_, err := l.bus.Admit(l.t.Context(), l.Lane, bus.Stamp{}, l.top, []bus.Entry{entry})
		require.NoError(l.t, err)
		l.top = lsn
	}
}

func (l *lane) state() bus.State {
	state, err := l.bus.Inspect(l.t.Context(), l.Lane, bus.Stamp{})
	require.NoError(l.t, err)
	return state
}

// work runs a worker until the test ends or stop is called.
func work(t *testing.T, b bus.Bus, handler worker.Handler, options ...worker.Option) (stop func() error) {
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error, 1)
	go func() { ended <- worker.Run(ctx, b, "q", handler, options...) }()
	stop = sync.OnceValue(func() error {
		cancel()
		return <-ended
	})
	t.Cleanup(func() { _ = stop() })
	return stop
}

func (l *lane) drain(handler worker.Handler, options ...worker.Option) {
	require.NoError(l.t, worker.Run(l.t.Context(), l.bus, "q", handler, append(options, worker.UntilEmpty())...))
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// cutOff is a bus whose consumers can be silenced, or lose the reply to a read.
type cutOff struct {
	bus.Bus
	silent, loseReply atomic.Bool
}

type cutOffConsumer struct {
	bus.Consumer
	*cutOff
}

func (c *cutOff) Join(m bus.Membership) bus.Consumer { return cutOffConsumer{c.Bus.Join(m), c} }
func (c cutOffConsumer) Close() error                { return c.Consumer.Close() }

func (c cutOffConsumer) Read(ctx context.Context, limit int) ([]bus.Delivery, error) {
	deliveries, err := c.Consumer.Read(ctx, limit)
	if len(deliveries) > 0 && c.loseReply.Swap(false) {
		return nil, errFailed
	}
	return deliveries, err
}

func (c cutOffConsumer) Renew(ctx context.Context, group branded.ID, lsns []bus.LSN) ([]bus.LSN, error) {
	if c.silent.Load() {
		return nil, errFailed
	}
	return c.Consumer.Renew(ctx, group, lsns)
}

func TestConcurrencyIsBoundedAndReached(t *testing.T) {
	inBubble(t, func(t *testing.T, l *lane) {
		l.admit(make([]string, 100)...)
		var mu sync.Mutex
		running, peak := 0, 0
		l.drain(func(context.Context, worker.Job) error {
			mu.Lock()
			running++
			peak = max(peak, running)
			mu.Unlock()
			time.Sleep(100 * time.Millisecond)
			mu.Lock()
			defer mu.Unlock()
			running--
			return nil
		}, worker.Concurrency(7))
		require.Equal(t, 7, peak)
		require.Len(t, l.state().Reports, 100)
	})
}

func TestFailuresBackOffUntilTheJobIsDead(t *testing.T) {
	inBubble(t, func(t *testing.T, l *lane) {
		l.admit("")
		var monitor worker.Monitor
		start := time.Now()
		var seen []string
		l.drain(func(_ context.Context, job worker.Job) error {
			seen = append(seen, fmt.Sprint(job.Attempt, " at ", time.Since(start).Round(time.Second)))
			return errFailed
		}, worker.MaxAttempts(3), worker.Observe(&monitor), worker.Backoff(func(n int) time.Duration { return time.Duration(n) * 10 * time.Second }))
		require.Equal(t, []string{"1 at 0s", "2 at 10s", "3 at 30s"}, seen)
		report := l.state().Reports[0]
		require.Equal(t, bus.Report{Ref: report.Ref, Dead: true, Attempts: 3, Reason: "it failed"}, report)
		require.Equal(t, worker.Stats{Failed: 2, Dead: 1}, monitor.Stats())
	})
}

func TestTheDefaultBackoffDoublesWithJitterUpToAnHour(t *testing.T) {
	for attempt, want := range map[int]time.Duration{0: time.Second / 2, 1: time.Second / 2, 4: 4 * time.Second, 14: time.Hour, 1 << 30: time.Hour} {
		require.InEpsilon(t, want, worker.DefaultBackoff(attempt), 0.2501, attempt)
	}
	require.NotEqual(t, worker.DefaultBackoff(9), worker.DefaultBackoff(9))
}

type brokenError struct{ text string }

func (e *brokenError) Error() string { return e.text }

func TestEveryWayToFailIsContained(t *testing.T) {
	inBubble(t, func(t *testing.T, l *lane) {
		l.admit("permanent", "panic", "exit", "timeout", "nil error", "long", "fine")
		l.drain(func(ctx context.Context, job worker.Job) error {
			switch job.Name {
			case "permanent":
				return fmt.Errorf("wrapped: %w", worker.Permanent(errFailed))
			case "panic":
				panic("boom")
			case "exit":
				runtime.Goexit()
			case "timeout":
				<-ctx.Done()
				return ctx.Err()
			case "nil error":
				return worker.Permanent((*brokenError)(nil))
			case "long":
				return worker.Permanent(errors.New(strings.Repeat("é", 1<<20)))
			}
			return worker.Permanent(nil)
		}, worker.MaxAttempts(2), worker.Timeout(time.Second), worker.Concurrency(1))
		got := make([]string, 7)
		for _, r := range l.state().Reports {
			got[r.LSN-record.OutboxBase] = fmt.Sprintf("%v %d %.38s", r.Dead, r.Attempts, r.Reason)
			require.LessOrEqual(t, len(r.Reason), 1024)
		}
		require.Equal(t, []string{
			"true 1 wrapped: it failed", "true 2 panic: boom", "true 1 the handler ended its goroutine withou",
			"true 2 timed out after 1s: context deadline e", "true 1 panic in the back-off function or an e",
			"true 1 " + strings.Repeat("é", 38), "false 0 ",
		}, got)
	})
}

func TestASnoozeUsesNoAttempt(t *testing.T) {
	inBubble(t, func(t *testing.T, l *lane) {
		l.admit("")
		start := time.Now()
		l.drain(func(_ context.Context, job worker.Job) error {
			assert.Equal(t, 1, job.Attempt)
			if time.Since(start) < 30*time.Second {
				return worker.Snooze(10 * time.Second)
			}
			return nil
		}, worker.MaxAttempts(1))
		require.False(t, l.state().Reports[0].Dead)
	})
}

func TestALongJobOfALiveWorkerIsNotStolen(t *testing.T) {
	inBubble(t, func(t *testing.T, l *lane) {
		l.admit("")
		var runs atomic.Int32
		for range 2 {
			work(t, l.bus, func(context.Context, worker.Job) error {
				runs.Add(1)
				time.Sleep(5 * worker.DefaultClaimTimeout)
				return nil
			})
		}
		pass(6 * worker.DefaultClaimTimeout)
		require.EqualValues(t, 1, runs.Load())
		require.Len(t, l.state().Reports, 1)
	})
}

func TestASilentWorkersJobIsReclaimedAndItsLateResultIgnored(t *testing.T) {
	inBubble(t, func(t *testing.T, l *lane) {
		l.admit("")
		stalled := &cutOff{Bus: l.bus}
		stalled.silent.Store(true)
		var interrupted atomic.Bool
		work(t, stalled, func(ctx context.Context, _ worker.Job) error {
			<-ctx.Done()
			interrupted.Store(true)
			return worker.Permanent(errFailed)
		})
		synctest.Wait()
		var attempt atomic.Int64
		work(t, l.bus, func(_ context.Context, job worker.Job) error {
			attempt.Store(int64(job.Attempt))
			time.Sleep(time.Minute)
			return nil
		})
		pass(worker.DefaultClaimTimeout - time.Second)
		require.Zero(t, attempt.Load())
		pass(2 * time.Second)
		require.EqualValues(t, 2, attempt.Load())

		stalled.silent.Store(false)
		pass(2 * time.Second)
		require.True(t, interrupted.Load())
		require.Empty(t, l.state().Reports)
		pass(time.Minute)
		require.Len(t, l.state().Reports, 1)
		require.False(t, l.state().Reports[0].Dead)
	})
}

func TestAJobThatKillsItsWorkersRunsOutOfAttempts(t *testing.T) {
	inBubble(t, func(t *testing.T, l *lane) {
		l.admit("")
		_, err := l.bus.Join(bus.Membership{Queue: "q", Name: "first victim"}).Read(t.Context(), 1)
		require.NoError(t, err)
		pass(time.Second)
		_, err = l.bus.Join(bus.Membership{Queue: "q", Name: "second victim"}).Claim(t.Context(), bus.ClaimRequest{Limit: 1, Idle: time.Second})
		require.NoError(t, err)
		l.drain(func(context.Context, worker.Job) error {
			t.Error("it ran a third time")
			return nil
		}, worker.MaxAttempts(2))
		report := l.state().Reports[0]
		require.True(t, report.Dead)
		require.Equal(t, 2, report.Attempts)
	})
}

func TestALostReplyOrAnOutageUsesNoAttempt(t *testing.T) {
	inBubble(t, func(t *testing.T, l *lane) {
		l.admit("")
		lossy := &cutOff{Bus: l.bus}
		lossy.loseReply.Store(true)
		var runs atomic.Int32
		var monitor worker.Monitor
		handler := func(_ context.Context, job worker.Job) error {
			runs.Add(1)
			time.Sleep(3 * time.Minute)
			return nil
		}
		work(t, lossy, handler, worker.MaxAttempts(1), worker.Observe(&monitor))
		pass(2 * time.Second)
		require.EqualValues(t, 1, runs.Load())
		work(t, l.bus, handler, worker.MaxAttempts(1))

		busfault.Of(l.bus).Fail(errFailed)
		pass(time.Minute)
		require.ErrorIs(t, monitor.Health(), errFailed)
		busfault.Of(l.bus).Fail(nil)
		pass(3 * time.Minute)
		require.NoError(t, monitor.Health())
		require.EqualValues(t, 1, runs.Load())
		require.False(t, l.state().Reports[0].Dead)
	})
}

func TestAStopLetsHandlersFinishAndHandsTheRestBack(t *testing.T) {
	inBubble(t, func(t *testing.T, l *lane) {
		l.admit("short", "endless", "waiting")
		stop := work(t, l.bus, func(ctx context.Context, job worker.Job) error {
			if job.Name == "short" {
				time.Sleep(time.Second)
			} else {
				<-ctx.Done()
			}
			return ctx.Err()
		}, worker.Concurrency(2))
		synctest.Wait()
		start := time.Now()
		require.NoError(t, stop())
		require.Equal(t, worker.DefaultGracePeriod, time.Since(start))
		state := l.state()
		require.Equal(t, []int{1, 0}, []int{len(state.Reports), state.Pending})

		var rest []string
		l.drain(func(_ context.Context, job worker.Job) error {
			rest = append(rest, fmt.Sprint(job.Name, job.Attempt))
			return nil
		}, worker.Concurrency(1))
		require.ElementsMatch(t, []string{"endless1", "waiting1"}, rest)
	})
}

func TestAHandlerThatIgnoresItsContextIsGivenUp(t *testing.T) {
	inBubble(t, func(t *testing.T, l *lane) {
		l.admit("")
		release := make(chan struct{})
		defer close(release)
		var monitor worker.Monitor
		stop := work(t, l.bus, func(context.Context, worker.Job) error {
			<-release
			return nil
		}, worker.Timeout(time.Second), worker.Observe(&monitor))
		pass(10 * time.Second)
		require.ErrorContains(t, monitor.Health(), "outlived")
		l.drain(func(context.Context, worker.Job) error { return nil })
		require.Len(t, l.state().Reports, 1)
		require.ErrorContains(t, stop(), "still run")
	})
}

func TestJobsTakenAheadAreHandedBackWhenTheWorkerSlowsDown(t *testing.T) {
	inBubble(t, func(t *testing.T, l *lane) {
		l.admit(make([]string, 100)...)
		l.admit("slow")
		l.admit(make([]string, 100)...)
		work(t, l.bus, func(_ context.Context, job worker.Job) error {
			if job.Name == "slow" {
				time.Sleep(time.Minute)
			}
			return nil
		}, worker.Concurrency(1), worker.GracePeriod(time.Hour))
		synctest.Wait()
		work(t, l.bus, func(context.Context, worker.Job) error { return nil })
		pass(4 * time.Second)
		require.Len(t, l.state().Reports, 200)
	})
}

func TestAQuietLaneIsNotStarvedByABusyOne(t *testing.T) {
	inBubble(t, func(t *testing.T, busy *lane) {
		busy.admit(make([]string, 500)...)
		quiet := newLane(t, busy.bus)
		quiet.admit(make([]string, 5)...)
		work(t, busy.bus, func(context.Context, worker.Job) error {
			time.Sleep(time.Second)
			return nil
		}, worker.Concurrency(1))
		pass(11 * time.Second)
		require.Len(t, quiet.state().Reports, 5)
	})
}

func TestOnlyGroupLeavesOtherLanesAlone(t *testing.T) {
	inBubble(t, func(t *testing.T, mine *lane) {
		other := newLane(t, mine.bus)
		mine.admit("traced")
		other.admit("")
		type key struct{}
		mine.drain(func(ctx context.Context, job worker.Job) error {
			assert.Equal(t, "traced", ctx.Value(key{}))
			assert.Equal(t, mine.Group, job.Group)
			return nil
		}, worker.OnlyGroup(mine.Group), worker.Context(func(ctx context.Context, job worker.Job) context.Context {
			return context.WithValue(ctx, key{}, job.Headers["trace"])
		}))
		require.Len(t, mine.state().Reports, 1)
		require.Zero(t, other.state().Delivered)
	})
}

func TestOrderedWorkersKeepEachNameInOrder(t *testing.T) {
	inBubble(t, func(t *testing.T, l *lane) { checkOrder(t, l, l.bus, l.bus, l.bus) })
}

// checkOrder runs one worker on each bus, with a handler that often fails.
func checkOrder(t *testing.T, l *lane, buses ...bus.Bus) {
	const jobs, names = 300, 10
	random := rand.New(rand.NewPCG(1, 2))
	for range jobs {
		l.admit(fmt.Sprint(random.IntN(names)))
	}
	var mu sync.Mutex
	running, last, peak, done := make(map[string]bool), make(map[string]bus.LSN), 0, 0
	finished := make(chan struct{})
	handler := func(_ context.Context, job worker.Job) error {
		mu.Lock()
		assert.False(t, running[job.Name], "two jobs of one name at once")
		assert.Greater(t, job.LSN, last[job.Name])
		running[job.Name] = true
		peak = max(peak, len(running))
		mu.Unlock()
		time.Sleep(2 * time.Millisecond)
		mu.Lock()
		defer mu.Unlock()
		delete(running, job.Name)
		if job.Attempt == 1 && random.IntN(5) == 0 {
			return errFailed
		}
		last[job.Name] = job.LSN
		if done++; done == jobs {
			close(finished)
		}
		return nil
	}
	for _, b := range buses {
		work(t, b, handler, worker.Ordered(), worker.Concurrency(2), worker.Backoff(func(int) time.Duration { return 5 * time.Millisecond }))
	}
	select {
	case <-finished:
	case <-time.After(time.Minute):
		t.Fatal("the jobs did not finish")
	}
	require.Greater(t, peak, 2, "names run in parallel across workers")
}

func TestBadArgumentsAreRefused(t *testing.T) {
	b, handler := bus.NewMemory(), func(context.Context, worker.Job) error { return nil }
	require.ErrorContains(t, worker.Run(t.Context(), b, "a{b}", handler), "queue name")
	require.ErrorContains(t, worker.Run(t.Context(), b, "q", nil), "handler")
	require.ErrorContains(t, worker.Run(t.Context(), nil, "q", handler), "bus")
	for want, option := range map[string]worker.Option{
		"concurrency": worker.Concurrency(0), "max attempts": worker.MaxAttempts(0), "timeout": worker.Timeout(-1),
		"claim timeout": worker.ClaimTimeout(0), "grace period": worker.GracePeriod(-1), "back-off": worker.Backoff(nil),
	} {
		require.ErrorContains(t, worker.Run(t.Context(), b, "q", handler, option), want)
	}
	require.NoError(t, b.Close())
	require.ErrorIs(t, worker.Run(t.Context(), b, "q", handler), bus.ErrClosed)
}

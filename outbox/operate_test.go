package outbox_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/graftbox/graftbox/branded"
	"github.com/graftbox/graftbox/bus"
	"github.com/graftbox/graftbox/outbox"
	"github.com/graftbox/graftbox/volume"
	"github.com/graftbox/graftbox/worker"
	"github.com/stretchr/testify/require"
)

func TestPoisonIsParkedDurablyAndCanBeRedriven(t *testing.T) {
	x, _, client := onValkey(t, watchful)
	ctx := t.Context()
	_, err := x.RecordMany(ctx, []volume.Intent{{Queue: queue}, {Queue: queue, Payload: make([]byte, volume.MaxPayloadBytes+1)}})
	require.ErrorIs(t, err, volume.ErrTooLarge)
	require.NoError(t, client.Set(ctx, "taken", "a string", 0).Err())
	receipt := x.record(volume.Intent{Name: "a"}, volume.Intent{Name: "taken"}, volume.Intent{Name: "panic"},
		volume.Intent{Name: "b", Payload: make([]byte, volume.MaxPayloadBytes)})
	var mended atomic.Bool
	handler := func(ctx context.Context, job worker.Job) error {
		if job.Name == "panic" && !mended.Load() {
			panic("boom")
		}
		return client.RPush(ctx, job.Name, job.ID.String(), job.Attempt).Err()
	}
	x.drain(handler, worker.MaxAttempts(3), worker.Backoff(func(int) time.Duration { return 0 }))
	require.EqualValues(t, 2, client.Exists(ctx, "a", "b").Val())

	require.NoError(t, client.FlushAll(ctx).Err())
	x = x.reopen()
	dead := all(t, x.Dead(ctx, queue))
	require.Len(t, dead, 2)
	require.Contains(t, dead[0].Reason, "WRONGTYPE")
	require.Equal(t, []any{"panic: boom", 3}, []any{dead[1].Reason, dead[1].Attempts})

	mended.Store(true)
	n, err := x.Redrive(ctx, queue, receipt.JobID(2), receipt.JobID(0))
	require.ErrorIs(t, err, outbox.ErrNoJob)
	require.ErrorContains(t, err, receipt.JobID(0).String())
	require.Equal(t, 1, n)
	n, err = x.RedriveAll(ctx, queue)
	require.NoError(t, err)
	require.Equal(t, 1, n)
	x.drain(handler)
	require.Equal(t, []string{receipt.JobID(2).String(), "1"}, client.LRange(ctx, "panic", 0, -1).Val())
	require.Empty(t, all(t, x.Dead(ctx, queue)))
	require.ElementsMatch(t, []string{"gb:{q}:lanes", x.key("lane"), x.key("stamp")}, client.Keys(ctx, "gb:*").Val())
}

func TestDiscardTakesJobsInEveryState(t *testing.T) {
	inBubble(t, outbox.Options{}, func(t *testing.T, x *box) {
		ctx := t.Context()
		dead := x.recordEvents(3000)
		x.drain(func(context.Context, worker.Job) error { return worker.Permanent(errFailed) })
		require.EqualValues(t, 3000, x.stats().Lane.Parked)
		rest := x.record(volume.Intent{}, volume.Intent{NotBefore: time.Now().Add(time.Hour)}, volume.Intent{})
		x.awaitPublished(3002)

		n, err := x.Discard(ctx, queue)
		require.NoError(t, err)
		require.Zero(t, n, "no ids means none")
		n, err = x.Discard(ctx, queue, dead.JobID(7), rest.JobID(0), rest.JobID(1))
		require.NoError(t, err)
		require.Equal(t, 3, n)
		n, err = x.DiscardDead(ctx, queue)
		require.NoError(t, err)
		require.Equal(t, 2999, n)

		var seen runs
		x.work(seen.handle)
		pass(2 * time.Hour)
		require.Equal(t, map[branded.ID]bool{rest.JobID(2): true}, seen.ids)
	})
}

func TestAPauseHoldsJobsThatAreOnTheBusAndSurvivesARestart(t *testing.T) {
	inBubble(t, outbox.Options{}, func(t *testing.T, x *box) {
		ctx := t.Context()
		x.recordEvents(5)
		c, running := x.take(1)
		require.NoError(t, x.Pause(ctx, queue))
		x.reportDone(c, running)
		x.record(volume.Intent{}, volume.Intent{NotBefore: time.Now().Add(time.Second)})
		x = x.reopen()
		var seen runs
		x.work(seen.handle)
		pass(time.Hour)
		require.Empty(t, seen.jobs)
		require.EqualValues(t, 5, x.stats().Ready, "the running job was settled")
		require.NoError(t, x.Health())
		require.ErrorContains(t, x.Drain(ctx, queue, succeed), "paused")
		require.Equal(t, outbox.ReplayResult{Waiting: 5}, x.replay())

		require.NoError(t, x.Resume(ctx, queue))
		pass(2 * time.Second)
		require.Len(t, seen.jobs, 6)
		require.Zero(t, x.stats().Lane.Rebuilds)
	})
}

func TestAScheduledJobComesAtItsTimeUnderANewLSN(t *testing.T) {
	inBubble(t, outbox.Options{}, func(t *testing.T, x *box) {
		start := time.Now()
		late := x.record(volume.Intent{NotBefore: start.Add(time.Hour)})
		x = x.reopen()
		arrived := make(chan worker.Job, 2)
		x.work(func(_ context.Context, job worker.Job) error {
			arrived <- job
			return nil
		})
		pass(time.Second)
		soon := x.record(volume.Intent{NotBefore: start.Add(3 * time.Second), Headers: map[string]string{"a": "b"}})
		for _, receipt := range []volume.Receipt{soon, late} {
			job := <-arrived
			require.Equal(t, receipt.JobID(0), job.ID)
			require.Greater(t, job.LSN, soon.FirstIntent)
			require.WithinRange(t, time.Now(), job.NotBefore, job.NotBefore.Add(20*time.Millisecond))
		}
	})
}

func TestNoTimerLiesBetweenACommitAndAWaitingWorker(t *testing.T) {
	inBubble(t, outbox.Options{}, func(t *testing.T, x *box) {
		var seen runs
		x.work(seen.handle)
		for i, gap := range []time.Duration{0, 0, time.Millisecond, 7 * time.Millisecond, time.Second, time.Hour} {
			pass(gap)
			x.recordEvents(1)
			synctest.Wait()
			require.Equal(t, i+1, seen.distinct())
		}
	})
}

func TestASteadyTrickleIsSettledInFewCommits(t *testing.T) {
	inBubble(t, outbox.Options{}, func(t *testing.T, x *box) {
		x.work(succeed)
		before := x.vol.Head()
		for range 1000 {
			x.recordEvents(1)
			pass(10 * time.Millisecond)
		}
		pass(time.Second)
		require.Zero(t, x.stats().Ready)
		require.Less(t, int(x.vol.Head()-before)-1000, 60)
	})
}

func TestJobsThatBackOffDoNotUseUpTheWindow(t *testing.T) {
	inBubble(t, outbox.Options{Window: 8}, func(t *testing.T, x *box) {
		x.recordEvents(100)
		x.record(volume.Intent{Name: "good"})
		x.work(func(_ context.Context, job worker.Job) error {
			if job.Name == "" {
				return worker.Snooze(time.Hour)
			}
			return nil
		})
		pass(time.Minute)
		require.Equal(t, outbox.LaneStats{Published: 101, Settled: 1, Delayed: 100}, x.stats().Lane)
		x.recordEvents(1000)
		pass(time.Minute)
		require.InDelta(t, 32*8, x.stats().Lane.Delayed, 8, "but the bus's memory stays bounded")
	})
}

func TestBacklogsInManyUnworkedQueuesStayInTheVolume(t *testing.T) {
	const window, queues = 100, 80
	inBubble(t, outbox.Options{Window: window}, func(t *testing.T, x *box) {
		intents := make([]volume.Intent, 2*window*queues)
		for i := range intents {
			intents[i].Queue = fmt.Sprint("q", i%queues)
		}
		x.record(intents[:queues]...)
		pass(time.Second)
		x.record(intents[queues:]...)
		published := func() (n uint64) {
			pass(time.Second)
			stats, err := x.Stats(t.Context())
			require.NoError(t, err)
			for _, q := range stats {
				n += q.Lane.Published
			}
			return n
		}
		require.EqualValues(t, 8*window, published())
		require.NoError(t, x.Drain(t.Context(), "q0", succeed))
		require.EqualValues(t, 8*window-window/10+2*window, published())
	})
}

func TestTheWindowIsBoundedInBytes(t *testing.T) {
	inBubble(t, outbox.Options{WindowBytes: 100 << 10}, func(t *testing.T, x *box) {
		for range 50 {
			x.record(volume.Intent{Payload: make([]byte, 10<<10)})
		}
		x.record(volume.Intent{Payload: make([]byte, 1<<20)})
		pass(time.Second)
		require.EqualValues(t, 10, x.stats().Lane.Published)
		x.drain(succeed)
	})
}

func TestOneWorkerEmptiesTheBacklogsOfManyVolumes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := bus.NewMemory()
		var boxes []*box
		for range 3 {
			x := openBox(t, b, inMemory(), outbox.Options{Window: 10})
			x.recordEvents(200)
			boxes = append(boxes, x)
		}
		synctest.Wait()
		var handled atomic.Int32
		require.NoError(t, worker.Run(t.Context(), b, queue, func(context.Context, worker.Job) error {
			handled.Add(1)
			return nil
		}, worker.UntilEmpty()))
		require.EqualValues(t, 600, handled.Load())
		for _, x := range boxes {
			require.Zero(t, x.stats().Ready)
		}
	})
}

func TestShutdownFinishesRunningJobsAndPublishesTheRest(t *testing.T) {
	inBubble(t, outbox.Options{}, func(t *testing.T, x *box) {
		ctx, worked := t.Context(), make(chan error, 1)
		go func() {
			worked <- x.Work(ctx, queue, func(context.Context, worker.Job) error {
				time.Sleep(time.Second)
				return nil
			})
		}()
		x.recordEvents(1)
		for i := range 3 {
			x.record(volume.Intent{Queue: fmt.Sprint("unworked-", i)})
		}
		pass(100 * time.Millisecond)
		x.record(volume.Intent{Queue: "unworked-0"})
		require.NoError(t, x.Shutdown(ctx))
		require.ErrorIs(t, <-worked, volume.ErrClosed)
		stats, err := x.Stats(ctx)
		require.NoError(t, err)
		require.Len(t, stats, 4)
		require.Zero(t, stats[0].Ready)
		require.EqualValues(t, 2, stats[1].Lane.Published)

		_, err = x.Replay(ctx)
		require.ErrorIs(t, err, volume.ErrClosed)
		require.NoError(t, x.Shutdown(ctx))
	})
}

func TestAReadOnlyOutboxListsAndRefuses(t *testing.T) {
	x := openBox(t, bus.NewMemory(), inMemory(), manual)
	x.recordEvents(2)
	x.volume.ReadOnly = true
	x, ctx := x.reopen(), t.Context()
	require.Len(t, all(t, x.Pending(ctx, queue)), 2)
	require.EqualValues(t, 2, x.stats().Ready)
	require.NoError(t, x.Health())
	_, replay := x.Replay(ctx)
	_, compact := x.Compact(ctx)
	_, discard := x.DiscardDead(ctx, queue)
	for _, err := range []error{replay, compact, discard, x.Pause(ctx, queue), x.Work(ctx, queue, succeed), x.Drain(ctx, queue, succeed)} {
		require.ErrorIs(t, err, volume.ErrReadOnly)
	}
	_, err := x.QueueStats(ctx, "a b")
	require.ErrorContains(t, err, "queue name")
}

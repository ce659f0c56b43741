package outbox_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/graftbox/graftbox/bus"
	"github.com/graftbox/graftbox/internal/busfault"
	"github.com/graftbox/graftbox/internal/testserver"
	"github.com/graftbox/graftbox/outbox"
	"github.com/graftbox/graftbox/volume"
	"github.com/graftbox/graftbox/worker"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
)

var watchful = outbox.Options{AuditInterval: 20 * time.Millisecond}

func onValkey(t *testing.T, options outbox.Options) (*box, *testserver.ValkeyServer, *redis.Client) {
	t.Parallel()
	server := testserver.Valkey(t)
	return openBox(t, openBus(t, server.URL), inMemory(), options), server, server.Client()
}

// consume has a Handler apply n jobs, and waits until they have left the lane.
func (x *box) consume(n int) {
	c, deliveries := x.take(n)
	before := x.stats().Lane.Settled
	for _, d := range deliveries {
		require.NoError(x.t, x.Handler(count)(x.t.Context(), worker.Job{ID: d.Job, Queue: queue, Group: d.Group, LSN: d.LSN}))
	}
	x.reportDone(c, deliveries)
	x.await("they are settled", func() bool { return x.stats().Lane.Settled >= before+uint64(n) })
}

func TestAFlushedBusIsRefilledWithNoFurtherCommit(t *testing.T) {
	x, _, client := onValkey(t, outbox.Options{})
	x.recordEvents(1000)
	x.consume(300)
	head := x.vol.Head()
	require.NoError(t, client.FlushAll(t.Context()).Err())
	x.await("the lane is back", func() bool { return client.XLen(t.Context(), x.key("lane")).Val() == 700 })
	require.Equal(t, head, x.vol.Head())
	x.drain(x.Handler(count))
	require.Equal(t, 1000, x.counter(0))
	require.EqualValues(t, 1, x.stats().Lane.Rebuilds)
}

func TestABusRestartedFromAnOlderSnapshotIsCaughtUp(t *testing.T) {
	x, server, client := onValkey(t, outbox.Options{})
	x.recordEvents(400)
	x.awaitPublished(400)
	require.NoError(t, client.Save(t.Context()).Err())
	x.recordEvents(600)
	x.awaitPublished(1000)
	x.consume(300)
	server.Kill()
	server.Start()
	x.drain(x.Handler(count))
	require.Equal(t, 1000, x.counter(0))
	x.await("the lane is empty", func() bool { return client.XLen(t.Context(), x.key("lane")).Val() == 0 })
}

// stir leaves a lane with entries in every state, under ordered mode.
func (x *box) stir() {
	var intents []volume.Intent
	for i := range 20 {
		intents = append(intents, volume.Intent{Name: fmt.Sprint(i % 4)})
	}
	x.record(intents...)
	x.awaitPublished(20)
	c := x.bus.Join(bus.Membership{Queue: queue, Name: "gone", Ordered: true})
	defer c.Close()
	got, err := c.Read(x.t.Context(), 12)
	require.NoError(x.t, err)
	require.Len(x.t, got, 4)
	require.NoError(x.t, c.Finish(x.t.Context(), x.vol.Group(), []bus.Result{
		{Ref: bus.Ref{LSN: got[0].LSN, Job: got[0].Job}, Outcome: bus.Delay, Attempts: 1, After: 50 * time.Millisecond},
	}))
}

func (x *box) requireEachEffectOnce(n int) {
	x.t.Helper()
	x.drain(x.Handler(count), worker.Ordered(), worker.ClaimTimeout(200*time.Millisecond))
	require.Equal(x.t, n, x.counter(0))
	require.Zero(x.t, x.stats().Dead)
}

func TestNoJobIsLostWithAnyPartOfALane(t *testing.T) {
	for _, part := range busfault.Parts() {
		t.Run(string(part), func(t *testing.T) {
			inBubble(t, outbox.Options{}, func(t *testing.T, x *box) {
				x.stir()
				busfault.Of(x.bus).Lose(queue, x.vol.Group(), part)
				x.requireEachEffectOnce(20)
			})
		})
	}
}

func TestNoJobIsLostToAnOutsideCommand(t *testing.T) {
	t.Parallel()
	first := uint64(volume.OutboxBase)
	commands := [][]any{
		{"XTRIM", "lane", "MAXLEN", 5}, {"XDEL", "lane", first + 1}, {"XDEL", "lane", first + 19},
		{"XACK", "lane", "workers", first + 1}, {"XGROUP DELCONSUMER", "lane", "workers", "gone"},
		{"XGROUP DESTROY", "lane", "workers"}, {"XGROUP SETID", "lane", "workers", "$"}, {"XGROUP SETID", "lane", "workers", "0"},
		{"RPUSH", "reports", "nonsense", fmt.Sprintf("done %d JOB0KHTOWnGLuC", first+1)},
	}
	for _, kind := range []string{"lane", "reports", "attempts", "delayed", "order"} {
		commands = append(commands, []any{"DEL", kind}, []any{"SET", kind, "of the wrong type"})
	}
	commands = append(commands, []any{"DEL", "stamp"})
	// Most of each case is spent waiting, so they all run at once, each in a database of its own.
	server := testserver.Valkey(t, "--databases", fmt.Sprint(len(commands)))
	var cases sync.WaitGroup
	defer cases.Wait()
	for db, command := range commands {
		cases.Go(func() {
			t.Run(fmt.Sprint(command), func(t *testing.T) {
				x := openBox(t, openBus(t, fmt.Sprint(server.URL, "/", db)), inMemory(), watchful)
				x.stir()
				var args []any
				for word := range strings.FieldsSeq(command[0].(string)) {
					args = append(args, word)
				}
				args = append(append(args, x.key(command[1].(string))), command[2:]...)
				client := redis.NewClient(&redis.Options{Addr: server.Addr, DB: db})
				defer client.Close()
				require.NoError(t, client.Do(t.Context(), args...).Err())
				x.requireEachEffectOnce(20)
			})
		})
	}
}

func TestAnAcknowledgementOrAnotherJobsIDSettlesNothing(t *testing.T) {
	inBubble(t, outbox.Options{}, func(t *testing.T, x *box) {
		x.recordEvents(2)
		c, deliveries := x.take(2)
		deliveries[0].Job = deliveries[1].Job
		x.reportDone(c, deliveries[:1])
		busfault.Of(x.bus).Lose(queue, x.vol.Group(), busfault.Consumers)
		pass(time.Minute)
		require.EqualValues(t, 2, x.stats().Ready)
		var seen runs
		x.drain(seen.handle)
		require.Equal(t, 2, seen.distinct())
	})
}

func TestASlowJobStaysWhileTheRestFlowThroughASmallWindow(t *testing.T) {
	x, _, client := onValkey(t, outbox.Options{Window: 16, AuditInterval: 20 * time.Millisecond})
	ctx, release := t.Context(), make(chan struct{})
	slow := x.recordEvents(501)
	var seen runs
	var slowRuns atomic.Int32
	x.work(func(ctx context.Context, job worker.Job) error {
		if job.ID == slow.JobID(0) {
			slowRuns.Add(1)
			<-release
		}
		if n := client.XLen(ctx, x.key("lane")).Val(); n > 2*16 { // it is refilled just before settled entries go
			t.Errorf("the lane holds %d entries", n)
		}
		return seen.handle(ctx, job)
	})
	onlySlow := func() bool {
		entries := client.XRange(ctx, x.key("lane"), "-", "+").Val()
		return len(entries) == 1 && entries[0].Values["job"] == slow.JobID(0).String()
	}
	x.await("only the slow job is left", func() bool { return x.stats().Ready == 1 && onlySlow() })
	require.Zero(t, x.stats().Settled, "the floor waits for it")

	require.NoError(t, client.XTrimMaxLen(ctx, x.key("lane"), 0).Err())
	x.await("the gap is refilled", onlySlow)
	x.await("it is delivered again", func() bool { return client.XPending(ctx, x.key("lane"), "workers").Val().Count == 1 })
	close(release)
	x.await("all are settled", func() bool { return x.stats().Ready == 0 })
	require.Equal(t, 501, seen.distinct())
	require.Equal(t, x.stats().Top, x.stats().Settled)
}

func TestARestartAdoptsWhatWasPublishedButNeverMarked(t *testing.T) {
	x, _, client := onValkey(t, outbox.Options{})
	x.recordEvents(100)
	x.awaitPublished(100)
	c, held := x.take(10)
	x = x.reopen()
	x.await("the lane is adopted", func() bool { return x.stats().Lane.Deduplicated == 100 })
	require.Zero(t, x.stats().Lane.Published)
	require.EqualValues(t, 10, client.XPending(t.Context(), x.key("lane"), "workers").Val().Count, "running jobs are undisturbed")

	// A report made while the writer is away is settled when it returns.
	x.kill()
	x.reportDone(c, held)
	x = x.reopen()
	var seen runs
	x.drain(seen.handle)
	require.Len(t, seen.jobs, 90)
	require.Zero(t, x.stats().Lane.Rebuilds)
}

func TestAHigherForeignIDIsNeverTakenForADelivery(t *testing.T) {
	x, _, client := onValkey(t, watchful)
	ctx := t.Context()
	seed := func(lsn uint64) {
		require.NoError(t, client.Do(ctx, "XADD", x.key("lane"), lsn, "job", "JOB0KHTOWnGLuC").Err())
	}
	seed(volume.OutboxBase + 1000)
	x.recordEvents(5)
	x.drain(x.Handler(count))
	require.Equal(t, 5, x.counter(0), "an unstamped lane is rebuilt")

	seed(volume.OutboxBase + 1000)
	x.recordEvents(5)
	x.await("publishing stops", func() bool { return x.Health() != nil })
	require.ErrorIs(t, x.Health(), volume.ErrDiverged)
	require.ErrorContains(t, x.Health(), "delete the key "+x.key("stamp"))
	require.EqualValues(t, 5, x.stats().Ready)

	require.NoError(t, client.Del(ctx, x.key("stamp")).Err())
	x.drain(x.Handler(count))
	require.Equal(t, 10, x.counter(0))
	require.NoError(t, x.Health())

	// One that sits on the LSN of a real intent.
	x.kill()
	x = openBox(t, x.bus, x.volume, outbox.Options{ManualDrain: true})
	next := x.recordEvents(2).FirstIntent
	require.NoError(t, x.Enqueue(ctx, queue, next))
	seed(uint64(next + 1))
	require.Equal(t, outbox.ReplayResult{Replayed: 2}, x.replay())
}

func TestRepeatedRebuildsBackOffAndShowInHealth(t *testing.T) {
	inBubble(t, outbox.Options{StallAfter: time.Hour}, func(t *testing.T, x *box) {
		x.recordEvents(1)
		for range 600 {
			pass(100 * time.Millisecond)
			busfault.Of(x.bus).Forget()
		}
		require.InDelta(t, 20, x.stats().Lane.Rebuilds, 8)
		pass(10 * time.Second)
		require.ErrorContains(t, x.Health(), "in a row")
		pass(time.Minute)
		require.NoError(t, x.Health())
	})
}

func TestARebuildDoesNotResetAttempts(t *testing.T) {
	inBubble(t, outbox.Options{}, func(t *testing.T, x *box) {
		x.recordEvents(1)
		var attempts []int
		x.drain(func(_ context.Context, job worker.Job) error {
			attempts = append(attempts, job.Attempt)
			time.AfterFunc(time.Second, func() { busfault.Of(x.bus).Lose(queue, x.vol.Group(), busfault.Stream) })
			return errFailed
		}, worker.MaxAttempts(3), worker.Backoff(func(int) time.Duration { return time.Hour }))
		require.Equal(t, []int{1, 2, 3}, attempts)
		require.EqualValues(t, 1, x.stats().Dead)
		pass(time.Second)
	})
}

func TestAnIdleLaneIsClearedOfWhatARewindBroughtBack(t *testing.T) {
	inBubble(t, outbox.Options{}, func(t *testing.T, x *box) {
		x.recordEvents(3)
		x.awaitPublished(3)
		rewind := busfault.Of(x.bus).Save()
		x.drain(succeed)
		head := x.vol.Head()
		rewind()
		pass(2 * time.Minute)
		backlog, err := x.bus.Join(bus.Membership{Queue: queue, Name: "a"}).Backlog(t.Context())
		require.NoError(t, err)
		require.Zero(t, backlog)
		pass(2 * time.Hour)
		require.Equal(t, head, x.vol.Head(), "an idle drain commits nothing")
	})
}

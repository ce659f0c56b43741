package outbox_test

import (
	"context"
	"testing"
	"time"

	"github.com/graftbox/graftbox/internal/testserver"
	"github.com/graftbox/graftbox/outbox"
	"github.com/graftbox/graftbox/remote"
	"github.com/graftbox/graftbox/rollup"
	"github.com/graftbox/graftbox/volume"
	"github.com/graftbox/graftbox/worker"
	"github.com/stretchr/testify/require"
)

func replicated(store remote.Store, base volume.Options) volume.Options {
	base.Shadow = rollup.New(store, rollup.Options{Takeover: true})
	return base
}

func (x *box) replay() outbox.ReplayResult {
	x.t.Helper()
	result, err := x.Replay(x.t.Context())
	require.NoError(x.t, err)
	return result
}

func TestBothCrashSeamsCloseAndFullCoverageReplaysNothing(t *testing.T) {
	t.Parallel()
	server, ctx, store, disk := testserver.Valkey(t), t.Context(), remote.NewMemory(), inMemory()
	b, client, manual := openBus(t, server.URL), server.Client(), outbox.Options{ManualDrain: true}
	x := openBox(t, b, replicated(store, disk), manual)

	// One dies between enqueue and mark, the other between record and enqueue.
	unmarked := x.record(volume.Intent{Name: "ada", Version: version(5)})
	require.NoError(t, x.Enqueue(ctx, queue, unmarked.FirstIntent))
	unsent := x.record(volume.Intent{Name: "bob", Version: version(7)})
	require.Zero(t, x.stats().Published)
	x.kill()
	onBus := client.XRange(ctx, x.key("lane"), "-", "+").Val()
	require.Len(t, onBus, 1)
	require.Equal(t, "281474976710656-0", onBus[0].ID)

	x = openBox(t, b, replicated(store, disk), manual)
	require.Equal(t, outbox.ReplayResult{Replayed: 1, Deduplicated: 1}, x.replay())
	require.Equal(t, unsent.FirstIntent, x.stats().Published)
	var seen runs
	x.drain(x.Handler(func(ctx context.Context, _ *volume.Tx, job worker.Job) error { return seen.handle(ctx, job) }))
	require.True(t, seen.ids[unmarked.JobID(0)] && seen.ids[unsent.JobID(0)], "the recorded job ids are reused")

	remembers := func(x *box) {
		for name, want := range map[string]outbox.Applied{"ada": {Version: version(5), LSN: unmarked.FirstIntent}, "bob": {Version: version(7), LSN: unsent.FirstIntent}} {
			applied, ok, err := x.LastApplied(ctx, queue, name)
			require.NoError(t, err)
			require.True(t, ok)
			require.Equal(t, want, applied)
		}
	}
	remembers(x)
	x.record(volume.Intent{Name: "ada", Version: version(5)}, volume.Intent{Name: "ada", Version: version(4)}, volume.Intent{Name: "bob", Version: version(1)})
	x.kill()
	x = openBox(t, b, replicated(store, disk), manual)
	remembers(x)

	// The machine and the bus are both lost.
	x.kill()
	require.NoError(t, client.FlushAll(ctx).Err())
	x = openBox(t, b, replicated(store, inMemory()), manual)
	remembers(x)
	require.Len(t, all(t, x.Pending(ctx, queue)), 3)
	require.Equal(t, outbox.ReplayResult{}, x.replay())
	retired, err := x.Compact(ctx)
	require.NoError(t, err)
	require.Equal(t, 3, retired)
	require.Empty(t, all(t, x.Pending(ctx, queue)))
	require.Zero(t, client.XLen(ctx, x.key("lane")).Val())
}

func TestAManualDrainMovesOnlyByItsVerbs(t *testing.T) {
	inBubble(t, outbox.Options{ManualDrain: true, Window: 4}, func(t *testing.T, x *box) {
		ctx := t.Context()
		first := x.recordEvents(6).FirstIntent
		pass(time.Hour)
		require.Zero(t, x.stats().Lane.Published)

		require.NoError(t, x.Enqueue(ctx, queue, first+1))
		require.EqualValues(t, 2, x.stats().Lane.Published)
		require.Zero(t, x.stats().Published)
		require.NoError(t, x.MarkEnqueued(queue, first+1))
		require.NoError(t, x.MarkEnqueued(queue, first))
		require.Equal(t, first+1, x.stats().Published, "the frontier never falls")
		require.ErrorContains(t, x.MarkEnqueued(queue, first+6), "no intent")
		require.ErrorContains(t, x.Enqueue(ctx, queue, 2), "no intent")

		require.NoError(t, x.MarkEnqueued(queue, first+5), "an untrue mark")
		require.Equal(t, outbox.ReplayResult{Replayed: 2, Deduplicated: 2, Waiting: 2}, x.replay())
		var seen runs
		x.drain(seen.handle)
		require.Equal(t, 6, seen.distinct())
	})
}

func TestIntendAndEnqueueReturnsOnceTheBusHasTheJob(t *testing.T) {
	t.Parallel()
	server, ctx := testserver.Valkey(t), t.Context()
	for _, manual := range []bool{false, true} {
		x := openBox(t, openBus(t, server.URL), inMemory(), outbox.Options{ManualDrain: manual})
		client := server.Client()
		for range 20 {
			id, err := x.IntendAndEnqueue(ctx, volume.Intent{Queue: queue})
			require.NoError(t, err)
			require.Equal(t, id.String(), client.XRevRangeN(ctx, x.key("lane"), "+", "-", 1).Val()[0].Values["job"])
		}
		require.Equal(t, x.stats().Top, x.stats().Published)
	}
}

func TestIntendAndEnqueueSaysWhyTheJobIsOnlyRecorded(t *testing.T) {
	inBubble(t, outbox.Options{Window: 1}, func(t *testing.T, x *box) {
		ctx := t.Context()
		x.recordEvents(1)
		id, err := x.IntendAndEnqueue(ctx, volume.Intent{Queue: queue})
		require.ErrorIs(t, err, outbox.ErrNotEnqueued)
		require.ErrorContains(t, err, "window is full")
		require.Equal(t, id, all(t, x.Pending(ctx, queue))[1].JobID)

		require.NoError(t, x.Pause(ctx, queue))
		_, err = x.IntendAndEnqueue(ctx, volume.Intent{Queue: queue})
		require.ErrorContains(t, err, "paused")
		_, err = x.IntendAndEnqueue(ctx, volume.Intent{Queue: queue, NotBefore: time.Now().Add(time.Hour)})
		require.NoError(t, err)
		_, err = x.IntendAndEnqueue(ctx, volume.Intent{Queue: "a b"})
		require.ErrorContains(t, err, "queue name")
		require.NotErrorIs(t, err, outbox.ErrNotEnqueued)
	})
}

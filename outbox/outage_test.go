package outbox_test

import (
	"context"
	"errors"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/graftbox/graftbox/bus"
	"github.com/graftbox/graftbox/internal/busfault"
	"github.com/graftbox/graftbox/internal/faultstore"
	"github.com/graftbox/graftbox/internal/testserver"
	"github.com/graftbox/graftbox/outbox"
	"github.com/graftbox/graftbox/remote"
	"github.com/graftbox/graftbox/volume"
	"github.com/graftbox/graftbox/worker"
	"github.com/stretchr/testify/require"
)

func TestTheDrainPinsNoLogAndAFullBacklogRefusesCommits(t *testing.T) {
	t.Parallel()
	server, ctx, options := testserver.Valkey(t), t.Context(), inMemory()
	options.BacklogLimit, options.Knobs.CheckpointBytes = 256<<10, 64<<10
	x := openBox(t, openBus(t, server.URL), options, outbox.Options{})
	early := x.recordEvents(1)
	for i := range 10_000 {
		_, err := x.vol.Update(ctx, func(tx *volume.Tx) error { return tx.Write(1+volume.PageIdx(i%10), make([]byte, 100)) })
		require.NoError(t, err)
	}
	x.await("the log is trimmed past an unsettled intent", func() bool { return x.vol.Status().Oldest > early.LSN+5000 })

	server.Kill()
	recorded := 1
	for ; ; recorded++ {
		if _, err := x.Record(ctx, volume.Intent{Queue: queue, Payload: make([]byte, 1000)}); err != nil {
			require.ErrorIs(t, err, volume.ErrBacklogFull)
			break
		}
	}
	require.InDelta(t, 250, recorded, 30)
	x.record(volume.Intent{Queue: "other"})
	x.await("health tells of it", func() bool { return x.Health() != nil })

	server.Start()
	x.drain(x.Handler(func(ctx context.Context, tx *volume.Tx, job worker.Job) error {
		if len(job.Payload) > 0 { // into the full queue: a handler's commit is exempt
			if _, err := tx.Enqueue(volume.Intent{Queue: queue}); err != nil {
				return err
			}
		}
		return count(ctx, tx, job)
	}), worker.MaxAttempts(1))
	require.Equal(t, 2*recorded-1, x.counter(0))
}

func TestAThousandRetryPeriodsOfOutageUseNoAttempt(t *testing.T) {
	inBubble(t, outbox.Options{}, func(t *testing.T, x *box) {
		var seen runs
		for range 2 {
			x.work(func(ctx context.Context, job worker.Job) error {
				time.Sleep(3 * time.Second)
				return seen.handle(ctx, job)
			}, worker.MaxAttempts(1), worker.Concurrency(4))
		}
		x.recordEvents(50)
		pass(time.Second)
		busfault.Of(x.bus).Fail(errFailed)
		x.recordEvents(50)
		pass(2000 * time.Second)
		require.ErrorIs(t, x.Health(), errFailed)
		busfault.Of(x.bus).Fail(nil)
		pass(time.Minute)
		require.NoError(t, x.Health())
		require.Len(t, seen.jobs, 100)
		require.Zero(t, x.stats().Dead+x.stats().Ready)
	})
}

func TestDeliveryResumesAfterValkeyIsDownFullAndReadOnly(t *testing.T) {
	x, server, client := onValkey(t, watchful)
	ctx := t.Context()
	var seen runs
	x.work(seen.handle, worker.MaxAttempts(1))
	do := func(args ...any) func() { return func() { require.NoError(t, client.Do(ctx, args...).Err()) } }
	primary := testserver.Valkey(t)
	host, port, _ := net.SplitHostPort(primary.Addr)
	for i, outage := range []struct {
		begin, end func()
		symptom    string
	}{
		{server.Kill, server.Start, "refused"},
		{do("CONFIG", "SET", "maxmemory", 1), do("CONFIG", "SET", "maxmemory", 0), "OOM"},
		{do("REPLICAOF", host, port), do("REPLICAOF", "NO", "ONE"), "READONLY"},
	} {
		outage.begin()
		x.recordEvents(100)
		x.await("health says "+outage.symptom, func() bool { err := x.Health(); return err != nil && strings.Contains(err.Error(), outage.symptom) })
		outage.end()
		x.await("delivery resumes", func() bool { return x.stats().Ready == 0 && x.Health() == nil })
		require.Equal(t, 100*(i+1), seen.distinct())
	}
	require.Zero(t, x.stats().Dead)
}

func TestAValkeyThatTheLaneItselfHasFilledIsDrained(t *testing.T) {
	t.Parallel()
	server := testserver.Valkey(t, "--maxmemory", "12mb")
	x := openBox(t, openBus(t, server.URL), inMemory(), watchful)
	for range 200 {
		x.record(volume.Intent{Payload: make([]byte, 100<<10)})
	}
	x.await("it is full", func() bool { err := x.Health(); return err != nil && strings.Contains(err.Error(), "OOM") })
	x.drain(succeed, worker.MaxAttempts(1))
	require.Zero(t, x.stats().Dead)
}

func TestAnOutageOfTheBucketUsesNoAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := faultstore.Wrap(remote.NewMemory())
		x := openBox(t, bus.NewMemory(), replicated(store, inMemory()), outbox.Options{})
		x.recordEvents(40)
		store.SetFault(faultstore.Fault{Err: faultstore.ErrInjected})
		var monitor worker.Monitor
		x.work(x.Handler(count), worker.MaxAttempts(1), worker.Concurrency(4), worker.Observe(&monitor))
		pass(10 * time.Minute)
		require.Zero(t, monitor.Stats().Done, "nothing is reported before it is fenced")
		store.SetRule(nil)
		pass(2 * time.Minute)
		require.Equal(t, 40, x.counter(0), "%+v %+v %v", x.stats(), monitor.Stats(), x.vol.Health())
		require.Zero(t, x.stats().Dead+x.stats().Ready)
	})
}

// flakyBus fails the second of some admissions, before or after it takes effect.
type flakyBus struct {
	bus.Bus
	calls     atomic.Int32
	afterward bool
	healed    atomic.Bool
}

func (b *flakyBus) Admit(ctx context.Context, lane bus.Lane, stamp bus.Stamp, top bus.LSN, entries []bus.Entry) (int, error) {
	if b.calls.Add(1) == 1 || b.healed.Load() {
		return b.Bus.Admit(ctx, lane, stamp, top, entries)
	}
	if b.afterward {
		_, _ = b.Bus.Admit(ctx, lane, stamp, top, entries)
		b.healed.Store(true)
	}
	return 0, errors.New("the reply was lost")
}

func TestTheFrontierCoversOnlyAPublishedPrefix(t *testing.T) {
	for _, afterward := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			b := &flakyBus{Bus: bus.NewMemory(), afterward: afterward}
			x := openBox(t, b, inMemory(), outbox.Options{})
			first := x.recordEvents(1500).FirstIntent
			synctest.Wait()
			require.Equal(t, first+511, x.stats().Published)
			b.healed.Store(true)
			var seen runs
			x.drain(seen.handle, worker.Concurrency(1))
			require.Len(t, seen.jobs, 1500)
			for i, job := range seen.jobs {
				require.Equal(t, first+volume.LSN(i), job.LSN)
			}
			require.Equal(t, afterward, x.stats().Lane.Deduplicated == 512)
		})
	}
}

func TestACommitThatIsOrderedButNotDurableIsNeitherPublishedNorSkipped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, hold := faultstore.Wrap(remote.NewMemory()), make(chan struct{})
		x := openBox(t, bus.NewMemory(), replicated(store, inMemory()), outbox.Options{})
		first := x.recordEvents(1).FirstIntent
		store.SetFault(faultstore.Fault{Hold: hold})
		for range 2 {
			go func() { _, _ = x.Record(t.Context(), volume.Intent{Queue: queue}) }()
			pass(time.Second)
		}
		require.Equal(t, first+2, x.stats().Top)
		require.Equal(t, first, x.stats().Published)
		store.SetRule(nil)
		close(hold)
		x.awaitPublished(3)
		require.Equal(t, first+2, x.stats().Published)
	})
}

func TestHealthFollowsWorkersNotTheBus(t *testing.T) {
	inBubble(t, outbox.Options{}, func(t *testing.T, x *box) {
		pass(time.Hour)
		x.recordEvents(1)
		x.drain(succeed)
		busfault.Of(x.bus).Fail(errFailed)
		pass(time.Hour)
		require.NoError(t, x.Health(), "nothing waits")
		busfault.Of(x.bus).Fail(nil)
		x.recordEvents(2)
		pass(2 * time.Minute)
		require.ErrorContains(t, x.Health(), "no worker at work")
		require.Equal(t, 2*time.Minute, x.stats().OldestAge)

		x.take(1)
		pass(time.Second)
		require.NoError(t, x.Health())
		pass(2 * time.Minute)
		require.ErrorContains(t, x.Health(), "no worker at work", "that worker has died")

		x.work(func(context.Context, worker.Job) error {
			time.Sleep(5 * time.Minute)
			return nil
		}, worker.Concurrency(1))
		for range 12 {
			pass(time.Minute)
			require.NoError(t, x.Health(), "a long job is progress")
		}
	})
}

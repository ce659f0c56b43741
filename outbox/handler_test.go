package outbox_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/graftbox/graftbox/branded"
	"github.com/graftbox/graftbox/bus"
	"github.com/graftbox/graftbox/internal/busfault"
	"github.com/graftbox/graftbox/internal/faultstore"
	"github.com/graftbox/graftbox/internal/testserver"
	"github.com/graftbox/graftbox/outbox"
	"github.com/graftbox/graftbox/remote"
	"github.com/graftbox/graftbox/volume"
	"github.com/graftbox/graftbox/worker"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var (
	manual     = outbox.Options{ManualDrain: true}
	otherGroup = branded.MustParse("VOL0KHTOWnGLuC")
)

// job records an intent, and returns it as a worker would get it.
func (x *box) job(in volume.Intent) worker.Job {
	receipt := x.record(in)
	return worker.Job{
		ID: receipt.JobID(0), Queue: queue, Name: in.Name, Version: in.Version, Payload: in.Payload,
		Group: x.vol.Group(), LSN: receipt.FirstIntent,
	}
}

func foreignEvent(n int) worker.Job {
	id, _ := branded.New("JOB", uint64(n+1))
	return worker.Job{ID: id, Queue: queue, Group: otherGroup, LSN: volume.OutboxBase + volume.LSN(n)}
}

func TestTwoDeliveriesAtABarrierTakeEffectOnce(t *testing.T) {
	x := openBox(t, bus.NewMemory(), inMemory(), manual)
	foreignVersion := foreignEvent(1)
	foreignVersion.Name, foreignVersion.Version = "far", version(1)
	for _, job := range []worker.Job{x.job(volume.Intent{}), x.job(volume.Intent{Name: "n", Version: version(1)}), foreignEvent(0), foreignVersion} {
		var barrier, handlers sync.WaitGroup
		barrier.Add(2)
		for range 2 {
			// Neither reads what the other writes: only the memory can make them conflict.
			handlers.Go(func() {
				assert.NoError(t, x.Handler(func(_ context.Context, tx *volume.Tx, _ worker.Job) error {
					barrier.Done()
					barrier.Wait()
					_, err := tx.Enqueue(volume.Intent{Queue: "effects"})
					return err
				})(t.Context(), job))
			})
		}
		handlers.Wait()
	}
	require.EqualValues(t, 4, x.vol.Queue("effects").Ready)
}

func TestACrashBetweenEffectAndReportRepeatsOnlyOutsideEffects(t *testing.T) {
	inBubble(t, outbox.Options{}, func(t *testing.T, x *box) {
		consumer := openBox(t, x.bus, inMemory(), outbox.Options{})
		receipt := x.record(volume.Intent{Key: "order-1"})
		_, held := x.take(1)
		job := worker.Job{ID: held[0].Job, Queue: queue, Group: held[0].Group, LSN: held[0].LSN}
		require.NoError(t, consumer.Handler(count)(t.Context(), job))
		consumer = consumer.reopen()

		var outside runs
		x.drain(func(ctx context.Context, job worker.Job) error {
			_ = outside.handle(ctx, job)
			return consumer.Handler(count)(ctx, job)
		})
		require.Equal(t, 1, consumer.counter(0))
		again := outside.jobs[0]
		require.Equal(t, []any{receipt.JobID(0), "order-1", 2}, []any{again.ID, again.Key, again.Attempt})
	})
}

func TestAFailedHandlerLeavesNoTrace(t *testing.T) {
	x := openBox(t, bus.NewMemory(), inMemory(), manual)
	job := x.job(volume.Intent{Name: "n", Version: version(1)})
	err := x.Handler(func(_ context.Context, tx *volume.Tx, _ worker.Job) error {
		require.NoError(t, add(tx, 0, 1))
		return worker.Permanent(errFailed)
	})(t.Context(), job)
	require.True(t, worker.IsPermanent(err))
	_, remembered, err := x.LastApplied(t.Context(), queue, "n")
	require.NoError(t, err)
	require.False(t, remembered)
	require.Zero(t, x.counter(0))
	require.EqualValues(t, 1, x.stats().Ready)
}

func TestEveryOrderOfSetDeleteSetEndsTheSame(t *testing.T) {
	x := openBox(t, bus.NewMemory(), inMemory(), manual)
	var idx volume.PageIdx
	handler := x.Handler(func(_ context.Context, tx *volume.Tx, job worker.Job) error {
		if job.Payload == nil {
			return tx.Delete(idx)
		}
		return tx.Write(idx, job.Payload)
	})
	// Every sequence of four deliveries, so with duplicates, of own and of foreign jobs.
	for n := range 2 * 81 {
		idx++
		var jobs []worker.Job
		for i, payload := range [][]byte{[]byte("one"), nil, []byte("three")} {
			job := x.job(volume.Intent{Name: fmt.Sprint(idx), Version: version(uint64(i + 1)), Payload: payload})
			if n >= 81 {
				job.Group = otherGroup
			}
			jobs = append(jobs, job)
		}
		newest := 0
		for _, i := range []int{n % 3, n / 3 % 3, n / 9 % 3, n / 27 % 3} {
			require.NoError(t, handler(t.Context(), jobs[i]))
			newest = max(newest, i)
		}
		require.NoError(t, x.vol.View(t.Context(), func(s *volume.Snapshot) error {
			page, _ := s.Read(idx)
			require.Equal(t, jobs[newest].Payload, page)
			return nil
		}))
	}
}

func TestEventsOfOneNameBothTakeEffectInReverseOrder(t *testing.T) {
	x := openBox(t, bus.NewMemory(), inMemory(), manual)
	first, second, state := x.job(volume.Intent{Name: "n"}), x.job(volume.Intent{Name: "n"}), x.job(volume.Intent{Name: "n", Version: version(9)})
	for _, job := range []worker.Job{state, second, first, second} {
		require.NoError(t, x.Handler(count)(t.Context(), job))
	}
	require.Equal(t, 3, x.counter(0))
}

func TestAHandlerUnderLocalDurabilityWaitsForTheFence(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, options := faultstore.Wrap(remote.NewMemory()), inMemory()
		options.Durability = volume.Local
		x := openBox(t, bus.NewMemory(), replicated(store, options), manual)
		store.SetFault(faultstore.Fault{Err: faultstore.ErrInjected})
		var returned atomic.Int32
		for range 2 { // the second writes nothing, but has read the first one's commit
			go func() {
				assert.NoError(t, x.Handler(count)(t.Context(), foreignEvent(0)))
				returned.Add(1)
			}()
			pass(time.Minute)
		}
		require.Equal(t, 1, x.counter(0))
		require.Zero(t, returned.Load())
		store.SetRule(nil)
		pass(time.Minute)
		require.EqualValues(t, 2, returned.Load())
	})
}

func TestTheMemoryOfEventsAndKeysIsBoundedByItsWindow(t *testing.T) {
	t.Parallel()
	perDay := 500
	if testserver.Torture() {
		perDay = 5000
	} else if testing.Short() {
		perDay = 150
	}
	var days atomic.Int64
	options, start := inMemory(), time.Now()
	options.Knobs.Now = func() time.Time { return start.Add(time.Duration(days.Load()) * 24 * time.Hour) }
	options.Knobs.CheckpointBytes = 128 << 10
	x := openBox(t, bus.NewMemory(), options, outbox.Options{EventMemory: 60 * time.Hour})
	var sizes []int64
	for day := range 40 {
		days.Store(int64(day))
		for i := day * perDay; i < (day+1)*perDay; i++ {
			require.NoError(t, x.Handler(func(ctx context.Context, tx *volume.Tx, job worker.Job) error {
				if _, err := tx.Enqueue(volume.Intent{Queue: queue, Key: fmt.Sprint("key-", i)}); err != nil {
					return err
				}
				return count(ctx, tx, job)
			})(t.Context(), foreignEvent(i)))
		}
		x.drain(succeed)
		sizes = append(sizes, x.vol.Status().StoreBytes)
	}
	require.Less(t, slices.Min(sizes[30:]), 2*slices.Max(sizes[:10]), "sizes by day: %v", sizes)

	require.NoError(t, x.Handler(count)(t.Context(), foreignEvent(37*perDay)))
	require.Equal(t, 40*perDay, x.counter(0), "the oldest event that is retained is still refused")
	_, err := x.Record(t.Context(), volume.Intent{Queue: queue, Key: fmt.Sprint("key-", 39*perDay)})
	require.ErrorIs(t, err, volume.ErrDuplicateJob)
	require.NoError(t, x.Handler(count)(t.Context(), foreignEvent(36*perDay)))
	require.Equal(t, 40*perDay+1, x.counter(0), "an older one is forgotten")
}

func TestCoveredIntentsAreRetiredByThemselves(t *testing.T) {
	inBubble(t, outbox.Options{}, func(t *testing.T, x *box) {
		x.record(volume.Intent{Name: "n", Version: version(1), NotBefore: time.Now().Add(time.Hour)})
		x.record(volume.Intent{Name: "n", Version: version(5)})
		x.drain(x.Handler(count))
		pass(10 * time.Second)
		require.Zero(t, x.stats().Scheduled)
		require.EqualValues(t, 1, x.stats().Compacted)

		x.record(volume.Intent{Name: "n", Version: version(5)}, volume.Intent{Name: "n", Version: version(6)}, volume.Intent{Name: "n", Version: version(2)})
		pass(time.Second)
		require.EqualValues(t, 1, x.stats().Ready)
		require.EqualValues(t, 2, x.stats().Lane.Published, "what is covered never reaches the bus")
		busfault.Of(x.bus).Forget()
		x.drain(x.Handler(count))
		require.Equal(t, 2, x.counter(0))
	})
}

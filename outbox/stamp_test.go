package outbox_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/graftbox/graftbox/bus"
	"github.com/graftbox/graftbox/internal/busfault"
	"github.com/graftbox/graftbox/internal/faultstore"
	"github.com/graftbox/graftbox/outbox"
	"github.com/graftbox/graftbox/remote"
	"github.com/graftbox/graftbox/volume"
	"github.com/graftbox/graftbox/worker"
	"github.com/stretchr/testify/require"
)

func TestATakeoverInheritsTheLaneAndStopsTheOldCommitter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, store := bus.NewMemory(), remote.NewMemory()
		old := openBox(t, b, replicated(store, inMemory()), outbox.Options{})
		old.recordEvents(5)
		old.awaitPublished(5)
		next := openBox(t, b, replicated(store, inMemory()), outbox.Options{})
		pass(time.Second)
		require.ErrorIs(t, old.Health(), volume.ErrFenced)
		require.ErrorIs(t, old.Work(t.Context(), queue, succeed), volume.ErrFenced)
		require.EqualValues(t, 5, next.stats().Lane.Deduplicated)

		busfault.Of(b).Forget()
		next.drain(next.Handler(count))
		require.Equal(t, 5, next.counter(0))
		require.EqualValues(t, 5, old.stats().Lane.Published, "it stays stopped when the stamp is gone")
	})
}

func TestTwoHistoriesOfOneGroupDoNotShareALane(t *testing.T) {
	inBubble(t, outbox.Options{}, func(t *testing.T, first *box) {
		first.recordEvents(3)
		first.awaitPublished(3)
		twin := inMemory()
		twin.Group = first.vol.Group().String()
		second := openBox(t, first.bus, twin, outbox.Options{})
		second.recordEvents(3)
		second.record(volume.Intent{Queue: "other"})
		pass(time.Second)
		require.ErrorIs(t, second.Health(), volume.ErrDiverged)
		_, err := second.IntendAndEnqueue(t.Context(), volume.Intent{Queue: queue})
		require.ErrorIs(t, err, volume.ErrDiverged)
		require.NoError(t, second.Drain(t.Context(), "other", succeed), "a stalled queue stalls no other")

		// The second is given the first one's jobs, on LSNs where it has a settled and two unsettled ones.
		_, err = second.Discard(t.Context(), queue, all(t, second.Pending(t.Context(), queue))[0].JobID)
		require.NoError(t, err)
		stop := second.work(second.Handler(count), worker.MaxAttempts(1))
		pass(10 * time.Second)
		stop()

		first.drain(first.Handler(count), worker.MaxAttempts(1))
		require.Equal(t, []int{3, 0}, []int{first.counter(0), second.counter(0)})
		pass(time.Second)
		require.EqualValues(t, 3, second.stats().Ready, "the first one's reports are not the second's")
	})
}

func TestAddingARemoteKeepsTheLane(t *testing.T) {
	inBubble(t, outbox.Options{}, func(t *testing.T, x *box) {
		for range 10 {
			x = x.reopen()
		}
		x.recordEvents(1)
		x.awaitPublished(1)
		x.kill()
		x = openBox(t, x.bus, replicated(remote.NewMemory(), x.volume), x.options)
		x.drain(succeed)
		require.NoError(t, x.Health())
	})
}

func TestTheBusHearsOfAnIntentOnlyOnceItIsFenced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, options := faultstore.Wrap(remote.NewMemory()), inMemory()
		options.Durability = volume.Local
		x := openBox(t, bus.NewMemory(), replicated(store, options), outbox.Options{})
		store.SetFault(faultstore.Fault{Err: faultstore.ErrInjected})
		x.recordEvents(3)
		_, err := x.IntendAndEnqueue(t.Context(), volume.Intent{Queue: queue})
		require.ErrorIs(t, err, outbox.ErrNotEnqueued)
		pass(time.Minute)
		require.Zero(t, x.stats().Lane.Published)
		store.SetRule(nil)
		x.awaitPublished(4)
	})
}

package rollup

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/graftbox/graftbox/remote"
	"github.com/graftbox/graftbox/volume"
)

// points returns the restore points, oldest first.
func (w *world) points() (points []Point) {
	w.Helper()
	for point, err := range Points(w.Context(), w.store) {
		require.NoError(w, err)
		points = append(points, point)
	}
	slices.Reverse(points)
	return points
}

func (w *world) fork(target Target) *node {
	w.Helper()
	n := w.node()
	point, err := Fork(w.Context(), w.store, n.options, target)
	require.NoError(w, err)
	require.Equal(w, point.LSN, n.openAlone().Head())
	return n
}

func TestEveryAdvertisedPointReproducesItsState(t *testing.T) {
	bulky(t)
	simulate(t, func(w *world) {
		const retention = 40 * time.Minute
		a, random := w.writer(Options{Retention: retention}), rand.New(rand.NewPCG(1, 1))
		digests := map[volume.LSN]string{}
		for i := range 150 {
			time.Sleep(time.Minute)
			randomCommit(a, random)
			digests[a.Head()] = a.digest()
			if i%29 == 0 {
				a.compact()
			} else if i%47 == 0 {
				a.close()
				a.open(Options{}) // the remote remembers its retention
			}
		}
		a.compact()

		moved := w.copied()
		points := moved.points()
		age := time.Since(points[0].Time)
		require.GreaterOrEqual(w, age, retention)
		require.Less(w, age, retention*5/4)
		require.Len(w, points, int(a.Head()-points[0].LSN)+1)
		for i, point := range points {
			target := []Target{{LSN: point.LSN}, {Time: point.Time}, {Time: point.Time.Add(59 * time.Second)}}[i%3]
			fork := moved.fork(target)
			require.Equal(w, digests[point.LSN], fork.digest())
			fork.close()
		}

		for _, target := range []Target{{LSN: points[0].LSN - 1}, {Time: points[0].Time.Add(-1)}} {
			_, err := Fork(w.Context(), w.store, w.node().options, target)
			require.ErrorIs(w, err, volume.ErrExpired)
		}
		_, err := Fork(w.Context(), w.store, w.node().options, Target{LSN: a.Head() + 1})
		require.ErrorContains(w, err, "ends at LSN")

		progress, err := Verify(w.Context(), w.store, nil)
		require.NoError(w, err)
		require.Equal(w, []Point{points[0], points[len(points)-1]}, []Point{progress.Oldest, progress.Newest})
		require.Equal(w, progress.TotalSlots, progress.Slots)
	})
}

func TestForkIsAVolumeOfItsOwnWithQueuesPaused(t *testing.T) {
	simulate(t, func(w *world) {
		a := w.writer(Options{})
		before := a.put(1, "before", job("before"))
		a.put(1, "after")
		objects := w.objects("")

		fork := w.fork(Target{LSN: before.LSN})
		require.Equal(w, "before", fork.read(1))
		require.NotEqual(w, a.Group(), fork.Group())
		require.True(w, fork.Queue("jobs").Paused)
		require.Equal(w, objects, w.objects(""))
		fork.close()

		_, err := Fork(w.Context(), w.store, fork.options, Target{})
		require.ErrorContains(w, err, "never overwritten")
		require.ErrorContains(w, fork.tryOpen(Options{Takeover: true}), "its own remote URL")

		elsewhere := &world{w.T, remote.NewMemory()}
		again := elsewhere.node()
		again.options = fork.options
		require.Equal(w, again.open(Options{}).digest(), elsewhere.restored())
		require.True(w, elsewhere.replica(Options{}).Queue("jobs").Paused)
	})
}

func TestInspectDescribesTheRemote(t *testing.T) {
	simulate(t, func(w *world) {
		_, err := Inspect(w.Context(), w.store)
		require.ErrorIs(w, err, volume.ErrNoVolume)

		a := w.writer(Options{})
		for range 120 {
			time.Sleep(time.Minute)
			a.put(1, "x")
		}
		settle()
		summary, err := Inspect(w.Context(), w.store)
		require.NoError(w, err)
		require.Equal(w, a.Group(), summary.Group)
		require.Equal(w, a.Head(), summary.Newest.LSN)
		require.EqualValues(w, 1, summary.Oldest.LSN)
		require.Equal(w, w.storedBytes(), summary.StoredBytes)
		require.NotNil(w, summary.Holder)
		require.InEpsilon(w, 13.0/60, summary.RequestCost, 0.05, "a PUT each second costs $13 a month")
		require.InEpsilon(w, 13.0/60, a.Status().Shadow.MonthlyCost, 0.3)

		a.close()
		summary, err = Inspect(w.Context(), w.store)
		require.NoError(w, err)
		require.Nil(w, summary.Holder)
	})
}

func TestDamagedHeadIsReportedAndNothingIsDeleted(t *testing.T) {
	simulate(t, func(w *world) {
		a := w.writer(Options{})
		a.churn(5)
		a.crash()
		key := w.state().slot.key()
		good := w.object(key)
		w.setObject(key, flipped(good, 40))
		before := w.objects("")

		options := Options{Takeover: true, Retention: NoRetention}
		for _, n := range []*node{a, w.node(), w.node().readOnly()} {
			err := n.tryOpen(options)
			require.ErrorIs(w, err, volume.ErrCorrupt)
			require.ErrorContains(w, err, key)
		}
		require.Equal(w, before, w.objects(""))
		w.setObject(key, good)
		require.Equal(w, a.open(options).digest(), w.restored())
	})
}

func TestDamagedLayerStopsMergingAndIsNotCleanedAway(t *testing.T) {
	simulate(t, func(w *world) {
		a := w.writer(Options{})
		a.put(99, "precious")
		key := w.state().slot.key()
		a.close()
		good := w.object(key)
		w.setObject(key, flipped(good, strings.Index(string(good), "precious")))

		a.open(Options{Retention: NoRetention})
		a.shadow.bucket.starts.purge()
		a.churn(3 * tailSlots)
		settle()
		require.ErrorIs(w, a.Health(), volume.ErrCorrupt)
		require.ErrorIs(w, a.shadow.Compact(w.Context()), volume.ErrCorrupt)
		require.Contains(w, w.objects(slotPrefix), key)
		_, err := w.node().readOnly().onDemand().open(Options{}).tryRead(99)
		require.ErrorIs(w, err, volume.ErrCorrupt)

		w.setObject(key, good)
		a.compact()
		require.NoError(w, a.Health())
	})
}

func flipped(data []byte, at int) []byte {
	data = slices.Clone(data)
	data[at] ^= 1 << (at % 8)
	return data
}

func TestVerifyFindsAnyDamagedOrMissingObject(t *testing.T) {
	simulate(t, func(w *world) {
		a := w.writer(Options{Retention: NoRetention})
		a.put(1, "merged", job("merged"))
		a.put(2, strings.Repeat("compressed", 100))
		a.compact()
		a.close()
		a.open(Options{Retention: time.Hour}).put(3, "tail", job("tail"))
		a.close()

		newest := w.state().slot.key()
		for key := range w.objects("") {
			good := w.object(key)
			// A segment's signature is for people; extents alone give it meaning.
			signature := strings.Index(string(good), segmentMagic)
			for at := range good {
				if signature >= 0 && at >= signature && at < signature+8 {
					continue
				}
				for _, bad := range [][]byte{flipped(good, at), good[:at]} {
					w.setObject(key, bad)
					_, err := Verify(w.Context(), w.store, nil)
					require.ErrorIs(w, err, volume.ErrCorrupt, "%s at byte %d", key, at)
				}
			}
			if key != newest { // a log without its newest slot is a shorter log
				require.NoError(w, w.store.Delete(w.Context(), []string{key}))
				_, err := Verify(w.Context(), w.store, nil)
				require.ErrorIs(w, err, volume.ErrCorrupt, "without %s", key)
			}
			w.setObject(key, good)
		}
		w.restored()
	})
}

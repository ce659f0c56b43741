package rollup

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/graftbox/graftbox/internal/faultstore"
	"github.com/graftbox/graftbox/internal/testserver"
	"github.com/graftbox/graftbox/volume"
)

func TestReplicaFollowsThroughTakeoversAndOnlyReads(t *testing.T) {
	simulate(t, func(w *world) {
		a := w.writer(Options{})
		r, still := w.replica(Options{}), w.replica(Options{NoFollow: true})
		a.put(1, "a", job("a"))
		time.Sleep(100 * time.Millisecond)
		require.Equal(w, a.digest(), r.digest())

		b := w.writer(Options{Takeover: true})
		b.churn(5 * tailSlots)
		b.fill(100, 20, 1<<20, 1)
		settle()
		require.Equal(w, b.digest(), r.digest())
		require.Equal(w, b.Lineage(), r.Lineage())
		require.Zero(w, r.net.Count(faultstore.Put, faultstore.Delete))
		require.EqualValues(w, 1, still.Head())

		// A replica's directory can become the writer's.
		want := b.digest()
		b.close()
		r.close()
		r.options.ReadOnly = false
		require.Equal(w, want, r.open(Options{}).digest())
		require.False(w, r.Status().Shadow.Restored)
	})
}

func TestWarmReplicaOpensOfflineAndCatchesUpLater(t *testing.T) {
	for _, fault := range []faultstore.Fault{outage, {Hang: true}} {
		simulate(t, func(w *world) {
			a := w.writer(Options{})
			a.put(1, "first")
			r := w.replica(Options{})
			require.NoError(w, r.Hydrate(w.Context()))
			r.close()
			a.put(1, "second")

			r.net.SetFault(fault)
			start := time.Now()
			require.Equal(w, "first", r.open(Options{}).read(1))
			require.LessOrEqual(w, time.Since(start), offlineAfter)
			require.Error(w, r.Health())
			r.net.SetRule(nil)
			time.Sleep(time.Minute)
			require.Equal(w, "second", r.read(1))
			require.NoError(w, r.Health())
		})
	}
}

func TestOvertakenReplicaExpiresAndReopens(t *testing.T) {
	simulate(t, func(w *world) {
		a := w.writer(Options{Retention: NoRetention})
		a.put(1, "a")
		r := w.replica(Options{})
		require.NoError(w, r.Hydrate(w.Context()))
		r.net.SetFault(outage)
		a.churn(5)
		a.compact()
		r.net.SetRule(nil)
		time.Sleep(time.Minute)
		require.ErrorIs(w, r.Err(), volume.ErrExpired)
		r.close()
		require.Equal(w, a.digest(), r.open(Options{}).digest())
	})
}

func TestLazyReaderGetsItsSnapshotOrExpiry(t *testing.T) {
	bulky(t)
	const pages, size = 600, 16 << 10
	for retention, expires := range map[time.Duration]bool{DefaultRetention: false, NoRetention: true} {
		simulate(t, func(w *world) {
			a := w.writer(Options{Retention: retention})
			a.fill(0, pages, size, 1)
			settle()
			r := w.node().readOnly().onDemand().open(Options{NoFollow: true})
			require.Equal(w, string(noise(1, 7, size)), r.read(7))
			a.fill(0, pages, size, 2)
			a.compact()

			expired := false
			for idx := range volume.PageIdx(pages) {
				if data, err := r.tryRead(idx); err != nil {
					require.ErrorIs(w, err, volume.ErrExpired)
					expired = true
				} else {
					require.Equal(w, noise(1, idx, size), data)
				}
			}
			require.Equal(w, expires, expired)
		})
	}
}

func TestWritersCleanUpSparesWhatItStillReads(t *testing.T) {
	const pages, size = 600, 16 << 10
	simulate(t, func(w *world) {
		a := w.writer(Options{})
		a.fill(0, pages, size, 1)
		a.close()

		b := w.node().onDemand().open(Options{Retention: NoRetention})
		snapshot, err := b.Snapshot(w.Context())
		require.NoError(w, err)
		b.fill(0, pages/2, size, 2)
		b.compact()
		for idx := range volume.PageIdx(pages) {
			data, err := snapshot.Read(idx)
			require.NoError(w, err)
			require.Equal(w, noise(1, idx, size), data)
		}
		snapshot.Close()
		want := b.digest()
		b.close()

		// The next opening reads from the newer layers, so the old ones can go.
		b.open(Options{Retention: NoRetention}).compact()
		require.Equal(w, want, b.digest())
		require.Less(w, w.storedBytes(), int64(pages*size*11/10))
	})
}

func TestOnePageCostsOneRangedGetAndScansReadAhead(t *testing.T) {
	const pages, size = 4096, 4096
	simulate(t, func(w *world) {
		a := w.writer(Options{})
		a.fill(0, pages, size, 1)
		a.compact()
		r := w.node().readOnly().onDemand().open(Options{NoFollow: true})
		cost := func(read func()) (gets, bytes int64) {
			before := *r.Status().Shadow
			read()
			return r.Status().Shadow.Gets - before.Gets, r.Status().Shadow.BytesRead - before.BytesRead
		}
		require.Less(w, r.Status().Shadow.BytesRead, int64(16<<10), "opening fetches no page")

		gets, _ := cost(func() { r.read(100) })
		require.EqualValues(w, 2, gets, "the table's index and the frame")
		gets, bytes := cost(func() { r.read(500) })
		require.EqualValues(w, 1, gets)
		require.EqualValues(w, frameBytes, bytes)
		gets, _ = cost(func() { r.read(500) })
		require.Zero(w, gets)

		gets, _ = cost(func() {
			for idx := range volume.PageIdx(pages) {
				require.Equal(w, string(noise(1, idx, size)), r.read(idx))
			}
		})
		require.Less(w, gets, int64(40), "page by page")
		gets, _ = cost(func() { require.Equal(w, a.digest(), r.digest()) })
		require.Less(w, gets, int64(30), "in one scan")
	})
}

func TestOpeningCostFollowsSizeNotHistory(t *testing.T) {
	commits := 3000
	if testserver.Torture() {
		commits = 20_000
	}
	simulate(t, func(w *world) {
		a := w.writer(Options{})
		a.net.SetFault(faultstore.Fault{Delay: 15 * time.Millisecond})
		a.churn(commits)
		want := a.digest()
		a.crash()

		b, gets := w.node().onDemand(), 0
		b.net.SetRule(func(faultstore.Request) faultstore.Fault {
			gets++
			return faultstore.Fault{Delay: 15 * time.Millisecond, CutBody: gets%20 == 0}
		})
		start := time.Now()
		b.open(Options{Takeover: true})
		require.Less(w, b.net.Count(), 120)
		require.Less(w, time.Since(start), 30*15*time.Millisecond, "the requests overlap")
		require.NoError(w, b.Hydrate(w.Context()))
		require.Equal(w, want, b.digest())
		b.close()

		require.Less(w, w.replica(Options{NoFollow: true}).net.Count(), 20, "after a clean close")
	})
}

func TestHydrationResumesAfterAKill(t *testing.T) {
	const pages, size = 1536, 16 << 10
	simulate(t, func(w *world) {
		a := w.writer(Options{})
		a.fill(0, pages, size, 1)
		a.compact()
		want := a.digest()
		a.close()

		b, frames := w.node().onDemand().open(Options{}), 0
		b.net.SetRule(func(faultstore.Request) faultstore.Fault {
			frames++
			return faultstore.Fault{Delay: time.Millisecond, CutBody: frames%20 == 3, Hang: frames > 20}
		})
		hydrated := async(func() error { return b.Hydrate(w.Context()) })
		settle()
		b.crash()
		require.Error(w, hydrated())

		require.NoError(w, b.open(Options{}).Hydrate(w.Context()))
		require.Less(w, b.Status().Shadow.BytesRead, int64(pages*size*3/4))
		b.net.SetFault(outage)
		require.Equal(w, want, b.digest())
	})
}

package rollup

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/graftbox/graftbox/internal/faultstore"
	"github.com/graftbox/graftbox/volume"
)

const racePages, racePageBytes = 512, 64 << 10

// overwrite replaces a MiB of pages at random, and returns how long the commit took.
func (n *node) overwrite(random *rand.Rand) time.Duration {
	n.t.Helper()
	change, start := volume.Change{Base: n.Head(), Pages: map[volume.PageIdx][]byte{}}, time.Now()
	for len(change.Pages) < 1<<20/racePageBytes {
		change.Pages[volume.PageIdx(random.IntN(racePages))] = noise(random.Uint64(), 0, racePageBytes)
	}
	_, err := n.Commit(n.t.Context(), change)
	require.NoError(n.t, err)
	return time.Since(start)
}

// faultGets hampers merges, which read, and not rollups, which only write.
func (n *node) faultGets(fault faultstore.Fault) {
	n.net.SetRule(func(r faultstore.Request) faultstore.Fault {
		if r.Op == faultstore.Get {
			return fault
		}
		return faultstore.Fault{Delay: 5 * time.Millisecond}
	})
}

func TestAWriterCannotOutrunItsMerges(t *testing.T) {
	bulky(t)
	const live = racePages * racePageBytes
	for name, retention := range map[string]time.Duration{"none": NoRetention, "default": DefaultRetention} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(w *world) {
				a, random := w.writer(Options{Retention: retention}), rand.New(rand.NewPCG(1, 1))
				a.fill(0, racePages, racePageBytes, 0)
				a.faultGets(faultstore.Fault{Delay: 40 * time.Millisecond})
				var peak int64
				for range 8 * live >> 20 {
					a.overwrite(random)
					peak = max(peak, totalWeight(a.shadow.writer.current().layers))
				}
				require.Less(w, peak, int64(4*live), "what a restore must read")
				require.Equal(w, a.digest(), w.restored())
			})
		})
	}
}

func TestAStuckMergeOnlySlowsLargeCommits(t *testing.T) {
	bulky(t)
	simulate(t, func(w *world) {
		n := w.node()
		n.options.CommitTimeout = 400 * time.Millisecond
		a, random := n.open(Options{Retention: NoRetention}), rand.New(rand.NewPCG(1, 1))
		a.fill(0, racePages, racePageBytes, 0)
		// The first merge of the tiers never gets its input.
		for a.faultGets(faultstore.Fault{}); !a.mergesTiers(); {
			a.overwrite(random)
		}
		a.faultGets(faultstore.Fault{Hang: true})
		var slowest time.Duration
		for range 2 * unbrakedBytes >> 20 {
			slowest = max(slowest, a.overwrite(random))
		}
		require.Greater(w, slowest, 40*time.Millisecond)
		require.Less(w, slowest, 100*time.Millisecond)

		a.put(0, "after the last pause")
		start := time.Now()
		a.put(0, "small")
		require.Less(w, time.Since(start), 6*time.Millisecond)
		require.True(w, a.mergesTiers())
	})
}

func (n *node) mergesTiers() bool {
	w := n.shadow.writer
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.merges[tierLane].running()
}

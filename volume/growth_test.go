package volume

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"

	"github.com/graftbox/graftbox/internal/knobs"
)

func TestDiskUseLevelsOffUnderOverwritesWhileASnapshotStillReads(t *testing.T) {
	const pages, pageBytes = 100, 4096
	v, rng := newVolume(t), rand.New(rand.NewPCG(9, 10))
	for idx := range PageIdx(pages) {
		put(t, v, idx, strings.Repeat("a", pageBytes))
	}
	require.NoError(t, v.checkpoint(background))
	before := allPages(t, v)
	old, err := v.Snapshot(background)
	require.NoError(t, err)
	var peak int64
	for i := range scaled(20_000, 1500) {
		put(t, v, PageIdx(rng.IntN(pages)), strings.Repeat("b", pageBytes))
		if i%100 == 0 {
			status := v.Status()
			peak = max(peak, status.StoreBytes+status.LogBytes)
		}
	}
	require.Less(t, peak, 3*pages*pageBytes+16*v.cfg.CheckpointBytes+1<<20, "the data, the log, and Pebble's manifest")
	require.Equal(t, before, pageMap(t, old.Scan(0, MaxPageIdx)))

	old.Close()
	_, err = v.Update(background, func(tx *Tx) (err error) {
		for idx := PageIdx(0); idx < pages && err == nil; idx++ {
			err = tx.Delete(idx)
		}
		return err
	})
	require.NoError(t, err)
	require.NoError(t, v.Close())
	bodies, err := v.cfg.FS.List(v.cfg.Dir + "/bodies")
	require.NoError(t, err)
	require.Empty(t, bodies)
}

func TestDrainedIntentsLeaveNothingBehind(t *testing.T) {
	v := newVolume(t)
	slow := enqueue(t, v, Intent{Queue: "q"})
	for range scaled(5000, 500) {
		r := enqueue(t, v, Intent{Queue: "q", Payload: make([]byte, 100)}, Intent{Queue: "other"})
		_, err := v.Settle(background, []Settlement{{Queue: "q", LSN: r.FirstIntent, JobID: r.JobID(0)}, {Queue: "other", LSN: r.FirstIntent + 1, JobID: r.JobID(1)}})
		require.NoError(t, err)
	}
	v = reopen(t, v)
	q, other := v.queues.byName["q"], v.queues.byName["other"]
	require.Equal(t, []int{1, 1, 0, 1}, []int{q.runs.Len(), q.settled.lastByAfter.Len(), other.runs.Len(), other.settled.lastByAfter.Len()}, "one slow job holds one run")
	require.Equal(t, slow.JobID(0), entries(t, v, "q", Ready)[0].JobID)
}

func TestExpiredKeysAreSweptAway(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		keysADay := scaled(2000, 1000)
		v := newVolume(t)
		for i := range scaled(10, 4) * keysADay {
			if _, err := v.Commit(background, Change{Intents: []Intent{{Queue: "q", Key: fmt.Sprint(rand.New(rand.NewPCG(uint64(i), 0)).Uint64())}}}); err != nil {
				t.Fatal(err)
			}
			if i%100 == 0 {
				time.Sleep(100 * KeyWindow / time.Duration(keysADay))
			}
		}
		verified, err := reopen(t, v).Verify(background, nil)
		require.NoError(t, err)
		require.InDelta(t, keysADay, verified.Marks, float64(keysADay)*0.6)
	})
}

func TestAnIdleVolumeGivesBackItsMemoryAndItsSpareLog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		v := mustOpen(t, inMemory(vfs.NewMem()))
		for range 203 {
			put(t, v, 1, "x")
		}
		time.Sleep(3 * idleAfter)
		synctest.Wait()
		require.Equal(t, v.Head(), v.Status().Checkpoint)
		require.Zero(t, v.log.Extent().SpareBytes)
	})
}

func TestASettlementCostsTheSameHoweverManyJobsAreLeftBehind(t *testing.T) {
	costWithHoles := func(holes int) uint64 {
		v := mustOpen(t, Options{Dir: "/volume", Knobs: &knobs.Knobs{FS: vfs.NewMem()}})
		r := enqueue(t, v, slices.Repeat([]Intent{{Queue: "q", Payload: make([]byte, 200)}}, 2*holes)...)
		settle := func(first, last int) {
			var everyOther []Settlement
			for i := first; i <= last; i += 2 {
				everyOther = append(everyOther, Settlement{Queue: "q", LSN: r.FirstIntent + LSN(i), JobID: r.JobID(i)})
			}
			applied, err := v.Settle(background, everyOther)
			require.NoError(t, err)
			require.NotContains(t, applied, false)
		}
		settle(1, 2*holes-1)
		next := 0
		return allocatedBy(func() {
			settle(next, next)
			next += 2
		})
	}
	require.Less(t, costWithHoles(scaled(20_000, 4000)), 2*costWithHoles(200))
}

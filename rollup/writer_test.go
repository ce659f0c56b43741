package rollup

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/graftbox/graftbox/internal/faultstore"
	"github.com/graftbox/graftbox/internal/testserver"
	"github.com/graftbox/graftbox/remote"
	"github.com/graftbox/graftbox/volume"
)

const putTime = 15 * time.Millisecond

func (n *node) enqueue() error {
	_, err := n.Commit(n.t.Context(), volume.Change{Intents: []volume.Intent{job("x")}})
	return err
}

func TestLoneWriterPaysOnePutAndNoDelay(t *testing.T) {
	simulate(t, func(w *world) {
		a := w.writer(Options{})
		a.net.SetFault(faultstore.Fault{Delay: putTime})
		const commits = 1000
		before := a.net.Count()
		for range commits {
			start := time.Now()
			require.NoError(w, a.enqueue())
			require.Equal(w, putTime, time.Since(start), "merges and checkpoints never hold a commit up")
		}
		require.Less(w, a.net.Count()-before, commits*105/100)
	})
}

func TestClosedLoopWritersShareEachPut(t *testing.T) {
	simulate(t, func(w *world) {
		a := w.writer(Options{})
		a.net.SetFault(faultstore.Fault{Delay: putTime})
		const writers, rounds = 64, 40
		var commits atomic.Int64
		var all sync.WaitGroup
		end := time.Now().Add(rounds * putTime)
		for range writers {
			all.Go(func() {
				for time.Now().Before(end) && assert.NoError(w, a.enqueue()) {
					commits.Add(1)
					time.Sleep(rand.N(time.Millisecond))
				}
			})
		}
		all.Wait()
		require.Greater(w, commits.Load(), int64(writers*rounds*85/100))
	})
}

func TestLingeringStopsWhereItBringsNobody(t *testing.T) {
	var l linger
	now, waits := time.Unix(1, 0), 0
	for range 1000 {
		l.putDone(now, putTime, 20, 20)
		if l.until(20, now, false).After(now) {
			waits++
		}
		l.started(22)
	}
	require.Less(t, waits, 70)
}

func TestLingeringOutlastsASlowSyncButNotThePut(t *testing.T) {
	var l linger
	now := time.Unix(1, 0)
	l.putDone(now, putTime, 512, 0)
	require.Equal(t, putTime/quietShare, l.until(1, now, false).Sub(now))
	require.Equal(t, putTime/lingerShare, l.until(1, now, true).Sub(now))
	require.Zero(t, l.until(512, now, true))
}

func TestOutageDuringTheFirstRollupDoesNotStretchTheNextWait(t *testing.T) {
	var l linger
	now := time.Unix(1, 0)
	l.putDone(now, 10*time.Minute, 5, 0)
	require.LessOrEqual(t, l.until(1, now, true).Sub(now), 100*time.Millisecond)
}

func TestUploadPaceFollowsDurabilityAndInterval(t *testing.T) {
	simulate(t, func(w *world) {
		a := w.node().local().open(Options{})
		puts := a.net.Count(faultstore.Put)
		for range 20 {
			a.put(1, "nobody waits")
			time.Sleep(10 * time.Millisecond)
		}
		require.Equal(w, puts, a.net.Count(faultstore.Put))
		time.Sleep(800 * time.Millisecond)
		require.Equal(w, a.Head(), a.Status().Fenced, "within a second")
		require.Equal(w, puts+1, a.net.Count(faultstore.Put))

		a.put(1, "an intent waits", job("x"))
		time.Sleep(time.Millisecond)
		require.Equal(w, []string{"x"}, a.publishable())
		a.put(1, "only Close waits")
		want := a.digest()
		a.close()
		require.Equal(w, want, w.restored())

		b := w.writer(Options{MinRollupInterval: 10 * time.Second})
		start := time.Now()
		b.churn(4)
		require.Equal(w, 30*time.Second, time.Since(start))
	})
}

func TestOutageContract(t *testing.T) {
	simulate(t, func(w *world) {
		a := w.node()
		a.options.CommitTimeout = 5 * time.Second
		a.open(Options{}).net.SetFault(outage)

		_, err := a.tryPut(1, []byte("ordered"))
		require.ErrorIs(w, err, volume.ErrUnavailable)
		require.ErrorIs(w, err, volume.ErrOutcomeUnknown)
		time.Sleep(time.Second)
		err = a.enqueue()
		require.ErrorIs(w, err, volume.ErrUnavailable)
		require.NotErrorIs(w, err, volume.ErrOutcomeUnknown, "refused before ordering")

		a.net.SetRule(nil)
		settle()
		require.Equal(w, "ordered", a.read(1))
		require.NoError(w, a.enqueue())

		a.net.SetFault(faultstore.Fault{Hang: true})
		result := a.putAsync(1, []byte("left behind"))
		ctx, cancel := context.WithTimeout(w.Context(), time.Second)
		defer cancel()
		require.ErrorIs(w, a.Shutdown(ctx), volume.ErrUnavailable)
		require.ErrorIs(w, result(), volume.ErrOutcomeUnknown)
		require.ErrorIs(w, a.tryOpen(Options{}), volume.ErrUnavailable, "a writer needs the bucket")
		a.net.SetRule(nil)
		require.Equal(w, "left behind", a.open(Options{}).read(1))
	})
}

func TestStalledReplicationShowsInHealth(t *testing.T) {
	simulate(t, func(w *world) {
		a, frozen := w.node().local(), time.Now()
		a.options.Knobs.Now = func() time.Time { return frozen }
		a.options.CommitTimeout = 5 * time.Second
		a.open(Options{}).put(1, "aaaa")
		settle()
		a.put(1, "bbbb")
		settle()
		require.Equal(w, "bbbb", w.replica(Options{}).read(1), "same page, same size, same time")
		require.NoError(w, a.Health())

		a.net.SetFault(faultstore.Fault{Hang: true})
		a.put(1, "cccc")
		time.Sleep(8 * time.Second) // before any request has timed out
		require.ErrorIs(w, a.Health(), volume.ErrUnavailable)
	})
}

func TestBacklogGoesOutInBoundedPieces(t *testing.T) {
	bulky(t)
	simulate(t, func(w *world) {
		a := w.node().local().open(Options{})
		a.net.SetFault(outage)
		a.fill(0, 70, 1<<20, 1)
		largest := 0
		a.net.SetRule(func(r faultstore.Request) faultstore.Fault {
			largest = max(largest, len(r.Data))
			return faultstore.Fault{}
		})
		require.NoError(w, a.WaitReplicated(w.Context(), a.Head()))
		a.net.SetRule(nil)
		require.Less(w, largest, 9<<20)
		points := w.points()
		for i, point := range points[1:] {
			require.LessOrEqual(w, int(point.LSN-points[i].LSN), rollupBytes>>20)
		}
		require.Equal(w, a.digest(), w.restored())
	})
}

func TestLargestCommitReachesAReplicaWhole(t *testing.T) {
	bulky(t)
	simulate(t, func(w *world) {
		a := w.writer(Options{})
		r := w.replica(Options{})
		intents := make([]volume.Intent, 63)
		for i := range intents {
			intents[i] = volume.Intent{Queue: "jobs", Payload: make([]byte, volume.MaxPayloadBytes)}
		}
		_, err := a.Commit(w.Context(), volume.Change{Intents: intents})
		require.NoError(w, err)
		settle()
		require.NoError(w, r.Err())
		require.EqualValues(w, len(intents), r.Queue("jobs").Ready)
	})
}

func TestIdleWritersSendNothingAndReplicasBackOff(t *testing.T) {
	volumes, idle := 10, 4*time.Hour
	if testserver.Torture() {
		volumes, idle = 100, 24*time.Hour
	}
	simulate(t, func(w *world) {
		var writers []*node
		for i := range volumes {
			w.store = remote.NewMemory()
			writers = append(writers, w.writer(Options{Retention: time.Hour}))
			writers[i].churn(i % 10 * 10)
		}
		r := w.replica(Options{})
		settle()
		requests := func() (total int) {
			for _, n := range writers {
				total += n.net.Count()
			}
			return total
		}
		before, lists := requests(), r.net.Count(faultstore.List)
		time.Sleep(idle)
		require.Equal(w, before, requests())
		require.Equal(w, lists, r.net.Count(faultstore.List))
		require.InDelta(w, 2*idle/defaultMaxPollInterval, r.net.Count(), 100)
	})
}

func TestDeniedDeletesShowInHealthAndAreMadeUpFor(t *testing.T) {
	simulate(t, func(w *world) {
		a := w.node()
		a.net.SetRule(func(r faultstore.Request) (fault faultstore.Fault) {
			if r.Op == faultstore.Delete {
				fault.Err = fmt.Errorf("%w: AccessDenied", remote.ErrRefused)
			}
			return fault
		})
		a.open(Options{Retention: NoRetention}).churn(3 * tailSlots)
		settle()
		require.ErrorContains(w, a.Health(), "clean-up")
		require.ErrorIs(w, a.Health(), remote.ErrRefused)
		require.Equal(w, a.digest(), w.restored())
		require.Greater(w, len(w.objects("")), 3*tailSlots)

		a.net.SetRule(nil)
		w.setObject("segments/notes.txt", []byte("not ours"))
		time.Sleep(jobRetryPause)
		a.churn(1)
		settle()
		require.NoError(w, a.Health())
		require.Less(w, len(w.objects("")), tailSlots+10, "with no more than a commit to set it off")
		a.compact()
		require.Len(w, w.objects(""), 5, "the claim, the checkpoint, its segment, the boundary, and the stranger")
	})
}

func TestBucketLevelsOffUnderEndlessOverwrites(t *testing.T) {
	bulky(t)
	const pages, size, live = 1500, 16 << 10, 1500 * 16 << 10
	passes := 4
	if testserver.Torture() {
		passes = 40
	}
	simulate(t, func(w *world) {
		a, random := w.writer(Options{Retention: NoRetention}), rand.New(rand.NewPCG(1, 1))
		a.net.SetFault(faultstore.Fault{Delay: putTime})
		a.fill(0, pages, size, 0)
		var peak int64
		for range passes * pages / 20 {
			change := volume.Change{Base: a.Head(), Pages: map[volume.PageIdx][]byte{}}
			for range 20 {
				change.Pages[volume.PageIdx(random.IntN(pages))] = noise(random.Uint64(), 0, size)
			}
			_, err := a.Commit(w.Context(), change)
			require.NoError(w, err)
			time.Sleep(5 * putTime)
			peak = max(peak, w.storedBytes())
		}
		require.Less(w, peak, int64(3*live+tailBytes))
		require.Less(w, a.Status().Shadow.BytesWritten, int64(6*(passes+1)*live), "write amplification")
		require.Equal(w, a.digest(), w.restored())
	})
}

func TestDeletedPagesAndSettledIntentsLeaveTheBucket(t *testing.T) {
	bulky(t)
	const count, size = 200, 64 << 10
	simulate(t, func(w *world) {
		a := w.writer(Options{Retention: NoRetention})
		a.fill(100, count, size, 0)
		change := volume.Change{Base: a.Head()}
		for i := range volume.PageIdx(count) {
			a.put(0, "", job(string(noise(1, i, size))))
			change.Deletes = append(change.Deletes, 100+i)
		}
		a.compact()
		require.Greater(w, w.storedBytes(), int64(2*count*size))

		change.Base = a.Head()
		_, err := a.Commit(w.Context(), change)
		require.NoError(w, err)
		var settlements []volume.Settlement
		for _, entry := range a.entries(volume.Ready) {
			settlements = append(settlements, entry.Settlement(volume.Done))
		}
		_, err = a.Settle(w.Context(), settlements)
		require.NoError(w, err)
		a.churn(tailSlots)
		settle()
		require.Less(w, w.storedBytes(), int64(size))
	})
}

func TestAppendedDataIsNotRewrittenAgainAndAgain(t *testing.T) {
	bulky(t)
	const mebibytes = 96
	simulate(t, func(w *world) {
		a := w.writer(Options{})
		a.net.SetFault(faultstore.Fault{Delay: putTime})
		a.fill(0, mebibytes*16, 64<<10, 0)
		a.compact()
		require.Less(w, a.Status().Shadow.BytesWritten, int64(mebibytes<<20*22/10))
	})
}

func TestShortOpeningsStillKeepTheRemoteInOrder(t *testing.T) {
	simulate(t, func(w *world) {
		a := w.node()
		const openings = 30
		for range openings {
			a.open(Options{Retention: time.Hour}).churn(2)
			a.close()
			time.Sleep(time.Hour)
		}
		require.Less(w, len(w.state().layers), 2*closingTailSlots)
		require.Less(w, len(w.objects("")), openings+25)
	})
}

func TestBadOptionsAndReuseAreRefused(t *testing.T) {
	simulate(t, func(w *world) {
		require.ErrorContains(w, w.node().tryOpen(Options{Retention: -time.Hour}), "NoRetention")
		require.ErrorContains(w, w.node().tryOpen(Options{MinRollupInterval: -1}), "negative")
		a := w.writer(Options{})
		a.close()
		require.ErrorIs(w, a.shadow.Compact(w.Context()), volume.ErrClosed)
		a.options.Shadow = a.shadow
		_, err := volume.Open(w.Context(), a.options)
		require.ErrorContains(w, err, "one opening")
	})
}

func TestAStoreThatRefusesEveryBoundaryIsNotAskedWithoutEnd(t *testing.T) {
	simulate(t, func(w *world) {
		a, refusals := w.writer(Options{Retention: NoRetention}), 0
		a.churn(3)
		a.net.SetRule(func(r faultstore.Request) (fault faultstore.Fault) {
			if r.Op == faultstore.Put && r.Key == boundaryKey && refusals < 100 {
				refusals, fault.Err = refusals+1, remote.ErrPrecondition
			}
			return fault
		})
		require.ErrorContains(w, a.shadow.Compact(w.Context()), "If-Match")
		require.Less(w, refusals, 5)
	})
}

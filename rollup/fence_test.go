package rollup

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/graftbox/graftbox/internal/faultstore"
	"github.com/graftbox/graftbox/internal/testserver"
	"github.com/graftbox/graftbox/remote"
	"github.com/graftbox/graftbox/volume"
)

func TestCleanUpCannotReopenTheFence(t *testing.T) {
	simulate(t, func(w *world) {
		a := w.writer(Options{})
		fenced := a.put(1, "a").LSN
		resume := a.pauseAt(isSlotPut)
		result := a.putAsync(1, []byte("late"), job("phantom"))

		b := w.writer(Options{Takeover: true, Retention: NoRetention})
		b.churn(9)
		require.NoError(w, b.Hydrate(w.Context()))
		b.compact()
		require.Len(w, w.objects(slotPrefix), 3, "two claims and the checkpoint")

		resume()
		err := result()
		require.ErrorIs(w, err, volume.ErrFenced)
		require.ErrorIs(w, err, volume.ErrOutcomeUnknown)
		require.Equal(w, fenced, a.Status().Fenced)
		require.Empty(w, a.publishable())
		require.Equal(w, b.digest(), w.restored())
	})
}

func TestSlowClaimInAFreedSlotIsVoid(t *testing.T) {
	for _, takeover := range []bool{false, true} {
		simulate(t, func(w *world) {
			a := w.writer(Options{})
			a.put(1, "a")
			b := w.node()
			if !takeover {
				// The slot that b wants must come to hold something that clean-up deletes.
				b.options.Dir = copyOfDirectory(w, a)
			}
			resume := b.pauseAt(isSlotPut)
			result := async(func() error { return b.tryOpen(Options{Takeover: takeover}) })

			a.churn(3)
			a.close()
			c := w.writer(Options{Retention: NoRetention})
			c.put(1, "c")
			require.NoError(w, c.Hydrate(w.Context()))
			c.compact()
			want := c.digest()

			resume()
			if takeover {
				require.NoError(w, result())
				require.Equal(w, want, b.digest(), "it claimed again, at the real end of the log")
				_, err := c.tryPut(1, nil)
				require.ErrorIs(w, err, volume.ErrFenced)
			} else {
				require.ErrorIs(w, result(), volume.ErrLocked)
				c.put(2, "still the writer")
				want = c.digest()
			}
			require.Equal(w, want, w.restored())
		})
	}
}

// copyOfDirectory copies a quiet node's directory, as a backup or a cloned disk would.
func copyOfDirectory(w *world, n *node) string {
	settle()
	dir := w.TempDir()
	require.NoError(w, os.CopyFS(dir, os.DirFS(n.options.Dir)))
	return dir
}

func TestLostReplyIsRecognisedAsOwnWrite(t *testing.T) {
	for name, fault := range map[string]faultstore.Fault{"lost reply": {LoseReply: true}, "delivered twice": {Duplicate: true}} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(w *world) {
				a := w.node()
				a.onNext(isSlotPut, fault) // the claim
				a.open(Options{})
				a.onNext(isSlotPut, fault)
				require.EqualValues(w, 2, a.put(1, "once", job("once")).LSN)
				require.EqualValues(w, 3, a.put(2, "next").LSN)
				require.Len(w, w.objects(slotPrefix), 4)
				require.Equal(w, a.digest(), w.restored())

				w.writer(Options{Takeover: true})
				a.onNext(isSlotPut, fault)
				_, err := a.tryPut(1, []byte("too late"))
				require.ErrorIs(w, err, volume.ErrFenced, "a rival's object still fences")
			})
		})
	}
}

func TestKillAfterALostReplyKeepsExactlyOneCommit(t *testing.T) {
	simulate(t, func(w *world) {
		a := w.writer(Options{})
		a.onNext(isSlotPut, faultstore.Fault{LoseReply: true})
		result := a.putAsync(1, []byte("once"), job("once"))
		a.crash()
		require.ErrorIs(w, result(), volume.ErrOutcomeUnknown)

		a.open(Options{})
		require.EqualValues(w, 2, a.Head())
		require.Equal(w, []string{"once"}, a.publishable())
		require.Equal(w, a.digest(), w.restored())
	})
}

func TestKillAfterALostClaimNeedsNoTakeover(t *testing.T) {
	simulate(t, func(w *world) {
		a := w.writer(Options{})
		a.put(1, "a")
		a.close()
		for range 2 * notedClaims {
			landed := false
			a.net.SetRule(func(r faultstore.Request) faultstore.Fault {
				if landed {
					return faultstore.Fault{Err: faultstore.ErrInjected}
				}
				landed = isSlotPut(r)
				return faultstore.Fault{LoseReply: landed}
			})
			require.ErrorIs(w, a.tryOpen(Options{}), volume.ErrUnavailable)
		}
		a.net.SetRule(nil)
		a.open(Options{}).put(2, "b")
		require.Equal(w, a.digest(), w.restored())
	})
}

func TestOnlyARivalsObjectMeansFenced(t *testing.T) {
	forbidden := fmt.Errorf("%w: 403", remote.ErrRefused)
	for name, fault := range map[string]faultstore.Fault{
		"409, 500 or 503": {Err: faultstore.ErrInjected}, "403": {Err: forbidden}, "timeout": {Hang: true},
		"412 with nothing there": {Err: remote.ErrPrecondition},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(w *world) {
				a := w.node()
				a.options.CommitTimeout = time.Hour
				fenced := a.open(Options{}).put(1, "a").LSN
				var offered [][]byte
				a.net.SetRule(func(r faultstore.Request) faultstore.Fault {
					if !isSlotPut(r) {
						return faultstore.Fault{}
					}
					offered = append(offered, r.Data)
					return fault
				})
				result := a.putAsync(1, []byte("b"), job("b"))
				time.Sleep(2 * time.Minute)
				require.Equal(w, fenced, a.Status().Fenced)
				require.Empty(w, a.publishable())
				require.NoError(w, a.Err())
				require.Error(w, a.Health())
				if errors.Is(fault.Err, forbidden) {
					require.ErrorIs(w, a.Health(), forbidden)
				}

				a.net.SetRule(nil)
				require.NoError(w, result())
				require.NoError(w, a.Health())
				require.Greater(w, len(offered), 2)
				for _, data := range offered {
					require.Equal(w, w.object(w.state().slot.key()), data, "every attempt has the same bytes")
				}
			})
		})
	}
}

// checkThenWrite tests a condition and writes in two steps.
type checkThenWrite struct{ remote.Store }

func (s checkThenWrite) Put(ctx context.Context, key string, data []byte, condition remote.Condition) error {
	if !condition.Absent {
		return s.Store.Put(ctx, key, data, condition)
	}
	if _, err := s.Get(ctx, key, remote.Range{}); err == nil {
		return remote.ErrPrecondition
	}
	time.Sleep(time.Millisecond)
	return s.Store.Put(ctx, key, data, remote.Condition{})
}

func TestUnsafeStoreIsRefusedForWriting(t *testing.T) {
	ignoring := func(ignore func(remote.Condition) bool) func(remote.Store) remote.Store {
		return func(inner remote.Store) remote.Store {
			store := faultstore.Wrap(inner)
			store.SetRule(func(r faultstore.Request) faultstore.Fault {
				return faultstore.Fault{IgnoreCondition: ignore(r.Condition)}
			})
			return store
		}
	}
	for why, breakStore := range map[string]func(remote.Store) remote.Store{
		"ignored If-None-Match": ignoring(func(remote.Condition) bool { return true }),
		"ignored If-Match":      ignoring(func(c remote.Condition) bool { return !c.Absent }),
		"racing writers":        func(inner remote.Store) remote.Store { return checkThenWrite{inner} },
	} {
		t.Run(why, func(t *testing.T) {
			simulate(t, func(w *world) {
				a := w.writer(Options{})
				a.put(1, "a")
				a.close()
				before := w.objects("")

				w.store = breakStore(w.store)
				err := w.node().tryOpen(Options{})
				require.ErrorIs(w, err, ErrUnsafeStore)
				require.ErrorContains(w, err, why)
				require.Equal(w, before, w.objects(""))
				require.Equal(w, "a", w.replica(Options{}).read(1))
			})
		})
	}
}

func TestSecondWriterIsRefusedUnlessItTakesOver(t *testing.T) {
	simulate(t, func(w *world) {
		a := w.writer(Options{})
		a.put(1, "a")

		sameDirectory := w.node()
		sameDirectory.options.Dir = a.options.Dir
		require.ErrorIs(w, sameDirectory.tryOpen(Options{Takeover: true}), volume.ErrLocked)
		require.Zero(w, sameDirectory.net.Count())

		b := w.node()
		err := b.tryOpen(Options{})
		host, _ := os.Hostname()
		require.ErrorIs(w, err, volume.ErrLocked)
		require.ErrorContains(w, err, host)
		require.ErrorContains(w, err, time.Now().UTC().Format(time.DateOnly))
		require.Zero(w, b.net.Count(faultstore.Put))
		a.put(1, "still a")

		b.open(Options{Takeover: true})
		_, err = a.tryPut(1, []byte("lost"), job("phantom"))
		require.ErrorIs(w, err, volume.ErrFenced)
		<-a.Done()
		require.Empty(w, a.publishable())
		requests := a.net.Count()
		a.close()
		require.Equal(w, requests, a.net.Count(), "the loser sends nothing more")
		require.Equal(w, "still a", b.read(1))
		require.ErrorIs(w, a.tryOpen(Options{}), volume.ErrLocked)
	})
}

func TestRacingOpeningsHaveOneWinner(t *testing.T) {
	simulate(t, func(w *world) {
		nodes := []*node{w.node(), w.node(), w.node(), w.node()}
		// The first round creates the volume, and its losers must not be stuck with their own.
		for round := range uint64(6) {
			errs := make([]error, len(nodes))
			var race sync.WaitGroup
			for i, n := range nodes {
				n.net.SetRule(flaky(round<<8 + uint64(i)))
				race.Go(func() { errs[i] = n.tryOpen(Options{}) })
			}
			race.Wait()
			var winners []*node
			for i, err := range errs {
				if err == nil {
					winners = append(winners, nodes[i])
				} else {
					require.ErrorIs(w, err, volume.ErrLocked)
				}
			}
			require.Len(w, winners, 1)
			require.EqualValues(w, round+2, winners[0].put(1, "won").LSN)
			winners[0].close()
		}
	})
}

func TestCreatorThatIsFencedAtOnceCanOpenLater(t *testing.T) {
	simulate(t, func(w *world) {
		a := w.node()
		resume := a.pauseAt(func(r faultstore.Request) bool { return r.Key == slotNumber(2).key() })
		result := async(func() error { return a.tryOpen(Options{}) })
		b := w.writer(Options{Takeover: true})
		b.put(1, "b")
		b.close()
		resume()
		require.ErrorIs(w, result(), volume.ErrFenced)
		require.Equal(w, "b", a.open(Options{}).read(1))
	})
}

func TestFarClaimantTakesOverFromABusyWriter(t *testing.T) {
	simulate(t, func(w *world) {
		a := w.writer(Options{})
		a.net.SetFault(faultstore.Fault{Delay: 15 * time.Millisecond})
		var acknowledged volume.LSN
		result := async(func() error {
			for {
				receipt, err := a.tryPut(1, []byte("busy"))
				if err != nil {
					return err
				}
				acknowledged = receipt.LSN
			}
		})
		b := w.node()
		b.net.SetFault(faultstore.Fault{Delay: 150 * time.Millisecond})
		start := time.Now()
		b.open(Options{Takeover: true})
		require.Less(w, time.Since(start), 15*time.Second)
		require.ErrorIs(w, result(), volume.ErrFenced)
		require.Equal(w, acknowledged, b.Head())

		// The request that a left room for does not slow b.
		b.net.SetRule(nil)
		start = time.Now()
		b.churn(3 * tailSlots)
		synctest.Wait()
		b.churn(1)
		require.Less(w, time.Since(start), yieldPause)
	})
}

func TestSlowUploadIsNotCleanedFromUnderItsSlot(t *testing.T) {
	large := func(n *node) func() error {
		pages := map[volume.PageIdx][]byte{}
		for idx := range volume.PageIdx(10) {
			pages[100+idx] = noise(0, idx, 1<<20)
		}
		return async(func() error {
			_, err := n.Commit(n.t.Context(), volume.Change{Base: n.Head(), Pages: pages})
			return err
		})
	}
	t.Run("a successor's clean-up", func(t *testing.T) {
		simulate(t, func(w *world) {
			a := w.writer(Options{})
			resume := a.pauseAt(isSlotPut)
			result := large(a)
			require.Len(w, w.objects(segmentPrefix), 2)

			b := w.node()
			b.options.Knobs.Now = func() time.Time { return time.Now().Add(1000 * time.Hour) }
			b.open(Options{Takeover: true, Retention: NoRetention}).put(1, "b")
			b.compact()
			require.Less(w, w.storedBytes(), int64(1<<20), "the orphans are gone")
			resume()
			require.ErrorIs(w, result(), volume.ErrFenced)
			require.Equal(w, b.digest(), w.restored())
		})
	})
	t.Run("a deposed writer's clean-up", func(t *testing.T) {
		simulate(t, func(w *world) {
			a := w.writer(Options{Retention: NoRetention})
			a.churn(5)
			settle()
			resumeCleanUp := a.pauseAt(func(r faultstore.Request) bool { return r.Op == faultstore.List })
			cleaned := async(func() error { return a.shadow.Compact(w.Context()) })
			settle()

			b := w.writer(Options{Takeover: true, Retention: time.Hour})
			resume := b.pauseAt(isSlotPut)
			result := large(b)
			resumeCleanUp()
			require.NoError(w, cleaned())
			resume()
			require.NoError(w, result())
			require.Equal(w, b.digest(), w.restored())
		})
	})
	t.Run("the writer's own clean-up during a long merge", func(t *testing.T) {
		simulate(t, func(w *world) {
			a := w.writer(Options{Retention: NoRetention})
			a.fill(100, 6, 1<<20, 1)
			hold, segments := make(chan struct{}), 0
			a.net.SetRule(func(r faultstore.Request) (fault faultstore.Fault) {
				if r.Op == faultstore.Put && !isSlotPut(r) && len(r.Data) > 1<<20 {
					if segments++; segments == 2 {
						fault.Hold = hold
					}
				}
				return fault
			})
			compacted := async(func() error { return a.shadow.Compact(w.Context()) })
			deletes := a.net.Count(faultstore.Delete)
			a.churn(3 * tailSlots)
			settle()
			require.Greater(w, a.net.Count(faultstore.Delete), deletes, "commits, tail merges and clean-up went on")
			close(hold)
			require.NoError(w, compacted())
			require.Equal(w, a.digest(), w.restored())
		})
	})
}

func TestClockSkewChangesNeitherOrderNorSafety(t *testing.T) {
	simulate(t, func(w *world) {
		var last volume.Receipt
		var digests []string
		for _, skew := range []time.Duration{0, -time.Hour, time.Hour, 0, -time.Hour} {
			time.Sleep(time.Minute)
			n := w.node()
			n.options.Knobs.Now = func() time.Time { return time.Now().Add(skew) }
			n.open(Options{Takeover: true, Retention: 2 * time.Hour})
			receipt := n.put(1, skew.String(), job("x"))
			require.Greater(w, receipt.LSN, last.LSN)
			require.True(w, last.LSN == 0 || receipt.JobID(0).NewerThan(last.JobID(0)))
			n.compact()
			last, digests = receipt, append(digests, n.digest())
			n.crash()
		}
		points := w.points()
		require.Len(w, points, len(digests)+1, "every point is inside the retention")
		for i, want := range digests {
			require.False(w, points[i+1].Time.Before(points[i].Time))
			require.Equal(w, want, w.fork(Target{LSN: points[i+1].LSN}).digest())
		}
	})
}

func TestSameBucketNameOnAnotherServerIsProbedAgain(t *testing.T) {
	var worlds [2]*world
	for i := range worlds {
		server := testserver.FakeS3(t)
		server.Setenv(t)
		store, err := remote.Open(t.Context(), server.RemoteURL("orders"), remote.Options{})
		require.NoError(t, err)
		defer store.Close()
		worlds[i] = &world{t, store}
	}
	dir := t.TempDir()
	probed := func(w *world) bool {
		v, err := volume.Open(t.Context(), volume.Options{Dir: dir, Shadow: New(w.store, Options{})})
		require.NoError(t, err)
		defer func() { require.NoError(t, v.Close()) }()
		return v.Status().Shadow.Puts > probeObjects*probeRacers
	}
	require.True(t, probed(worlds[0]))
	require.False(t, probed(worlds[0]))
	for key := range worlds[0].objects("") {
		worlds[1].setObject(key, worlds[0].object(key))
	}
	require.True(t, probed(worlds[1]))
}

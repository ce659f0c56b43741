package rollup

import (
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/graftbox/graftbox/internal/faultstore"
	"github.com/graftbox/graftbox/remote"
	"github.com/graftbox/graftbox/volume"
)

var outage = faultstore.Fault{Err: faultstore.ErrInjected}

// setAside returns the payloads of the intents that the directory has set aside.
func (n *node) setAside() (payloads []string) {
	n.t.Helper()
	paths, err := filepath.Glob(filepath.Join(n.options.Dir, volume.SetAsidePattern))
	require.NoError(n.t, err)
	for _, path := range paths {
		for commit, err := range volume.ReadSetAside(path) {
			require.NoError(n.t, err)
			for _, entry := range commit.Intents {
				payloads = append(payloads, string(entry.Payload))
			}
		}
	}
	return payloads
}

// strand makes acknowledged commits that never reach the bucket, and crashes.
func (n *node) strand(count int) (payloads []string) {
	n.t.Helper()
	require.NoError(n.t, n.WaitReplicated(n.t.Context(), n.Head()))
	n.net.SetFault(outage)
	for i := range count {
		payloads = append(payloads, fmt.Sprint("stranded ", i))
		n.put(1, "stranded", job(payloads[i]))
	}
	require.Empty(n.t, n.publishable())
	n.crash()
	return payloads
}

func TestAcknowledgedTailIsSetAsideOnlyOnAnOperatorsWord(t *testing.T) {
	// The successor has committed nothing, less than the tail, as much, and more.
	for _, commits := range []int{0, 3, 10, 15} {
		simulate(t, func(w *world) {
			a := w.node().local().open(Options{})
			a.put(1, "shared")
			stranded := a.strand(10)
			b := w.writer(Options{Takeover: true})
			b.churn(commits)

			require.ErrorIs(w, a.tryOpen(Options{Takeover: true}), volume.ErrDiverged)
			require.Empty(w, a.setAside())
			want := b.digest()
			require.Equal(w, b.Opening().Nonce, w.state().holder, "the refused opening fenced nobody")
			b.close()

			a.readOnly().open(Options{})
			require.Equal(w, "stranded", a.read(1))
			require.ErrorIs(w, a.Health(), errAhead)
			a.close()

			a.options.ReadOnly = false
			a.open(Options{SetAsideDiverged: true})
			require.Equal(w, want, a.digest())
			require.Empty(w, a.publishable())
			require.Equal(w, stranded, a.setAside())
		})
	}
}

func TestUnacknowledgedTailIsSetAsideByItself(t *testing.T) {
	simulate(t, func(w *world) {
		a := w.writer(Options{})
		b := w.writer(Options{Takeover: true})
		_, err := a.tryPut(1, []byte("a"), job("never acknowledged"))
		require.ErrorIs(w, err, volume.ErrFenced)
		a.close()
		b.put(1, "b")
		b.close()

		require.Equal(w, "b", a.open(Options{}).read(1))
		require.Equal(w, []string{"never acknowledged"}, a.setAside())
	})
}

func TestTailGoesUpWhenNobodyElseHasWritten(t *testing.T) {
	simulate(t, func(w *world) {
		a := w.node().local().open(Options{})
		stranded := a.strand(10)
		require.NoError(w, a.open(Options{}).WaitReplicated(w.Context(), a.Head()))
		require.Equal(w, stranded, a.publishable())
		require.Equal(w, a.digest(), w.restored())
	})
}

func TestWorkAfterALostDiskIsNotMistakenForOld(t *testing.T) {
	simulate(t, func(w *world) {
		a := w.node().local().open(Options{})
		a.churn(89)
		a.strand(10)

		b := w.node().local().open(Options{Takeover: true})
		require.EqualValues(w, 90, b.Head())
		receipt := b.put(1, "new", job("new"))
		require.EqualValues(w, 91, receipt.LSN)
		require.NoError(w, b.WaitReplicated(w.Context(), receipt.LSN))
		require.Equal(w, []string{"new"}, b.publishable())
		require.Equal(w, []string{"new"}, w.replica(Options{}).publishable())
	})
}

func TestDirectoryThatFellBehindCatchesUp(t *testing.T) {
	for retention, restores := range map[time.Duration]bool{DefaultRetention: false, NoRetention: true} {
		simulate(t, func(w *world) {
			a := w.writer(Options{})
			a.put(77, "a", job("a"))
			a.close()
			b := w.writer(Options{Retention: retention})
			b.churn(3 * tailSlots)
			require.NoError(w, b.Hydrate(w.Context()))
			b.compact()
			want := b.digest()
			b.close()

			require.Equal(w, want, a.open(Options{}).digest())
			require.Equal(w, restores, a.Status().Shadow.Restored)
			require.Len(w, a.Lineage(), 3)
		})
	}
}

func TestRemoteAddedLaterGetsTheWholeVolume(t *testing.T) {
	simulate(t, func(w *world) {
		a := w.node()
		for range 3 {
			a.openAlone().put(1, "local", job("early"))
			a.close()
		}
		a.openAlone().fill(10, 3000, 4096, 1)
		a.close()

		// An upload that breaks off leaves no half of a volume.
		a.net.SetRule(func(r faultstore.Request) faultstore.Fault {
			if isSlotPut(r) && len(r.Data) > 1<<10 {
				return outage
			}
			return faultstore.Fault{}
		})
		require.ErrorIs(w, a.tryOpen(Options{}), volume.ErrUnavailable)
		require.ErrorIs(w, w.node().readOnly().tryOpen(Options{}), volume.ErrNoVolume)

		a.net.SetRule(nil)
		require.Equal(w, a.open(Options{}).digest(), w.restored())
		for i, opening := range a.Lineage()[1:] {
			require.Greater(w, opening.Claim, a.Lineage()[i].Claim)
		}
		a.close()
		_, err := volume.Open(w.Context(), a.options)
		require.ErrorContains(w, err, "Detach")
	})
}

func TestDetachedDirectoryCanComeBack(t *testing.T) {
	bulky(t)
	// A little is still in the local log; much is not, and the volume goes up anew.
	for _, pages := range []int{1, 8000} {
		simulate(t, func(w *world) {
			a := w.writer(Options{})
			a.put(1, "attached", job("attached"))
			a.close()
			a.options.Detach = true
			a.openAlone().fill(10, pages, 4096, 1)
			a.close()

			a.options.Detach = false
			require.Equal(w, a.open(Options{}).digest(), w.restored())
		})
	}
}

func TestWrongRemoteIsRefusedUntouched(t *testing.T) {
	simulate(t, func(w *world) {
		w.writer(Options{}).put(1, "theirs")
		before := w.objects("")
		other := &world{w.T, remote.NewMemory()}
		a := other.writer(Options{})
		a.put(1, "ours")
		a.close()

		a.net = faultstore.Wrap(w.store)
		require.ErrorContains(w, a.tryOpen(Options{Takeover: true, SetAsideDiverged: true}), "its own remote URL")
		require.Equal(w, before, w.objects(""))

		a.net, a.options.MustExist = faultstore.Wrap(remote.NewMemory()), true
		require.ErrorIs(w, a.tryOpen(Options{}), volume.ErrNoVolume)
		fresh := (&world{w.T, a.net}).node()
		fresh.options.MustExist = true
		require.ErrorIs(w, fresh.tryOpen(Options{}), volume.ErrNoVolume)
		require.Zero(w, a.net.Count(faultstore.Put))
	})
}

func TestRewoundBucketNeverSilentlyCostsAcknowledgedCommits(t *testing.T) {
	simulate(t, func(w *world) {
		a := w.writer(Options{})
		a.put(1, "old")
		backup := w.copied()
		a.put(1, "acknowledged", job("acknowledged"))
		a.close()

		b := backup.writer(Options{Takeover: true})
		b.put(1, "other")
		b.close()
		a.net = faultstore.Wrap(backup.store)
		require.ErrorIs(w, a.tryOpen(Options{}), volume.ErrDiverged)
	})
}

// With a commit that never went up, Close takes no checkpoint.
func TestRewoundBucketIsNoticedAfterAnUnfinishedClose(t *testing.T) {
	for _, fenced := range []bool{false, true} {
		simulate(t, func(w *world) {
			n := w.node()
			n.options.CommitTimeout = time.Second
			a := n.open(Options{})
			backup := w.copied()
			a.put(1, "acknowledged")
			if fenced {
				w.writer(Options{Takeover: true})
			} else {
				a.net.SetFault(outage)
			}
			_, err := a.tryPut(1, []byte("never acknowledged"))
			require.ErrorIs(w, err, volume.ErrOutcomeUnknown)
			_ = a.Close()

			backup.writer(Options{Takeover: true}).close()
			a.net = faultstore.Wrap(backup.store)
			require.ErrorIs(w, a.tryOpen(Options{}), volume.ErrDiverged)

			// What was set aside does not count against the next tail.
			a.open(Options{SetAsideDiverged: true})
			require.Zero(w, a.shadow.link.Local().FencedAtClose)
		})
	}
}

func TestReplicaCanRefillARewoundBucket(t *testing.T) {
	simulate(t, func(w *world) {
		a, b := w.writer(Options{}), w.replica(Options{NoFollow: true})
		b.close()
		a.put(1, "in the backup")
		backup := w.copied()
		a.put(2, "lost")
		b.open(Options{}).close() // takes both rollups as one record

		b.net, b.options.ReadOnly = faultstore.Wrap(backup.store), false
		b.open(Options{Takeover: true})
		require.Equal(w, a.digest(), backup.restored())
	})
}

func TestReplicaDoesNotFollowAnotherHistoryAtTheSameLSN(t *testing.T) {
	for _, checkpoint := range []bool{false, true} {
		simulate(t, func(w *world) {
			a := w.writer(Options{})
			backup := w.copied()
			a.churn(3)
			r := w.replica(Options{})
			want := r.digest()

			// As many commits, in as many slots.
			b := backup.node().local().open(Options{Takeover: true})
			for range 3 {
				b.put(7, "other")
			}
			require.NoError(w, b.WaitReplicated(w.Context(), b.Head()))
			require.Equal(w, w.state().slot, backup.state().slot)
			if checkpoint {
				time.Sleep(DefaultRetention / floorsPerRetention)
			}
			require.NoError(w, b.WaitReplicated(w.Context(), b.put(8, "other").LSN))
			require.Equal(w, checkpoint, backup.state().base == backup.state().slot)
			for key := range backup.objects("") {
				w.setObject(key, backup.object(key))
			}
			time.Sleep(time.Minute)
			require.Equal(w, want, r.digest())
			require.ErrorIs(w, r.Health(), errAhead)
		})
	}
}

package rollup

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/graftbox/graftbox/internal/faultstore"
	"github.com/graftbox/graftbox/internal/testserver"
	"github.com/graftbox/graftbox/volume"
)

func TestEmptyDirectoryIsRestoredAndSaysSo(t *testing.T) {
	simulate(t, func(w *world) {
		a := w.writer(Options{})
		require.False(w, a.Status().Shadow.Restored)
		a.put(17, "order", job("email"))
		group, want := a.Group(), a.digest()
		a.close()

		b := w.writer(Options{})
		require.True(w, b.Status().Shadow.Restored)
		require.Equal(w, group, b.Group())
		require.Equal(w, want, b.digest())
		require.Equal(w, []string{"email"}, b.publishable())
		require.Equal(w, "order", b.read(17))
	})
}

// randomCommit makes one commit of any mix of content.
func randomCommit(n *node, random *rand.Rand) {
	n.t.Helper()
	ready := n.entries(volume.Ready)
	_, err := n.Update(n.t.Context(), func(tx *volume.Tx) error {
		require.NoError(n.t, tx.SetMark("a", fmt.Append(nil, random.Uint64()), 0))
		for range random.IntN(6) {
			idx := []volume.PageIdx{0, 1 << 40, volume.MaxPageIdx - 39}[random.IntN(3)] + volume.PageIdx(random.IntN(40))
			var err error
			switch key := markKeys[random.IntN(len(markKeys))]; random.IntN(10) {
			case 0:
				err = tx.Delete(idx)
			case 1:
				err = tx.SetMark(key, noise(random.Uint64(), 0, random.IntN(50)), 0)
			case 2:
				err = tx.DeleteMark(key)
			case 3:
				_, err = tx.Enqueue(job(string(noise(random.Uint64(), 0, random.IntN(3000)))))
			case 4:
				_, err = tx.Enqueue(volume.Intent{Queue: "jobs", NotBefore: time.Now().Add(1000 * time.Hour)})
			case 5:
				if len(ready) > 0 {
					_, err = tx.Settle(ready[random.IntN(len(ready))].Settlement([]volume.Outcome{volume.Done, volume.Done, volume.Park}[random.IntN(3)]))
				}
			default:
				err = tx.Write(idx, noise(random.Uint64(), idx, []int{0, 1, 100, 4096, 90_000}[random.IntN(5)]))
			}
			require.NoError(n.t, err)
		}
		return nil
	})
	require.NoError(n.t, err)
}

// flaky delays, fails, repeats and cuts a share of all requests.
func flaky(seed uint64) func(faultstore.Request) faultstore.Fault {
	random := rand.New(rand.NewPCG(seed, 1))
	return func(faultstore.Request) faultstore.Fault {
		fault := faultstore.Fault{Delay: time.Duration(random.IntN(5000)) * time.Microsecond}
		switch random.IntN(40) {
		case 0:
			fault.Err = faultstore.ErrInjected
		case 1:
			fault.LoseReply = true
		case 2:
			fault.Duplicate, fault.CutBody = true, true
		}
		return fault
	}
}

func TestRandomHistoriesSurviveHandOversMergesAndCleanUp(t *testing.T) {
	seeds := uint64(4)
	if testserver.Torture() {
		seeds = 200
	} else if testing.Short() {
		seeds = 1
	}
	for seed := range seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			simulate(t, func(w *world) {
				random := rand.New(rand.NewPCG(seed, 0))
				options := Options{Takeover: true, Retention: []time.Duration{NoRetention, 2 * time.Second, DefaultRetention}[seed%3]}
				nodes := []*node{w.node(), w.node(), w.node().onDemand()}
				var replica *node
				want := ""
				for range 8 {
					n := nodes[random.IntN(len(nodes))]
					n.net.SetRule(flaky(random.Uint64()))
					if n.open(options); want != "" {
						require.Equal(w, want, n.digest())
					} else if options.Retention == DefaultRetention {
						replica = w.replica(Options{})
						replica.net.SetRule(flaky(random.Uint64()))
					}
					for range random.IntN(200) {
						randomCommit(n, random)
					}
					want = n.digest()
					switch random.IntN(3) {
					case 0:
						n.crash()
					case 1:
						n.compact()
						fallthrough
					default:
						n.close()
					}
					require.Equal(w, want, w.restored())
				}
				if replica != nil {
					time.Sleep(time.Minute)
					require.Equal(w, want, replica.digest())
				}
			})
		})
	}
}

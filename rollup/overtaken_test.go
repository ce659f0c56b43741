package rollup

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/graftbox/graftbox/internal/faultstore"
	"github.com/graftbox/graftbox/volume"
)

func TestAReplicaOvertakenAtAnyRequestOfItsOpeningIsWhole(t *testing.T) {
	for nth, reached := 1, true; reached; nth++ {
		simulate(t, func(w *world) {
			writer := w.writer(Options{Retention: NoRetention})
			jobs := 0
			moveOn := func() {
				for range 2 {
					jobs++
					writer.put(volume.PageIdx(jobs), "page", job(fmt.Sprint(jobs)))
				}
				writer.compact()
			}
			moveOn()
			replica := w.node().readOnly().onDemand().open(Options{})
			replica.close()
			moveOn()

			requests := 0
			resume := replica.pauseAt(func(faultstore.Request) bool { requests++; return requests == nth })
			opened := async(func() error { return replica.tryOpen(Options{NoFollow: true}) })
			settle()
			reached = requests >= nth
			moveOn()
			resume()
			require.NoError(t, opened(), "request %d", nth)
			// Its creation was commit 1, and each commit since has one job.
			require.Len(t, replica.entries(volume.Ready), int(replica.Head()-1), "request %d", nth)
		})
	}
}

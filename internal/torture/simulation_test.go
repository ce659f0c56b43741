package torture

import (
	"context"
	"flag"
	"fmt"
	"runtime"
	"runtime/debug"
	"runtime/pprof"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/graftbox/graftbox/internal/testserver"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the simulation's first `seed`")
	seedCount = flag.Uint64("seeds", 0, "how many seeds to simulate; 0 chooses by -short and GRAFTBOX_TORTURE")
	tellStory = flag.Bool("story", false, "print what happened in a simulation that passes too")
)

const (
	// hangTime is real time. A bubble's clock stands still while a goroutine spins or waits for a mutex.
	hangTime       = 2 * time.Minute
	maxFailedSeeds = 10
)

// effort picks how much to do: with -short, by default, and under torture.
func effort[T any](short, usual, torture T) T {
	switch {
	case testserver.Torture():
		return torture
	case testing.Short():
		return short
	}
	return usual
}

func TestTheBankKeepsItsPromisesUnderSimulatedFaults(t *testing.T) {
	count := *seedCount
	if count == 0 {
		count = effort[uint64](15, 200, 10_000)
	}
	// The live heap is tiny and every opening allocates buffers, so the default pace would spend its time collecting.
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(384 << 20))
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	t.Setenv("GODEBUG", "tracebacklabels=1") // a traceback then names the seed of each goroutine
	var total tally
	var taken, failed atomic.Uint64
	var runners sync.WaitGroup
	for range runtime.GOMAXPROCS(0) {
		runners.Go(func() {
			for n := taken.Add(1); n <= count && failed.Load() < maxFailedSeeds; n = taken.Add(1) {
				seed := *firstSeed + n - 1
				if !t.Run(fmt.Sprint("seed", seed), func(t *testing.T) { simulate(t, seed, &total) }) {
					failed.Add(1)
				}
			}
		})
	}
	runners.Wait()

	for what, n := range map[string]*atomic.Int64{
		"openings": &total.openings, "acknowledged transfers": &total.transfers, "unknown outcomes": &total.unknownOutcomes,
		"fenced writers": &total.fencings, "divergences": &total.divergences, "volumes stopped by their disk": &total.diskFailures,
	} {
		if t.Logf("%d %s", n.Load(), what); count >= 200 && !t.Failed() {
			assert.Positive(t, n.Load(), "%d seeds led to no %s", count, what)
		}
	}
}

func simulate(t *testing.T, seed uint64, total *tally) {
	replay := fmt.Sprintf("seed %d; replay it with: go test ./internal/torture -run Simulated -seed %d -seeds 1 -count 50 -failfast", seed, seed)
	watchdog := time.AfterFunc(hangTime, func() { panic(replay + "\nit hangs:\n" + goroutinesOf(seed)) })
	defer watchdog.Stop()
	var w *world
	defer func() {
		if cause := recover(); cause != nil { // the bubble's word for a leak or a deadlock
			t.Errorf("%s\n%v\n%s\n%s", replay, cause, goroutinesOf(seed), &w.story)
		} else if len(w.failures) > 0 {
			t.Errorf("%s\n%s\n%s", replay, w.failures[0], &w.story)
		} else if *tellStory {
			t.Log(&w.story)
		}
	}()
	pprof.Do(t.Context(), pprof.Labels("seed", strconv.FormatUint(seed, 10)), func(context.Context) {
		synctest.Test(t, func(*testing.T) {
			// A bubble starts in the year 2000, before the first branded id.
			time.Sleep(time.Until(time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)))
			w = newWorld(seed, total)
			if w.chaos(); !w.failed() {
				if err := w.calmDown(); err != nil {
					w.failf("%v", err)
				}
			}
			w.stopAllBut(nil)
			w.stragglers.Wait()
			time.Sleep(time.Minute) // for requests that were under way when their process died
		})
	})
}

func goroutinesOf(seed uint64) string {
	stacks := make([]byte, 16<<20)
	var ours []string
	for stack := range strings.SplitSeq(string(stacks[:runtime.Stack(stacks, true)]), "\n\n") {
		// Pebble's goroutines replace the label, so those of other seeds come along.
		if strings.Contains(stack, fmt.Sprintf(`"seed": "%d"`, seed)) || strings.Contains(stack, `"pebble": `) {
			ours = append(ours, stack)
		}
	}
	return strings.Join(ours, "\n\n")
}

package torture

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/graftbox/graftbox/bus"
	"github.com/graftbox/graftbox/remote"
	"github.com/graftbox/graftbox/rollup"
)

// dice is a seeded source that goroutines may share.
type dice struct {
	mu  sync.Mutex
	rng *rand.Rand
}

func newDice(seed, stream uint64) *dice { return &dice{rng: rand.New(rand.NewPCG(seed, stream))} }

func (d *dice) intN(n int) int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.rng.IntN(n)
}

func (d *dice) chance(p float64) bool { return float64(d.intN(1<<30)) < p*(1<<30) }

func (d *dice) upTo(limit time.Duration) time.Duration { return time.Duration(d.intN(int(limit) + 1)) }

func (d *dice) fork() *rand.Rand { return rand.New(rand.NewPCG(uint64(d.intN(1<<62)), 0)) }

func oneOf[T any](d *dice, choices ...T) T { return choices[d.intN(len(choices))] }

// climate is what a seed fixes for a whole run. Each seed turns some kinds of
// fault off, since a run that has them all rarely gets far with any.
type climate struct {
	hasRemote, mayUseLocal, ordered bool
	retention, commitTimeout        time.Duration
	checkpointBytes                 int64
	historyWrites, window           int

	storeFaultRate, busFaultRate float64
	// These are the longest that things take without a fault.
	syncTime, requestTime, busTime, thinkTime, mailTime time.Duration
}

func newClimate(d *dice) climate {
	const ms = time.Millisecond
	return climate{
		hasRemote: d.chance(0.85), mayUseLocal: d.chance(0.5), ordered: d.chance(0.2),
		retention:       oneOf(d, rollup.NoRetention, rollup.NoRetention, 2*time.Second, time.Hour),
		commitTimeout:   oneOf(d, 500*ms, 3*time.Second, 30*time.Second),
		checkpointBytes: oneOf[int64](d, 48<<10, 128<<10, 512<<10),
		historyWrites:   oneOf(d, 8, 0), window: oneOf(d, 3, 16, 0),
		storeFaultRate: oneOf(d, 0, 0.02, 0.1), busFaultRate: oneOf(d, 0, 0, 0.02),
		syncTime: oneOf(d, 0, 2*ms, 30*ms), requestTime: oneOf(d, 2*ms, 20*ms, 60*ms), busTime: oneOf(d, 0, 0, 5*ms),
		thinkTime: oneOf(d, 700*ms, 1200*ms, 2500*ms), mailTime: oneOf(d, 0, 50*ms, 500*ms),
	}
}

// tally counts what happened over many runs, to show that the faults land.
type tally struct {
	openings, transfers, unknownOutcomes, fencings, divergences, diskFailures atomic.Int64
}

// world is one run of the simulation.
type world struct {
	climate
	seed    uint64
	dice    *dice // the director's
	began   time.Time
	tally   *tally
	witness *witness

	bucket            remote.Store
	bus               bus.Bus
	writers, machines []*machine
	proven            *process // the writer that has committed since the faults stopped

	calm, cured atomic.Bool // no more faults, and no more poison
	processes   atomic.Uint64
	stragglers  sync.WaitGroup // processes, dead or alive, and requests that land late

	mu           sync.Mutex
	lastTransfer transferID
	unknown      []transferID
	story        strings.Builder
	failures     []string
}

func newWorld(seed uint64, t *tally) *world {
	d := newDice(seed, 0)
	w := &world{
		climate: newClimate(d), seed: seed, dice: d, began: time.Now(), tally: t, witness: newWitness(),
		bucket: remote.NewMemory(), bus: bus.NewMemory(), lastTransfer: transferID(seed % (1 << 20) * 10_000),
	}
	w.writers = []*machine{w.addMachine("a", writerRole)}
	if w.hasRemote {
		w.writers = append(w.writers, w.addMachine("b", writerRole))
		if d.chance(0.3) {
			w.writers = append(w.writers, w.addMachine("c", writerRole))
		}
		for i := range oneOf(d, 0, 1, 1, 2) {
			w.addMachine(fmt.Sprint("replica", i), replicaRole)
		}
	}
	for i := range oneOf(d, 1, 2) {
		w.addMachine(fmt.Sprint("mailer", i), mailerRole)
	}
	w.logf("%+v", w.climate)
	return w
}

func (w *world) addMachine(name string, r role) *machine {
	m := &machine{name: name, role: r, disk: newSimDisk(), kept: vows{}}
	m.free.Store(diskBytes)
	w.machines = append(w.machines, m)
	return m
}

func (w *world) logf(format string, args ...any) {
	w.mu.Lock()
	defer w.mu.Unlock()
	fmt.Fprintf(&w.story, "%9.3fs %s\n", time.Since(w.began).Seconds(), fmt.Sprintf(format, args...))
}

func (w *world) failf(format string, args ...any) {
	w.logf("FAILS "+format, args...)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.failures = append(w.failures, fmt.Sprintf(format, args...))
}

func (w *world) failed() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.failures) > 0
}

func (w *world) nextTransfer() (id transferID, retry bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.unknown) > 0 {
		id, w.unknown = w.unknown[0], w.unknown[1:]
		return id, true
	}
	w.lastTransfer++
	return w.lastTransfer, false
}

func (w *world) retryLater(id transferID) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.unknown = append(w.unknown, id)
}

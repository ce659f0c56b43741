package outbox_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"sync"
	"testing"
	"time"

	"github.com/graftbox/graftbox/bus"
	"github.com/graftbox/graftbox/internal/busfault"
	"github.com/graftbox/graftbox/internal/testserver"
	"github.com/graftbox/graftbox/outbox"
	"github.com/graftbox/graftbox/volume"
	"github.com/graftbox/graftbox/worker"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// committedPage counts, in the same commits, the intents recorded for each queue.
const committedPage = 1

// impatient workers reclaim soon, and never give a job up.
var impatient = []worker.Option{worker.ClaimTimeout(300 * time.Millisecond), worker.MaxAttempts(1000)}

// produce commits an intent for each queue, again and again, until ctx ends.
func (x *box) produce(ctx context.Context, queues ...string) {
	for ctx.Err() == nil {
		_, err := x.vol.Update(context.WithoutCancel(ctx), func(tx *volume.Tx) error {
			for _, queue := range queues {
				if _, err := tx.Enqueue(volume.Intent{Queue: queue}); err != nil {
					return err
				}
			}
			return add(tx, committedPage, 1)
		})
		assert.NoError(x.t, err)
		time.Sleep(time.Millisecond)
	}
}

// The writer works queue "q" itself. The worker has a volume of its own, into
// which it counts the jobs of the writer's queue "far".
func runVictim(t *testing.T, role string) {
	x := openBox(t, openBus(t, os.Getenv("GRAFTBOX_TEST_BUS")), volume.Options{Dir: os.Getenv("GRAFTBOX_TEST_DIR")}, watchful)
	if role == "writer" {
		x.work(x.Handler(count), impatient...)
		x.produce(t.Context(), queue, "far")
	}
	require.NoError(t, worker.Run(t.Context(), x.bus, "far", x.Handler(count), impatient...))
}

type victim struct {
	role, dir string
	cmd       *exec.Cmd
	process   *testserver.Process
}

func (v *victim) start(t *testing.T, url string) {
	v.cmd = exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	v.cmd.Env = append(os.Environ(), "GRAFTBOX_TEST_ROLE="+v.role, "GRAFTBOX_TEST_DIR="+v.dir, "GRAFTBOX_TEST_BUS="+url)
	v.cmd.Stdout, v.cmd.Stderr = os.Stdout, os.Stderr
	var err error
	v.process, err = testserver.Spawn(v.cmd)
	require.NoError(t, err)
	t.Cleanup(v.process.Kill)
}

func (v *victim) kill(t *testing.T) {
	v.process.Kill()
	require.False(t, v.cmd.ProcessState.Exited(), "the %s ended by itself", v.role)
}

func TestACounterIsExactThoughWriterWorkerAndValkeyAreKilled(t *testing.T) {
	if role := os.Getenv("GRAFTBOX_TEST_ROLE"); role != "" {
		runVictim(t, role)
	}
	t.Parallel()
	kills, seed := 30, rand.Uint64()
	if testserver.Torture() {
		kills = 500
	} else if testing.Short() {
		kills = 8
	}
	t.Logf("seed %d", seed)
	random, server := rand.New(rand.NewPCG(seed, 0)), testserver.Valkey(t)
	client := server.Client()
	victims := []*victim{{role: "writer", dir: t.TempDir()}, {role: "worker", dir: t.TempDir()}}
	for _, v := range victims {
		v.start(t, server.URL)
	}
	require.Eventually(t, func() bool { return client.Exists(t.Context(), "gb:{far}:lanes").Val() == 1 }, patience, 5*time.Millisecond)
	for range kills {
		time.Sleep(time.Duration(random.IntN(400)) * time.Millisecond)
		if i := random.IntN(3); i < len(victims) {
			victims[i].kill(t)
			victims[i].start(t, server.URL)
			continue
		}
		if random.IntN(2) == 0 { // it comes back from this snapshot, or an older one
			client.Save(t.Context())
			time.Sleep(time.Duration(random.IntN(100)) * time.Millisecond)
		}
		server.Kill()
		server.Start()
	}
	b := openBus(t, server.URL)
	var boxes []*box
	for _, v := range victims {
		v.kill(t)
		boxes = append(boxes, openBox(t, b, volume.Options{Dir: v.dir}, watchful))
	}
	writer, far := boxes[0], boxes[1]
	committed := writer.counter(committedPage)
	t.Logf("committed %d; handled before the last kill: %d and %d", committed, writer.counter(0), far.counter(0))
	require.Positive(t, committed)

	ctx, cancel := context.WithTimeout(t.Context(), 2*patience)
	defer cancel()
	writer.drain(writer.Handler(count), impatient...)
	require.NoError(t, writer.Drain(ctx, "far", far.Handler(count), impatient...))
	require.Equal(t, committed, writer.counter(0))
	require.Equal(t, committed, far.counter(0))
}

// underLoad runs a producer and a worker, calls disturb, and checks the count.
func (x *box) underLoad(disturb func()) {
	ctx, stop := context.WithCancel(x.t.Context())
	var producing sync.WaitGroup
	defer producing.Wait()
	defer stop()
	producing.Go(func() { x.produce(ctx, queue) })
	x.work(x.Handler(count), impatient...)
	disturb()
	stop()
	producing.Wait()
	x.await("everything is settled", func() bool { return x.stats().Ready == 0 && x.counter(0) >= x.counter(committedPage) })
	require.Equal(x.t, x.counter(committedPage), x.counter(0))
	require.Zero(x.t, x.stats().Dead)
}

func (x *box) awaitMoreHandled(n int) {
	x.t.Helper()
	n += x.counter(0)
	x.await("more jobs are handled", func() bool { return x.counter(0) >= n })
}

func TestASentinelFailoverUnderLoadLosesNoJob(t *testing.T) {
	t.Parallel()
	sentinels := testserver.ValkeySentinels(t)
	x := openBox(t, openBus(t, sentinels.URL), inMemory(), outbox.Options{})
	x.underLoad(func() {
		x.awaitMoreHandled(200)
		sentinels.Primary.Kill()
		x.await("health tells of it", func() bool { return x.Health() != nil })
		x.awaitMoreHandled(1000)
	})
	require.Contains(t, sentinels.Replica.Client().Info(t.Context(), "replication").Val(), "role:master")
}

func TestAClusterNodeThatLosesItsKeysLosesNoJob(t *testing.T) {
	t.Parallel()
	cluster := testserver.ValkeyCluster(t)
	x := openBox(t, openBus(t, cluster.URL), inMemory(), outbox.Options{})
	x.underLoad(func() {
		x.awaitMoreHandled(200)
		for _, node := range cluster.Nodes {
			if node.Client().DBSize(t.Context()).Val() > 0 {
				node.Kill()
				node.Start()
			}
		}
		x.awaitMoreHandled(1000)
	})
	require.Positive(t, x.stats().Lane.Rebuilds)
}

func TestRandomFaultsOfTheBusLoseNoJob(t *testing.T) {
	seeds := 20
	if testserver.Torture() {
		seeds = 1000
	} else if testing.Short() {
		seeds = 4
	}
	for seed := range seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			inBubble(t, outbox.Options{Window: 16, StallAfter: time.Hour}, func(t *testing.T, x *box) {
				random, faults := rand.New(rand.NewPCG(uint64(seed), 0)), busfault.Of(x.bus)
				x.underLoad(func() {
					rewind := faults.Save()
					for range 40 {
						time.Sleep(time.Duration(random.IntN(20_000)) * time.Microsecond)
						switch parts := busfault.Parts(); random.IntN(8) {
						case 0:
							faults.Forget()
						case 1:
							rewind()
						case 2:
							rewind = faults.Save()
						case 3:
							faults.Fail(errFailed)
							time.Sleep(30 * time.Millisecond)
							faults.Fail(nil)
						case 4:
							require.NoError(t, x.Pause(t.Context(), queue))
							require.NoError(t, x.Resume(t.Context(), queue))
						default:
							faults.Lose(queue, x.vol.Group(), parts[random.IntN(len(parts))])
						}
					}
				})
				pass(2 * time.Minute)
				backlog, err := x.bus.Join(bus.Membership{Queue: queue, Name: "a"}).Backlog(t.Context())
				require.NoError(t, err)
				require.Zero(t, backlog)
				require.NoError(t, x.Health())
			})
		})
	}
}

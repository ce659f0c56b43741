package outbox_test

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/graftbox/graftbox/branded"
	"github.com/graftbox/graftbox/bus"
	"github.com/graftbox/graftbox/internal/knobs"
	"github.com/graftbox/graftbox/outbox"
	"github.com/graftbox/graftbox/volume"
	"github.com/graftbox/graftbox/worker"
	"github.com/stretchr/testify/require"
)

const (
	queue    = "q"
	patience = time.Minute
)

var errFailed = errors.New("it failed")

// box is a volume and its outbox, as the root package would wire them.
type box struct {
	*outbox.Outbox
	t       *testing.T
	vol     *volume.Volume
	bus     bus.Bus
	volume  volume.Options
	options outbox.Options
}

func inMemory() volume.Options {
	return volume.Options{Dir: "/volume", Knobs: &knobs.Knobs{FS: vfs.NewMem(), CheckpointBytes: 1 << 20}}
}

func openBus(t testing.TB, url string) bus.Bus {
	b, err := bus.Open(url)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, b.Close()) })
	return b
}

func openBox(t *testing.T, b bus.Bus, volumeOptions volume.Options, options outbox.Options) *box {
	t.Helper()
	vol, err := volume.Open(t.Context(), volumeOptions)
	require.NoError(t, err)
	ob, err := outbox.Open(vol, b, options)
	require.NoError(t, err)
	x := &box{Outbox: ob, t: t, vol: vol, bus: b, volume: volumeOptions, options: options}
	t.Cleanup(x.stop)
	return x
}

// inBubble runs a test on a fake clock, with a volume in memory and the in-process bus.
func inBubble(t *testing.T, options outbox.Options, test func(*testing.T, *box)) {
	synctest.Test(t, func(t *testing.T) { test(t, openBox(t, bus.NewMemory(), inMemory(), options)) })
}

func (x *box) stop() {
	_ = x.Shutdown(context.Background())
	_ = x.vol.Close() // it may have been fenced
}

// kill stops the box with no last exchange with the bus.
func (x *box) kill() {
	_ = x.vol.Close()
	_ = x.Shutdown(context.Background())
}

func (x *box) reopen() *box {
	x.kill()
	return openBox(x.t, x.bus, x.volume, x.options)
}

func (x *box) record(intents ...volume.Intent) volume.Receipt {
	x.t.Helper()
	for i := range intents {
		if intents[i].Queue == "" {
			intents[i].Queue = queue
		}
	}
	receipt, err := x.RecordMany(x.t.Context(), intents)
	require.NoError(x.t, err)
	return receipt
}

func (x *box) recordEvents(n int) volume.Receipt { return x.record(make([]volume.Intent, n)...) }

func (x *box) stats() outbox.QueueStats {
	stats, err := x.QueueStats(x.t.Context(), queue)
	require.NoError(x.t, err)
	return stats
}

// work runs a worker until the test ends or stop is called.
func (x *box) work(handler worker.Handler, options ...worker.Option) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var working sync.WaitGroup
	working.Go(func() { _ = x.Work(ctx, queue, handler, options...) })
	stop = func() {
		cancel()
		working.Wait()
	}
	x.t.Cleanup(stop)
	return stop
}

func (x *box) drain(handler worker.Handler, options ...worker.Option) {
	x.t.Helper()
	ctx, cancel := context.WithTimeout(x.t.Context(), 2*patience)
	defer cancel()
	require.NoError(x.t, x.Drain(ctx, queue, handler, options...), "health: %v", x.Health())
}

// await polls, which under synctest costs no real time.
func (x *box) await(what string, condition func() bool) {
	x.t.Helper()
	for deadline := time.Now().Add(patience); !condition(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			x.t.Fatalf("gave up waiting until %s\nstats: %+v\nhealth: %v", what, x.stats(), x.Health())
		}
	}
}

func (x *box) awaitPublished(n uint64) {
	x.t.Helper()
	x.await(fmt.Sprint(n, " are published"), func() bool { return x.stats().Lane.Published >= n })
}

func (x *box) key(kind string) string {
	return fmt.Sprintf("gb:{%s}:%s:%s", queue, kind, x.vol.Group())
}

// counter returns the number that add has put in a page.
func (x *box) counter(idx volume.PageIdx) (n int) {
	require.NoError(x.t, x.vol.View(x.t.Context(), func(s *volume.Snapshot) (err error) {
		n, err = number(s.Read(idx))
		return err
	}))
	return n
}

func number(page []byte, err error) (int, error) {
	if errors.Is(err, volume.ErrNoPage) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	return int(binary.BigEndian.Uint64(page)), nil
}

func add(tx *volume.Tx, idx volume.PageIdx, by int) error {
	n, err := number(tx.Read(idx))
	if err != nil {
		return err
	}
	return tx.Write(idx, binary.BigEndian.AppendUint64(nil, uint64(n+by)))
}

// count is a TxHandler that adds 1 to page 0.
func count(_ context.Context, tx *volume.Tx, _ worker.Job) error { return add(tx, 0, 1) }

func succeed(context.Context, worker.Job) error { return nil }

// runs is a handler that notes each delivery.
type runs struct {
	mu   sync.Mutex
	jobs []worker.Job
	ids  map[branded.ID]bool
}

func (r *runs) handle(_ context.Context, job worker.Job) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ids == nil {
		r.ids = make(map[branded.ID]bool)
	}
	r.jobs, r.ids[job.ID] = append(r.jobs, job), true
	return nil
}

func (r *runs) distinct() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.ids)
}

func version(n uint64) branded.ID {
	id, _ := branded.New("VER", n)
	return id
}

func all(t *testing.T, entries iter.Seq2[volume.Entry, error]) (list []volume.Entry) {
	t.Helper()
	for e, err := range entries {
		require.NoError(t, err)
		list = append(list, e)
	}
	return list
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// take plays a worker that is given n jobs.
func (x *box) take(n int) (bus.Consumer, []bus.Delivery) {
	x.t.Helper()
	c := x.bus.Join(bus.Membership{Queue: queue, Group: x.vol.Group(), Name: "by hand"})
	x.t.Cleanup(func() { _ = c.Close() })
	var deliveries []bus.Delivery
	x.await("the jobs are delivered", func() bool {
		some, err := c.Read(x.t.Context(), n-len(deliveries))
		require.NoError(x.t, err)
		deliveries = append(deliveries, some...)
		return len(deliveries) == n
	})
	return c, deliveries
}

func (x *box) reportDone(c bus.Consumer, deliveries []bus.Delivery) {
	var results []bus.Result
	for _, d := range deliveries {
		results = append(results, bus.Result{Ref: bus.Ref{LSN: d.LSN, Job: d.Job}})
	}
	require.NoError(x.t, c.Finish(x.t.Context(), x.vol.Group(), results))
}

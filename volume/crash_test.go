package volume

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
)

// An order is a page and an intent in one commit. Every order also rewrites one
// shared page, which gives the body files something to reclaim.
func placeOrder(v *Volume, n int) error {
	_, err := v.Update(background, func(tx *Tx) error {
		_, err := tx.Enqueue(Intent{Queue: "orders", Name: fmt.Sprint(n), Key: fmt.Sprint(n), Payload: make([]byte, 300)})
		return errors.Join(err, tx.Write(PageIdx(n), []byte(orderPage(n))), tx.Write(0, make([]byte, 20_000)))
	})
	return err
}

func orderPage(n int) string { return strings.Repeat(fmt.Sprint(n), n%5*150) }

// requireOrders checks that pages and intents exist together, and that the acknowledged orders do.
func requireOrders(t *testing.T, v *Volume, acknowledged []int) {
	t.Helper()
	pages := allPages(t, v)
	delete(pages, 0)
	jobs := map[string]bool{}
	for _, e := range entries(t, v, "orders", Ready) {
		jobs[e.Name] = true
	}
	require.Len(t, jobs, len(pages))
	for idx, page := range pages {
		require.True(t, jobs[fmt.Sprint(idx)], "order %d has no job", idx)
		require.Equal(t, orderPage(int(idx)), page)
	}
	for _, n := range acknowledged {
		require.Contains(t, pages, PageIdx(n), "an acknowledged order is lost")
	}
	_, err := v.Verify(background, nil)
	require.NoError(t, err)
}

// ledger is the orders whose commits have returned nil.
type ledger struct {
	mu     sync.Mutex
	orders []int
}

func (l *ledger) acknowledged() []int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.orders
}

// place has three writers place the orders from first to last. Each stops at its first error.
func (l *ledger) place(v *Volume, first, last int) error {
	var writers errgroup.Group
	for w := range 3 {
		writers.Go(func() error {
			for n := first + w; n <= last; n += 3 {
				if err := placeOrder(v, n); err != nil {
					return err
				}
				l.mu.Lock()
				l.orders = append(l.orders, n)
				l.mu.Unlock()
			}
			return nil
		})
	}
	return writers.Wait()
}

func isWrite(op errorfs.Op) bool { return op.Kind.ReadOrWrite() == errorfs.OpIsWrite }

func TestPowerLossAtEveryWriteAndSyncLosesNothingAcknowledged(t *testing.T) {
	type powerCut struct {
		disk         *vfs.MemFS
		acknowledged []int
	}
	var orders ledger
	var mu sync.Mutex
	writes, stride := 0, scaled(1, 11)
	mem, rng, cuts := vfs.NewCrashableMem(), rand.New(rand.NewPCG(7, 8)), make(chan powerCut)
	fs := errorfs.Wrap(mem, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if isWrite(op) {
			mu.Lock()
			defer mu.Unlock()
			if writes++; writes%stride != 0 {
				return nil
			}
			for _, kept := range []int{0, 50} {
				acknowledged := orders.acknowledged()
				cuts <- powerCut{mem.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: kept, RNG: rng}), acknowledged}
			}
		}
		return nil
	}))
	var workload errgroup.Group
	workload.Go(func() error {
		defer close(cuts)
		for _, first := range []int{1, 25} {
			v, err := Open(background, inMemory(fs))
			if err != nil {
				return err
			}
			if err := errors.Join(orders.place(v, first, first+23), v.Close()); err != nil {
				return err
			}
		}
		return nil
	})
	count := 0
	for cut := range cuts {
		v, err := Open(background, inMemory(cut.disk))
		require.NoError(t, err)
		requireOrders(t, v, cut.acknowledged)
		require.NoError(t, errors.Join(placeOrder(v, 1000), v.Close()))
		count++
	}
	require.NoError(t, workload.Wait())
	require.Greater(t, count, 400/stride)
	t.Logf("%d power cuts", count)
}

func TestADiskThatFailsAtAnyWriteStopsTheVolumeAndNotTheProcess(t *testing.T) {
	for failAt := int64(1); ; failAt += int64(scaled(3, 17)) {
		var writes atomic.Int64
		var orders ledger
		mem := vfs.NewCrashableMem()
		fs := errorfs.Wrap(mem, errorfs.InjectorFunc(func(op errorfs.Op) error {
			if isWrite(op) && op.Kind != errorfs.OpFileClose && writes.Add(1) >= failAt {
				return syscall.ENOSPC
			}
			return nil
		}))
		v, err := Open(background, inMemory(fs))
		if err == nil {
			if err = orders.place(v, 1, 24); err != nil {
				require.ErrorIs(t, err, ErrDiskFull, "write %d", failAt)
				require.ErrorIs(t, placeOrder(v, 99), ErrDiskFull, "it has stopped for good")
				<-v.Done()
			}
			start := time.Now()
			_ = v.Close()
			require.Less(t, time.Since(start), closeTimeout, "write %d", failAt)
		}
		v = mustOpen(t, inMemory(mem.CrashClone(vfs.CrashCloneCfg{})))
		requireOrders(t, v, orders.acknowledged())
		require.NoError(t, v.Close())
		if writes.Load() < failAt {
			require.Greater(t, failAt, int64(100))
			return
		}
	}
}

func TestAFailedSyncIsAnUnknownOutcomeAndIsNeverShown(t *testing.T) {
	var failing atomic.Bool
	v := mustOpen(t, inMemory(errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
		if failing.Load() && op.Kind == errorfs.OpFileSyncData {
			return syscall.EIO
		}
		return nil
	}))))
	watcher := v.Watch()
	failing.Store(true)
	err := placeOrder(v, 1)
	require.ErrorIs(t, err, ErrOutcomeUnknown)
	require.ErrorIs(t, err, syscall.EIO)
	require.EqualValues(t, 1, v.Head())
	require.Empty(t, watcher.Take())
	require.NotErrorIs(t, placeOrder(v, 2), ErrOutcomeUnknown)
}

func TestCommitsAreRefusedAtTheReserveWhileDrainingGoesOn(t *testing.T) {
	mem := vfs.NewMem()
	v := mustOpen(t, inMemory(mem))
	require.NoError(t, placeOrder(v, 1))
	mem.TestingSetDiskUsage(vfs.DiskUsage{TotalBytes: 1 << 30, AvailBytes: uint64(v.cfg.reserveBytes / 4)})
	err := placeOrder(v, 2)
	require.ErrorIs(t, err, ErrDiskFull)
	require.NotErrorIs(t, err, ErrOutcomeUnknown)
	require.ErrorIs(t, v.Health(), ErrDiskFull)

	applied, err := v.Settle(background, []Settlement{entries(t, v, "orders", Ready)[0].Settlement(Done)})
	require.NoError(t, err)
	require.Equal(t, []bool{true}, applied)
	_, err = v.Commit(background, Change{Base: v.Head(), Deletes: []PageIdx{0}})
	require.NoError(t, err)

	mem.TestingSetDiskUsage(vfs.DiskUsage{TotalBytes: 1 << 30, AvailBytes: 1 << 29})
	require.NoError(t, errors.Join(placeOrder(v, 2), v.Health()))
}

func TestAVolumeInADirectoryThatSomebodyElseJustMadeSurvivesPowerLoss(t *testing.T) {
	mem := vfs.NewCrashableMem()
	opts := inMemory(mem)
	require.NoError(t, mem.MkdirAll(opts.Dir, 0o700))
	require.NoError(t, placeOrder(mustOpen(t, opts), 1))
	requireOrders(t, mustOpen(t, inMemory(mem.CrashClone(vfs.CrashCloneCfg{}))), []int{1})
}

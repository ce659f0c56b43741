package torture

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"math"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/anishathalye/porcupine"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/graftbox/graftbox/internal/faultstore"
	"github.com/graftbox/graftbox/internal/knobs"
	"github.com/graftbox/graftbox/remote"
	"github.com/graftbox/graftbox/rollup"
	"github.com/graftbox/graftbox/volume"
)

// registers are a few pages that each hold a number. Zero is an absent page.
type registers [4]int64

// untouched stands for a page that a call did not read, or did not write.
const untouched = -1

var noRegisters = registers{untouched, untouched, untouched, untouched}

// call is what one Commit, Update or View was seen to do. It must appear to
// have done it all at one instant between its start and its return.
type call struct {
	kind        string
	read, wrote registers
	unknown     bool // it may have happened at any later time, or never
}

func (c call) step(state registers) (next []any) {
	if c.unknown {
		next = append(next, state)
	}
	for i, value := range c.read {
		if value != untouched && value != state[i] {
			return next
		}
	}
	for i, value := range c.wrote {
		if value != untouched {
			state[i] = value
		}
	}
	return append(next, state)
}

func checkHistory(history []porcupine.Operation) porcupine.CheckResult {
	model := porcupine.NondeterministicModel{
		Init: func() []any { return []any{registers{}} },
		Step: func(state, input, _ any) []any { return input.(call).step(state.(registers)) },
	}
	return porcupine.CheckOperationsTimeout(model.ToModel(), history, time.Minute)
}

// client makes calls at random, and records them.
type client struct {
	vol     *volume.Volume
	dice    *dice
	clock   *atomic.Int64 // shared; it orders starts and returns, and makes written values unique
	history []porcupine.Operation
}

// dawdle lets others in at the worst moments.
func (c *client) dawdle() {
	if runtime.Gosched(); c.dice.chance(0.3) {
		time.Sleep(c.dice.upTo(3 * time.Millisecond))
	}
}

type scanner interface {
	pageReader
	Scan(first, last volume.PageIdx) iter.Seq2[volume.Page, error]
}

// read reads one page or two, or scans a range, which also reads what is absent from it.
func (c *client) read(r scanner) (registers, error) {
	read, first := noRegisters, c.dice.intN(len(noRegisters))
	defer c.dawdle()
	if c.dice.chance(0.3) {
		clear(read[first:])
		for page, err := range r.Scan(volume.PageIdx(first), volume.MaxPageIdx) {
			if err != nil {
				return read, err
			}
			read[page.Idx] = number(page.Data, 0)
			c.dawdle()
		}
		return read, nil
	}
	for _, i := range []int{first, c.dice.intN(len(read))} {
		page, err := readOrNil(r, volume.PageIdx(i))
		if err != nil {
			return read, err
		}
		if read[i] == untouched || read[i] == number(page, 0) {
			read[i] = number(page, 0)
		} else {
			read[i] = math.MinInt64 // no state explains a snapshot that changed
		}
		c.dawdle()
	}
	return read, nil
}

// plan picks writes with no regard to the reads, which is what write skew needs.
func (c *client) plan() registers {
	wrote := noRegisters
	for range 2 {
		wrote[c.dice.intN(len(wrote))] = oneOf(c.dice, 0, c.clock.Add(1), c.clock.Add(1))
	}
	return wrote
}

func (c *client) view(ctx context.Context) (seen call, base volume.LSN, err error) {
	seen = call{kind: "View", wrote: noRegisters}
	err = c.vol.View(ctx, func(s *volume.Snapshot) (err error) {
		base = s.LSN()
		seen.read, err = c.read(s)
		return err
	})
	return seen, base, err
}

func (c *client) commit(ctx context.Context) (call, error) {
	seen, base, err := c.view(ctx)
	if err != nil {
		return seen, err
	}
	seen.kind, seen.wrote = "Commit", c.plan()
	change := volume.Change{Base: base, Pages: map[volume.PageIdx][]byte{}}
	for i, value := range seen.wrote {
		if value == 0 {
			change.Deletes = append(change.Deletes, volume.PageIdx(i))
		} else if value != untouched {
			change.Pages[volume.PageIdx(i)] = numbers(value)
		}
	}
	return seen, errorOf(c.vol.Commit(ctx, change))
}

var errRolledBack = errors.New("rolled back")

// update also makes transactions that only read or that fail, since callers act on what those read too.
func (c *client) update(ctx context.Context) (seen call, err error) {
	writes, fails := c.dice.chance(0.8), c.dice.chance(0.15)
	_, err = c.vol.Update(ctx, func(tx *volume.Tx) (err error) {
		seen = call{kind: "Update", wrote: noRegisters}
		if seen.read, err = c.read(tx); err != nil || !writes {
			return err
		}
		seen.wrote = c.plan()
		for i, value := range seen.wrote {
			if value == 0 {
				err = errors.Join(err, tx.Delete(volume.PageIdx(i)))
			} else if value != untouched {
				err = errors.Join(err, tx.Write(volume.PageIdx(i), numbers(value)))
			}
		}
		if fails {
			return errRolledBack
		}
		return err
	})
	if errors.Is(err, errRolledBack) {
		seen.wrote, err = noRegisters, nil
	}
	return seen, err
}

func (c *client) callOnce(ctx context.Context) (err error) {
	if c.dice.chance(0.04) {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, c.dice.upTo(5*time.Millisecond))
		defer cancel()
	}
	var seen call
	start := c.clock.Add(1)
	switch c.dice.intN(4) {
	case 0:
		seen, _, err = c.view(ctx)
	case 1:
		seen, err = c.commit(ctx)
	default:
		seen, err = c.update(ctx)
	}
	end := c.clock.Add(1)
	switch {
	case errors.Is(err, volume.ErrOutcomeUnknown):
		seen.unknown, end = true, math.MaxInt64
	case errors.Is(err, volume.ErrConflict), errors.Is(err, context.DeadlineExceeded):
		return nil // nothing happened, so a later read of its values has no explanation
	case err != nil:
		return err
	}
	c.history = append(c.history, porcupine.Operation{Input: seen, Call: start, Return: end})
	return nil
}

// recordHistory runs clients against one volume, whose syncs and uploads take time.
func recordHistory(t *testing.T, seed uint64, replicate bool, durability volume.Durability) (history []porcupine.Operation) {
	d := newDice(seed, 0)
	slowLog := errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpFileSyncData && strings.HasPrefix(op.Path, simDir+"/log/") {
			time.Sleep(d.upTo(2 * time.Millisecond))
		}
		return nil
	}))
	options := volume.Options{Dir: simDir, Durability: durability, Knobs: &knobs.Knobs{FS: slowLog, CheckpointBytes: 64 << 10, HistoryWrites: oneOf(d, 4, 0)}}
	if replicate {
		store := faultstore.Wrap(remote.NewMemory())
		store.SetRule(func(faultstore.Request) faultstore.Fault {
			return faultstore.Fault{Delay: d.upTo(5 * time.Millisecond), LoseReply: d.chance(0.02)}
		})
		options.Shadow = rollup.New(store, rollup.Options{})
	}
	vol, err := volume.Open(t.Context(), options)
	require.NoError(t, err)
	var clock atomic.Int64
	var running sync.WaitGroup
	clients := make([]client, 5)
	for i := range clients {
		clients[i] = client{vol: vol, dice: newDice(seed, uint64(i+1)), clock: &clock}
		running.Go(func() {
			for range 30 {
				assert.NoError(t, clients[i].callOnce(t.Context()))
			}
		})
	}
	running.Wait()
	require.NoError(t, vol.Close())
	for _, c := range clients {
		history = append(history, c.history...)
	}
	return history
}

func TestConcurrentCommitsUpdatesAndViewsAreLinearizable(t *testing.T) {
	for _, mode := range []struct {
		name       string
		replicate  bool
		durability volume.Durability
	}{{"no remote", false, volume.Local}, {"local", true, volume.Local}, {"replicated", true, volume.Replicated}} {
		t.Run(mode.name, func(t *testing.T) {
			for n := range effort[uint64](3, 20, 500) {
				seed := *firstSeed + n
				var history []porcupine.Operation
				synctest.Test(t, func(t *testing.T) { history = recordHistory(t, seed, mode.replicate, mode.durability) })
				require.Greater(t, len(history), 75, "seed %d: most calls must succeed", seed)
				if result := checkHistory(history); result != porcupine.Ok {
					t.Fatalf("seed %d is %v; replay it with -run Linearizable -seed %d\n%s", seed, result, seed, describe(history))
				}
			}
		})
	}
}

func describe(history []porcupine.Operation) string {
	slices.SortFunc(history, func(a, b porcupine.Operation) int { return cmp.Compare(a.Call, b.Call) })
	var lines strings.Builder
	for _, op := range history {
		fmt.Fprintf(&lines, "%d to %d: %+v\n", op.Call, op.Return, op.Input)
	}
	return lines.String()
}

func TestTheHistoryCheckRefusesTheClassicAnomalies(t *testing.T) {
	const u = untouched
	at := func(start, end int64, read, wrote registers) porcupine.Operation {
		return porcupine.Operation{Input: call{read: read, wrote: wrote}, Call: start, Return: end}
	}
	for anomaly, history := range map[string][]porcupine.Operation{
		"lost update": {at(1, 4, registers{0, u, u, u}, registers{1, u, u, u}), at(2, 3, registers{0, u, u, u}, registers{2, u, u, u})},
		"write skew":  {at(1, 4, registers{0, 0, u, u}, registers{1, u, u, u}), at(2, 3, registers{0, 0, u, u}, registers{u, 2, u, u})},
		"stale read":  {at(1, 2, noRegisters, registers{1, u, u, u}), at(3, 4, registers{0, u, u, u}, noRegisters)},
		"torn commit": {at(1, 4, noRegisters, registers{1, 1, u, u}), at(2, 3, registers{1, 0, u, u}, noRegisters)},
	} {
		assert.Equal(t, porcupine.Illegal, checkHistory(history), anomaly)
	}
}

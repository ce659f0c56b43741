package volume

import (
	"context"
	"encoding/binary"
	"iter"
	"math"
	"runtime"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"

	"github.com/graftbox/graftbox/internal/knobs"
)

var background = context.Background()

// inMemory returns options for a volume on fs that checkpoints often.
func inMemory(fs vfs.FS) Options {
	return Options{Dir: "/data/volume", Knobs: &knobs.Knobs{FS: fs, CheckpointBytes: 64 << 10}}
}

func mustOpen(t testing.TB, opts Options) *Volume {
	t.Helper()
	v, err := Open(background, opts)
	require.NoError(t, err)
	t.Cleanup(func() { v.Close() })
	return v
}

func newVolume(t testing.TB) *Volume { return mustOpen(t, inMemory(vfs.NewMem())) }

func reopen(t testing.TB, v *Volume) *Volume {
	t.Helper()
	require.NoError(t, v.Close())
	return mustOpen(t, v.cfg.Options)
}

func put(t testing.TB, v *Volume, idx PageIdx, data string) Receipt {
	t.Helper()
	receipt, err := v.Update(background, func(tx *Tx) error { return tx.Write(idx, []byte(data)) })
	require.NoError(t, err)
	return receipt
}

func enqueue(t testing.TB, v *Volume, intents ...Intent) Receipt {
	t.Helper()
	receipt, err := v.Commit(background, Change{Intents: intents})
	require.NoError(t, err)
	return receipt
}

func collect[T any](t testing.TB, seq iter.Seq2[T, error]) (all []T) {
	t.Helper()
	for item, err := range seq {
		require.NoError(t, err)
		all = append(all, item)
	}
	return all
}

func pageMap(t testing.TB, scan iter.Seq2[Page, error]) map[PageIdx]string {
	t.Helper()
	pages, all := map[PageIdx]string{}, collect(t, scan)
	for i, page := range all {
		require.True(t, i == 0 || all[i-1].Idx < page.Idx, "a scan is in order")
		pages[page.Idx] = string(page.Data)
	}
	return pages
}

func allPages(t testing.TB, v *Volume) (pages map[PageIdx]string) {
	t.Helper()
	require.NoError(t, v.View(background, func(s *Snapshot) error {
		pages = pageMap(t, s.Scan(0, MaxPageIdx))
		return nil
	}))
	return pages
}

func entries(t testing.TB, v *Volume, queue string, state State) []Entry {
	t.Helper()
	return collect(t, v.Intents(background, queue, state))
}

func number(n uint64) []byte { return binary.BigEndian.AppendUint64(nil, n) }

// add adds to the number in a page, which starts at zero.
func add(tx *Tx, idx PageIdx, n int64) error {
	page, err := tx.Read(idx)
	if err == ErrNoPage { //nolint:errorlint // Read returns it bare
		page, err = number(0), nil
	}
	if err != nil {
		return err
	}
	return tx.Write(idx, number(binary.BigEndian.Uint64(page)+uint64(n)))
}

// allocatedBy returns the fewest bytes that one of several calls of fn allocated,
// which leaves out what is done once and what the background does.
func allocatedBy(fn func()) uint64 {
	least := uint64(math.MaxUint64)
	for range 20 {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		fn()
		runtime.ReadMemStats(&after)
		least = min(least, after.TotalAlloc-before.TotalAlloc)
	}
	return least
}

// scaled returns the smaller count under -short.
func scaled(full, short int) int {
	if testing.Short() {
		return short
	}
	return full
}

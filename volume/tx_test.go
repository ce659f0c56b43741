package volume

import (
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
)

func TestATransactionConflictsOnlyOnWhatItRead(t *testing.T) {
	readPage := func(idx PageIdx) func(*Tx) { return func(tx *Tx) { _, _ = tx.Read(idx) } }
	scanFrom := func(first PageIdx, stopEarly bool) func(*Tx) {
		return func(tx *Tx) {
			for range tx.Scan(first, 100) {
				if stopEarly {
					break
				}
			}
		}
	}
	readMark := func(key string) func(*Tx) { return func(tx *Tx) { _, _, _ = tx.Mark(key) } }
	for name, test := range map[string]struct {
		read     func(*Tx)
		conflict bool
	}{
		"an absent page":          {readPage(50), true},
		"another page":            {readPage(10), false},
		"a range":                 {scanFrom(0, false), true},
		"a range that it left":    {scanFrom(0, true), false},
		"the gap before its stop": {scanFrom(11, true), true},
		"a later range":           {scanFrom(51, false), false},
		"an absent mark":          {readMark("m"), true},
		"another mark":            {readMark("n"), false},
	} {
		t.Run(name, func(t *testing.T) {
			v := newVolume(t)
			put(t, v, 10, "x")
			put(t, v, 60, "x")
			tx, err := v.Begin(background)
			require.NoError(t, err)
			test.read(tx)
			require.NoError(t, tx.Write(50, nil))
			_, err = v.Update(background, func(tx *Tx) error { return errors.Join(tx.Write(50, nil), tx.SetMark("m", nil, 0)) })
			require.NoError(t, err)
			_, err = tx.Submit()
			require.Equal(t, test.conflict, errors.Is(err, ErrConflict), err)
		})
	}
}

func TestOfTwoTransactionsThatSettleOneIntentOneConflicts(t *testing.T) {
	v := newVolume(t)
	enqueue(t, v, Intent{Queue: "q"})
	var txs []*Tx
	for range 2 {
		tx, err := v.Begin(background)
		require.NoError(t, err)
		applied, err := tx.Settle(entries(t, v, "q", Ready)[0].Settlement(Done))
		require.NoError(t, err)
		require.True(t, applied)
		txs = append(txs, tx)
	}
	_, err := txs[0].Submit()
	require.NoError(t, err)
	_, err = txs[1].Submit()
	require.ErrorIs(t, err, ErrConflict)
	require.Equal(t, v.ordered(), v.Head(), "the conflict is reported once its cause is acknowledged")
}

func TestConcurrentTransfersKeepTheirTotal(t *testing.T) {
	const accounts, writers = 8, 16
	transfers := scaled(150, 40)
	v := newVolume(t)
	var writing errgroup.Group
	for w := range uint64(writers) {
		writing.Go(func() error {
			rng := rand.New(rand.NewPCG(w, 0))
			for range transfers {
				from, to, amount := PageIdx(rng.IntN(accounts)), PageIdx(rng.IntN(accounts)), rng.Int64N(100)
				if _, err := v.Update(background, func(tx *Tx) error {
					_, err := tx.Enqueue(Intent{Queue: "transfers"})
					return errors.Join(err, add(tx, from, -amount), add(tx, to, amount))
				}); err != nil {
					return err
				}
			}
			return nil
		})
	}
	done := make(chan error)
	go func() { done <- writing.Wait() }()
	for finished := false; !finished; {
		select {
		case err := <-done:
			require.NoError(t, err)
			finished = true
		default:
		}
		var total uint64
		for _, page := range allPages(t, v) {
			total += binary.BigEndian.Uint64([]byte(page))
		}
		require.Zero(t, total)
	}
	require.Len(t, entries(t, v, "transfers", Ready), writers*transfers)
}

func TestASlowUpdateIsNotStarvedByFastOnes(t *testing.T) {
	v := newVolume(t)
	var stop atomic.Bool
	var fast errgroup.Group
	for range 4 {
		fast.Go(func() (err error) {
			for !stop.Load() && err == nil {
				_, err = v.Update(background, func(tx *Tx) error { return add(tx, 1, 1) })
			}
			return err
		})
	}
	runs := 0
	_, err := v.Update(background, func(tx *Tx) error {
		runs++
		err := add(tx, 1, 1)
		time.Sleep(firstTurnLimit * 3 / 2)
		return err
	})
	stop.Store(true)
	require.NoError(t, errors.Join(err, fast.Wait()))
	require.Less(t, runs, 12)
}

func TestAFailedUpdateWritesNothingAndWaitsForWhatItRead(t *testing.T) {
	v := newVolume(t)
	pending, err := v.Submit(background, Change{Base: 1, Pages: map[PageIdx][]byte{1: []byte("unsynced")}})
	require.NoError(t, err)
	refused := errors.New("refused")
	var leaked *Tx
	_, err = v.Update(background, func(tx *Tx) error {
		leaked = tx
		page, err := tx.Read(1)
		require.NoError(t, errors.Join(err, tx.Write(2, page)))
		require.Less(t, v.Head(), pending.LSN())
		return refused
	})
	require.Equal(t, refused, err)
	require.Equal(t, map[PageIdx]string{1: "unsynced"}, allPages(t, v))
	require.ErrorIs(t, leaked.Write(1, nil), ErrClosed)

	require.Panics(t, func() { _, _ = v.Update(background, func(*Tx) error { panic("the caller's own") }) })
	put(t, v, 1, "still works")
}

func TestARefusedUpdateWaitsForWhatItRead(t *testing.T) {
	v := newVolume(t)
	enqueue(t, v, Intent{Queue: "q", Key: "once"})
	pending, err := v.Submit(background, Change{Base: v.Head(), Pages: map[PageIdx][]byte{1: []byte("unsynced")}})
	require.NoError(t, err)
	_, err = v.Update(background, func(tx *Tx) error {
		page, err := tx.Read(1)
		require.NoError(t, err)
		_, err = tx.Enqueue(Intent{Queue: "q", Key: "once", Payload: page})
		return err
	})
	require.ErrorIs(t, err, ErrDuplicateJob)
	require.Equal(t, pending.LSN(), v.Head())
}

func TestAFloodOfJobsDoesNotMakeAReaderOfMarksConflict(t *testing.T) {
	opts := inMemory(vfs.NewMem())
	opts.Knobs.HistoryWrites = 4
	v := mustOpen(t, opts)
	tx, err := v.Begin(background)
	require.NoError(t, err)
	_, _, err = tx.Mark("mine")
	require.NoError(t, errors.Join(err, tx.SetMark("mine", nil, 0)))
	for i := range 20 {
		enqueue(t, v, Intent{Queue: "q", Key: string(number(uint64(i))), NotBefore: time.Now().Add(time.Hour)})
	}
	_, err = tx.Submit()
	require.NoError(t, err)
}

func TestAScanCostsWhatItReadsHoweverMuchTheTransactionWrote(t *testing.T) {
	v := newVolume(t)
	tx, err := v.Begin(background)
	require.NoError(t, err)
	defer tx.Discard()
	written := PageIdx(0)
	costAfter := func(pages PageIdx) uint64 {
		for ; written < pages; written++ {
			require.NoError(t, tx.Write(written, nil))
		}
		return allocatedBy(func() {
			for page, err := range tx.Scan(0, MaxPageIdx) {
				require.NoError(t, errors.Join(err, tx.Write(page.Idx, nil)))
				break
			}
		})
	}
	few, many := costAfter(100), costAfter(20_000)
	require.Less(t, many, 4*few)
}

func TestAScanShowsTheWritesFromBeforeItBegan(t *testing.T) {
	v := newVolume(t)
	tx, err := v.Begin(background)
	require.NoError(t, err)
	defer tx.Discard()
	require.NoError(t, errors.Join(tx.Write(1, []byte("a")), tx.Write(3, []byte("a")), tx.Write(MaxPageIdx, []byte("a"))))
	var seen []Page
	for page, err := range tx.Scan(0, MaxPageIdx) {
		seen = append(seen, page)
		require.NoError(t, errors.Join(err, tx.Write(2, []byte("b")), tx.Delete(3), tx.Write(MaxPageIdx, []byte("b"))))
	}
	require.Equal(t, []Page{{1, []byte("a")}, {3, []byte("a")}, {MaxPageIdx, []byte("a")}}, seen)
	require.Equal(t, map[PageIdx]string{2: "b", MaxPageIdx: "b"}, pageMap(t, tx.Scan(2, MaxPageIdx)))
}

func TestAnUpdateThatWritesNothingNeverEndsOnHalfOfACommit(t *testing.T) {
	for _, result := range []error{nil, errors.New("refused")} {
		v := newVolume(t)
		enqueue(t, v, Intent{Queue: "q"})
		done := entries(t, v, "q", Ready)[0].Settlement(Done)
		var pageErr error
		var applied bool
		_, err := v.Update(background, func(tx *Tx) (err error) {
			_, pageErr = tx.Read(1)
			_, err = v.Update(background, func(rival *Tx) error {
				if first, err := rival.Settle(done); !first {
					return err
				}
				return rival.Write(1, []byte("the job's effect"))
			})
			require.NoError(t, err)
			applied, err = tx.Settle(done)
			require.NoError(t, err)
			return result
		})
		require.Equal(t, result, err)
		require.False(t, applied)
		require.NoError(t, pageErr, "the job is done, so its effect is there")
	}
}

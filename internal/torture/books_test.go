package torture

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/zeebo/xxh3"

	"github.com/graftbox/graftbox/volume"
)

// errBooks marks a snapshot that no sequence of whole transfers could have made.
var errBooks = errors.New("the books are wrong")

func wrongf(format string, args ...any) error {
	return fmt.Errorf("%w: %s", errBooks, fmt.Sprintf(format, args...))
}

// books is the bank in one snapshot.
type books struct {
	lsn    volume.LSN
	digest uint64 // of every page
	tables map[volume.PageIdx]map[volume.PageIdx][]byte
}

// audit reads the whole bank and checks it.
func audit(ctx context.Context, vol *volume.Volume) (b books, err error) {
	b.tables = map[volume.PageIdx]map[volume.PageIdx][]byte{}
	err = vol.View(ctx, func(s *volume.Snapshot) error {
		b.lsn = s.LSN()
		for page, err := range s.Scan(0, volume.MaxPageIdx) {
			if err != nil {
				return err
			}
			table := page.Idx & tableMask
			if b.tables[table] == nil {
				b.tables[table] = map[volume.PageIdx][]byte{}
			}
			b.tables[table][page.Idx-table] = page.Data
			b.digest = xxh3.HashSeed(page.Data, b.digest^uint64(page.Idx))
		}
		return nil
	})
	if err == nil {
		if err = errors.Join(b.checkAccounts(), b.checkEffects()); err != nil {
			err = fmt.Errorf("at LSN %d, %w", b.lsn, err)
		}
	}
	return b, err
}

func (b books) has(id transferID) bool { return b.tables[ledgerTable][volume.PageIdx(id)] != nil }

func (b books) posted(id transferID) bool { return b.tables[postingTable][volume.PageIdx(id)] != nil }

func (b books) transfers() (ids []transferID) {
	for row := range b.tables[ledgerTable] {
		ids = append(ids, transferID(row))
	}
	return ids
}

// checkAccounts replays the ledger. That is stronger than a total of zero, which follows from it.
func (b books) checkAccounts() error {
	var want [accounts]account
	for _, id := range b.transfers() {
		t := id.transfer()
		want[t.from] = account{want[t.from].balance - t.amount, want[t.from].moves + 1}
		want[t.to] = account{want[t.to].balance + t.amount, want[t.to].moves + 1}
	}
	for i, a := range want {
		page, exists := b.tables[accountTable][volume.PageIdx(i)]
		if exists != (a.moves > 0) || exists && !bytes.Equal(page, a.page()) {
			return wrongf("account %d has balance %d after %d moves in %d bytes, and the ledger says %+v", i, number(page, 0), number(page, 1), len(page), a)
		}
		if _, slip := b.tables[slipTable][volume.PageIdx(i)]; slip != (a.moves%2 == 1) {
			return wrongf("account %d has made %d moves, and has a slip: %t", i, a.moves, slip)
		}
	}
	return nil
}

func (b books) checkEffects() error {
	for row, page := range b.tables[postingTable] {
		if id := transferID(row); !b.has(id) || number(page, 0) != 1 {
			return wrongf("the job of transfer %d took effect %d times; in the ledger: %t", id, number(page, 0), b.has(id))
		}
	}
	for row, page := range b.tables[mirrorTable] {
		if number(page, 1) != 0 {
			return wrongf("an old version of account %d was applied over a newer one", row)
		}
	}
	return nil
}

// checkSettled is for a bank with no job left.
func (b books) checkSettled(mailed func(transferID) bool) error {
	var lastMove [accounts]int64
	for row, page := range b.tables[ledgerTable] {
		id := transferID(row)
		if !b.posted(id) || !mailed(id) {
			return wrongf("a job of transfer %d is lost: posted %t, mailed %t", id, b.posted(id), mailed(id))
		}
		from := id.transfer().from
		lastMove[from] = max(lastMove[from], number(page, 1))
	}
	for i, want := range lastMove {
		if got := number(b.tables[mirrorTable][volume.PageIdx(i)], 0); got != want {
			return wrongf("the newest version of account %d is lost: its mirror is at move %d of %d", i, got, want)
		}
	}
	return nil
}

// unsettled counts the jobs that are ready or scheduled.
func unsettled(vol *volume.Volume) (jobs int64) {
	for _, queue := range queues {
		status := vol.Queue(queue)
		jobs += status.Ready + status.Scheduled
	}
	return jobs
}

package torture

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/graftbox/graftbox/volume"
	"github.com/graftbox/graftbox/worker"
)

// The bank's tables. Each is a range of pages.
const (
	accountTable volume.PageIdx = iota << 48
	slipTable                   // an account has a slip while its count of moves is odd, so pages get deleted
	ledgerTable                 // one page for each transfer
	postingTable                // how often each transfer's job has taken effect
	mirrorTable                 // the newest move that each account has announced
	tableMask    volume.PageIdx = 0xffff << 48
)

const accounts = 12

// The bank's queues.
const (
	postQueue   = "post"   // an event for each transfer, which must take effect exactly once
	mirrorQueue = "mirror" // a version of the paying account, of which the newest must win
	mailQueue   = "mail"   // for a worker with only the bus, at least once
)

var queues = []string{postQueue, mirrorQueue, mailQueue}

// transferID is unique in a test, and decides all else about its transfer.
type transferID uint64

type transfer struct {
	from, to volume.PageIdx
	amount   int64
	delay    time.Duration // of its posting
	flaky    bool          // its posting fails at the first attempt
	poisoned bool          // its posting is a dead letter until it is redriven
	raw      bool          // it goes through Commit, not Update
}

func (id transferID) transfer() transfer {
	rng := rand.New(rand.NewPCG(uint64(id), 0))
	// The least of two draws makes some accounts hot and leaves others cold.
	from := min(rng.IntN(accounts), rng.IntN(accounts))
	t := transfer{
		from: volume.PageIdx(from), to: volume.PageIdx((from + 1 + rng.IntN(3)) % accounts), amount: 1 + rng.Int64N(100),
		flaky: rng.IntN(10) == 0, poisoned: rng.IntN(25) == 0, raw: rng.IntN(4) == 0,
	}
	if rng.IntN(8) == 0 {
		t.delay = time.Duration(rng.Int64N(int64(2 * time.Second)))
	}
	return t
}

func numbers(values ...int64) (b []byte) {
	for _, value := range values {
		b = binary.LittleEndian.AppendUint64(b, uint64(value))
	}
	return b
}

// number returns the i-th of some numbers, or 0 if there are too few.
func number(b []byte, i int) int64 {
	if len(b) < 8*(i+1) {
		return 0
	}
	return int64(binary.LittleEndian.Uint64(b[8*i:]))
}

func idOf(payload []byte) transferID { return transferID(number(payload, 0)) }

type account struct{ balance, moves int64 }

// page varies in size, so that an account moves between the index and the body files.
func (a account) page() []byte {
	return bytes.Repeat(numbers(a.balance, a.moves), 1+int(a.moves%4*a.moves%7*40))
}

type pageReader interface {
	Read(volume.PageIdx) ([]byte, error)
}

// readOrNil reads an absent page as nil.
func readOrNil(r pageReader, idx volume.PageIdx) ([]byte, error) {
	page, err := r.Read(idx)
	if errors.Is(err, volume.ErrNoPage) {
		return nil, nil
	}
	return page, err
}

// change is what the transfer writes, given what r holds. It does not look for
// itself in the ledger: only its idempotency key makes a retry safe.
func (id transferID) change(vol *volume.Volume, r pageReader) (volume.Change, error) {
	t := id.transfer()
	change := volume.Change{Pages: map[volume.PageIdx][]byte{}}
	var payerMoves int64
	for idx, amount := range map[volume.PageIdx]int64{t.from: -t.amount, t.to: t.amount} {
		page, err := readOrNil(r, accountTable+idx)
		if err != nil {
			return change, err
		}
		a := account{number(page, 0) + amount, number(page, 1) + 1}
		if change.Pages[accountTable+idx] = a.page(); a.moves%2 == 1 {
			change.Pages[slipTable+idx] = nil
		} else {
			change.Deletes = append(change.Deletes, slipTable+idx)
		}
		if idx == t.from {
			payerMoves = a.moves
		}
	}
	payload := numbers(int64(id), payerMoves)
	change.Pages[ledgerTable+volume.PageIdx(id)] = payload
	version, err := vol.Mint("ACC")
	change.Intents = []volume.Intent{
		{Queue: postQueue, Key: strconv.FormatUint(uint64(id), 10), Payload: payload},
		{Queue: mirrorQueue, Name: fmt.Sprint(t.from), Version: version, Payload: payload},
		{Queue: mailQueue, Name: fmt.Sprint(t.to), Payload: payload},
	}
	if t.delay > 0 {
		change.Intents[0].NotBefore = vol.Now().Add(t.delay)
	}
	return change, err
}

func (id transferID) commit(ctx context.Context, vol *volume.Volume) (volume.Receipt, error) {
	if !id.transfer().raw {
		return vol.Update(ctx, func(tx *volume.Tx) error { return id.write(vol, tx) })
	}
	var change volume.Change
	err := vol.View(ctx, func(s *volume.Snapshot) (err error) {
		change, err = id.change(vol, s)
		change.Base = s.LSN()
		return err
	})
	if err != nil {
		return volume.Receipt{}, err
	}
	return vol.Commit(ctx, change)
}

func (id transferID) write(vol *volume.Volume, tx *volume.Tx) error {
	change, err := id.change(vol, tx)
	if err != nil {
		return err
	}
	for idx, page := range change.Pages {
		err = errors.Join(err, tx.Write(idx, page))
	}
	for _, idx := range change.Deletes {
		err = errors.Join(err, tx.Delete(idx))
	}
	for _, intent := range change.Intents {
		_, enqueueErr := tx.Enqueue(intent)
		err = errors.Join(err, enqueueErr)
	}
	return err
}

// reminder is a further mail about the transfer. It has no name, which tells it from the first.
func (id transferID) reminder() volume.Intent {
	return volume.Intent{Queue: mailQueue, Payload: numbers(int64(id))}
}

// post counts a job's effect without asking whether it was made before. It
// fails only after writing, so a failure that kept its writes would count twice.
func post(tx *volume.Tx, job worker.Job, poisonCured bool) error {
	id := idOf(job.Payload)
	idx := postingTable + volume.PageIdx(id)
	page, err := readOrNil(tx, idx)
	if err == nil {
		err = tx.Write(idx, numbers(number(page, 0)+1))
	}
	switch t := id.transfer(); {
	case err != nil:
		return err
	case t.poisoned && !poisonCured:
		return worker.Permanent(errors.New("poisoned"))
	case t.flaky && job.Attempt == 1:
		return errors.New("flaky")
	}
	return nil
}

// mirror keeps the move that a job announces, and counts the times that it was no newer than the last.
func mirror(_ context.Context, tx *volume.Tx, job worker.Job) error {
	idx, move := mirrorTable+idOf(job.Payload).transfer().from, number(job.Payload, 1)
	page, err := readOrNil(tx, idx)
	if err != nil {
		return err
	}
	regressions := number(page, 1)
	if move <= number(page, 0) {
		regressions++
	}
	return tx.Write(idx, numbers(move, regressions))
}

package sqlite

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/graftbox/graftbox/volume"
)

const stuckAfter = time.Minute

var errTurnStuck = errors.New("one transaction or import has kept all other writers waiting for a minute: " +
	"end every transaction and close all rows, and inside a transaction write through it, not through the sql.DB")

// turn is the right to write a volume's database. Writers get it in order of
// arrival. Every SQL commit changes the header, so two at once would always conflict.
type turn struct {
	vol    *volume.Volume
	taken  chan struct{}
	passes atomic.Uint64
	users  int // guarded by turns
}

// turns lets every sql.DB and import on one volume find the same turn. An entry
// goes with its last user.
var turns struct {
	sync.Mutex
	byVolume map[*volume.Volume]*turn
}

// joinTurn returns a volume's turn. Call leave when done with it.
func joinTurn(vol *volume.Volume) *turn {
	turns.Lock()
	defer turns.Unlock()
	t := turns.byVolume[vol]
	if t == nil {
		if turns.byVolume == nil {
			turns.byVolume = map[*volume.Volume]*turn{}
		}
		t = &turn{vol: vol, taken: make(chan struct{}, 1)}
		turns.byVolume[vol] = t
	}
	t.users++
	return t
}

func (t *turn) leave() {
	turns.Lock()
	defer turns.Unlock()
	if t.users--; t.users == 0 {
		delete(turns.byVolume, t.vol)
	}
}

// take waits for as long as the queue moves. It gives up on a holder that seems
// never to finish, which is most often the caller itself.
func (t *turn) take(ctx context.Context) error {
	select {
	case t.taken <- struct{}{}:
		return nil
	default:
	}
	patience := time.NewTicker(stuckAfter)
	defer patience.Stop()
	for {
		passes := t.passes.Load()
		select {
		case t.taken <- struct{}{}:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		case <-t.vol.Done():
			return t.vol.Err()
		case <-patience.C:
			if t.passes.Load() == passes {
				return errTurnStuck
			}
		}
	}
}

func (t *turn) pass() {
	t.passes.Add(1)
	<-t.taken
}

package sqlite

import (
	"context"
	"sync"

	"github.com/graftbox/graftbox/volume"
)

// turn is the right to write a volume's database. Writers get it in order of
// arrival. Every SQL commit changes the header, so two at once would always conflict.
type turn struct {
	vol   *volume.Volume
	taken chan struct{}
	users int // guarded by turns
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

func (t *turn) take(ctx context.Context) error {
	select {
	case t.taken <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-t.vol.Done():
		return t.vol.Err()
	}
}

func (t *turn) pass() { <-t.taken }

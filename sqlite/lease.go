package sqlite

import (
	"context"
	"database/sql/driver"
	"fmt"

	"github.com/graftbox/graftbox/volume"
)

// session is a database/sql connection. It leases an engine for each statement
// or transaction, and keeps one only once it has put state of its own into it.
type session struct {
	db *database
	// engine is where its statements must run, or nil if any will do.
	engine *engine
	// lastRowID follows the session from engine to engine.
	lastRowID int64
	// lost says that its private engine broke, and its state with it.
	lost bool
}

// lease returns an engine with a view of the volume, which ctx bounds if it is
// a new one. With write set it waits for the turn, where a write is possible at all.
func (s *session) lease(ctx, viewCtx context.Context, write bool) (*engine, error) {
	e := s.engine
	switch {
	case s.lost:
		return nil, driver.ErrBadConn
	case e != nil && e.file.rolledBack:
		return nil, errRolledBack
	case e != nil && (e.inTransaction() || e.openRows > 0 && (!write || e.file.writing)):
		return e, nil
	}
	if write = write && !s.db.vol.ReadOnly(); write {
		if err := s.db.turn.take(ctx); err != nil {
			return nil, err
		}
	}
	if e != nil && e.openRows > 0 {
		return e, s.upgrade(viewCtx, e, write)
	}
	var err error
	if e == nil {
		if e, err = s.db.borrow(ctx, write); err != nil {
			if write {
				s.db.turn.pass()
			}
			return nil, err
		}
	}
	e.file.writing = write
	e.raw.SetLastInsertRowID(s.lastRowID)
	if err := e.begin(viewCtx); err != nil {
		return nil, s.release(ctx, e, err)
	}
	return e, nil
}

// upgrade lets a private engine write while it has rows open, if what those are reading is still current.
func (s *session) upgrade(ctx context.Context, e *engine, write bool) error {
	if !write {
		return nil
	}
	current := image{vol: s.db.vol, ctx: ctx, writing: true}
	err := current.open()
	current.close()
	if err == nil && current.header != e.file.header {
		err = fmt.Errorf("%w: this connection has rows open from before another's write; close them first", volume.ErrConflict)
	}
	if err != nil {
		s.db.turn.pass()
		return err
	}
	e.file.close()
	e.file.ctx, e.file.writing = ctx, true
	return nil
}

// release follows each use of an engine, and ends the lease unless a transaction
// or rows are still open. It returns outcome once what that rests on is acknowledged.
func (s *session) release(ctx context.Context, e *engine, outcome error) error {
	if e.broken == nil {
		s.lastRowID = e.raw.LastInsertRowID()
	}
	var owed debt
	if e.leased() {
		if owed = e.file.takeDebt(); e.private || e.file.writing || e.inTransaction() {
			s.engine = e
		}
	} else {
		owed = s.endLease(e)
	}
	if err := owed.wait(ctx); err != nil {
		return err
	}
	return outcome
}

func (s *session) endLease(e *engine) debt {
	e.file.close()
	owed, wrote := e.file.takeDebt(), e.file.writing
	e.file.ctx, e.file.writing, e.file.vacuuming, e.query = nil, false, false, ""
	if s.engine == e {
		s.engine = nil
	}
	switch {
	case e.broken != nil:
		s.lost = s.lost || e.private
		e.close()
	case e.private:
		s.engine = e
	default:
		s.db.giveBack(e, wrote)
	}
	if wrote {
		s.db.turn.pass()
	}
	return owed
}

func (s *session) IsValid() bool { return !s.lost }

// Close rolls back a transaction that a BEGIN statement left open.
func (s *session) Close() error {
	if e := s.engine; e != nil {
		s.engine = nil
		e.close()
		if e.file.writing {
			s.db.turn.pass()
		}
	}
	return nil
}

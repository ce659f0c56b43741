package sqlite

import (
	"context"
	"database/sql/driver"
	"errors"

	"github.com/graftbox/graftbox/volume"
)

// transaction is a sql.Tx. It holds its session's lease until it ends, also
// after SQLite has rolled it back, so that no later statement commits by itself.
type transaction struct {
	ctx     context.Context
	session *session
	engine  *engine
	// rider, if not nil, shares the transaction's commit.
	rider *rider
}

// rider adds to the volume transaction under a sql.Tx. It comes in the context of BeginTx.
type rider struct {
	board func(*volume.Tx) error
	// lsn is the last commit that the transaction read or wrote.
	lsn volume.LSN
}

type riderKey struct{}

func (s *session) Begin() (driver.Tx, error) {
	return s.BeginTx(context.Background(), driver.TxOptions{})
}

// BeginTx accepts any isolation level, since every transaction is serializable.
func (s *session) BeginTx(ctx context.Context, opts driver.TxOptions) (driver.Tx, error) {
	e, err := s.lease(ctx, ctx, !opts.ReadOnly)
	if err != nil {
		return nil, err
	}
	begin := "BEGIN"
	if e.file.writing {
		begin = "BEGIN IMMEDIATE"
	}
	if err := e.run(ctx, begin); err != nil {
		return nil, s.release(ctx, e, err)
	}
	e.file.managed, s.engine = true, e
	t := &transaction{ctx: ctx, session: s, engine: e}
	if t.rider, _ = ctx.Value(riderKey{}).(*rider); t.rider != nil {
		if err := t.board(); err != nil {
			return nil, errors.Join(err, t.Rollback())
		}
	}
	return t, nil
}

func (t *transaction) board() error {
	f := &t.engine.file
	if !f.writing {
		return errReadOnlyVolume
	}
	if err := f.open(); err != nil {
		return err
	}
	err := t.rider.board(f.tx)
	t.rider.lsn = f.tx.LSN()
	return err
}

func (t *transaction) Commit() error {
	e := t.engine
	err := errRolledBack
	if !e.file.rolledBack && e.broken == nil && !e.raw.GetAutocommit() {
		e.file.managed = false
		err = e.run(t.ctx, "COMMIT")
	}
	if t.rider != nil {
		t.rider.lsn = max(t.rider.lsn, e.file.owed.written.LSN())
	}
	return t.end(err)
}

func (t *transaction) Rollback() error { return t.end(nil) }

func (t *transaction) end(outcome error) error {
	e := t.engine
	e.file.managed, e.file.rolledBack = false, false
	e.rollBack()
	return t.session.release(t.ctx, e, outcome)
}

// run runs a statement that has no arguments and no rows.
func (e *engine) run(ctx context.Context, query string) error {
	return e.call(ctx, func() error {
		c, err := e.compile(ctx, query)
		if err != nil {
			return err
		}
		// The driver's Exec would reset last_insert_rowid().
		rowID := e.raw.LastInsertRowID()
		_, err = c.ExecContext(ctx, nil)
		e.raw.SetLastInsertRowID(rowID)
		c.done()
		return err
	})
}

// rollBack ends the open transaction, if there is one. Nothing of it has reached
// the volume, so a failure costs only the engine.
func (e *engine) rollBack() {
	if !e.inTransaction() {
		return
	}
	if err := e.run(context.Background(), "ROLLBACK"); err != nil && e.inTransaction() {
		e.broken = err
		e.file.abandon()
	}
}

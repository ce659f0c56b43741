package sqlite

import (
	"context"
	"database/sql/driver"
	"errors"
	"reflect"
	"time"

	"github.com/ncruces/go-sqlite3"
)

var (
	_ driver.ExecerContext      = (*session)(nil)
	_ driver.QueryerContext     = (*session)(nil)
	_ driver.ConnPrepareContext = (*session)(nil)
	_ driver.ConnBeginTx        = (*session)(nil)
	_ driver.NamedValueChecker  = (*session)(nil)
	_ driver.Pinger             = (*session)(nil)
	_ driver.Validator          = (*session)(nil)
)

var errNoStatement = errors.New("the query holds no SQL statement")

// compile leases the engine that a query needs, and compiles it there. After an
// error the lease is released, except after errScript, which comes with an engine that can write.
func (s *session) compile(ctx context.Context, query string, v verb) (*engine, *compiled, error) {
	for {
		viewCtx := ctx
		if v == verbOther {
			viewCtx = context.WithoutCancel(ctx) // a transaction outlasts its BEGIN
		}
		e, err := s.lease(ctx, viewCtx, v != verbRead)
		if err != nil {
			return nil, nil, err
		}
		var c *compiled
		mayWrite := v != verbRead || e.inTransaction()
		err = e.call(ctx, func() (err error) {
			if c, err = e.compile(ctx, query); err == nil && c.writes && !mayWrite {
				c.done()
			}
			return err
		})
		script := errors.Is(err, errScript)
		switch {
		case err != nil && !script:
			return nil, nil, s.release(ctx, e, err)
		case script && (v == verbOther || e.inTransaction()), !script && (mayWrite || !c.writes):
			return e, c, err
		case script:
			v = verbOther
		default:
			v = verbChange
		}
		if err := s.release(ctx, e, nil); err != nil {
			return nil, nil, err
		}
	}
}

func (s *session) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (result driver.Result, err error) {
	v := verbOf(query)
	if v == verbNone {
		return driver.RowsAffected(0), nil
	}
	e, c, err := s.compile(ctx, query, v)
	switch {
	case e == nil:
		return nil, err
	case c != nil:
		err = e.call(ctx, func() (err error) {
			if err = c.checkArguments(args); err == nil {
				result, err = c.ExecContext(ctx, args)
			}
			c.done()
			return err
		})
	case len(args) == 0:
		result, err = e.runScript(ctx, query)
	}
	if err := s.release(ctx, e, err); err != nil {
		return nil, err
	}
	return result, nil
}

func (e *engine) runScript(ctx context.Context, script string) (result driver.Result, err error) {
	nested := e.inTransaction()
	err = e.call(ctx, func() (err error) {
		result, err = e.conn.(driver.ExecerContext).ExecContext(ctx, script, nil)
		return err
	})
	// A script that fails between its BEGIN and its COMMIT must not keep the turn.
	if err != nil && !nested {
		e.rollBack()
	}
	return result, err
}

func (s *session) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	v := verbOf(query)
	if v == verbNone {
		return nil, errNoStatement
	}
	e, c, err := s.compile(ctx, query, v)
	if e == nil {
		return nil, err
	}
	r := &rows{ctx: ctx, session: s, engine: e, stmt: c}
	if err == nil {
		err = e.call(ctx, func() error { return r.start(args) })
	}
	if err != nil {
		return nil, s.release(ctx, e, err)
	}
	e.openRows++
	if err := s.release(ctx, e, nil); err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

// PrepareContext compiles the query to report its errors, and waits for no turn.
func (s *session) PrepareContext(ctx context.Context, query string) (driver.Stmt, error) {
	if verbOf(query) == verbNone {
		return nil, errNoStatement
	}
	e, err := s.lease(ctx, ctx, false)
	if err != nil {
		return nil, err
	}
	err = e.call(ctx, func() error {
		c, err := e.compile(ctx, query)
		if err == nil {
			c.done()
		}
		return err
	})
	if err := s.release(ctx, e, err); err != nil {
		return nil, err
	}
	return prepared{s, query}, nil
}

func (s *session) Prepare(query string) (driver.Stmt, error) {
	return s.PrepareContext(context.Background(), query)
}

func (s *session) Ping(ctx context.Context) error {
	e, err := s.lease(ctx, ctx, false)
	if err != nil {
		return err
	}
	return s.release(ctx, e, nil)
}

// The driver binds these two itself, and does not export their types.
var (
	jsonType    = reflect.TypeOf(sqlite3.JSON(nil))
	pointerType = reflect.TypeOf(sqlite3.Pointer(nil))
)

func (*session) CheckNamedValue(arg *driver.NamedValue) error {
	switch arg.Value.(type) {
	case nil, bool, int, int64, float64, string, []byte, time.Time, sqlite3.ZeroBlob:
		return nil
	}
	if t := reflect.TypeOf(arg.Value); t == jsonType || t == pointerType {
		return nil
	}
	return driver.ErrSkip
}

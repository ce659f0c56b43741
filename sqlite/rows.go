package sqlite

import (
	"context"
	"database/sql/driver"
	"io"
	"reflect"
)

// driverRows is what the driver's rows can do.
type driverRows interface {
	driver.RowsColumnTypeDatabaseTypeName
	driver.RowsColumnTypeNullable
	driver.RowsColumnTypeScanType
}

// rows holds its engine until it is closed, since the bytes of a row lie in the engine's memory.
type rows struct {
	ctx     context.Context
	session *session
	engine  *engine // nil once it has ended
	stmt    *compiled
	inner   driverRows
	columns []string
}

func (r *rows) start(args []driver.NamedValue) error {
	err := r.stmt.checkArguments(args)
	var inner driver.Rows
	if err == nil {
		inner, err = r.stmt.QueryContext(r.ctx, args)
	}
	if err != nil {
		r.stmt.done()
		return err
	}
	r.inner, r.columns = inner.(driverRows), inner.Columns()
	return nil
}

func (r *rows) Columns() []string { return r.columns }

// Next reports a failed commit in place of the end of the rows, where rows.Err finds it.
func (r *rows) Next(dest []driver.Value) error {
	if r.engine == nil {
		return io.EOF
	}
	if r.engine.file.rolledBack {
		return r.end(errRolledBack)
	}
	more := true
	err := r.engine.call(r.ctx, func() error {
		err := r.inner.Next(dest)
		if more = err != io.EOF; !more { //nolint:errorlint // the end of the rows is exactly io.EOF
			return nil
		}
		return err
	})
	if err == nil && more {
		return nil
	}
	if err := r.end(err); err != nil {
		return err
	}
	return io.EOF
}

func (r *rows) Close() error { return r.end(nil) }

// end resets the statement, which commits one that wrote outside a transaction.
func (r *rows) end(outcome error) error {
	e := r.engine
	if e == nil {
		return outcome
	}
	err := e.call(r.ctx, func() error {
		err := r.inner.Close()
		r.stmt.done()
		return err
	})
	if outcome == nil {
		outcome = err
	}
	r.engine = nil
	e.openRows--
	return r.session.release(r.ctx, e, outcome)
}

// describe runs fn, which asks SQLite about a column, while that is safe.
func (r *rows) describe(fn func()) {
	if r.engine != nil {
		_ = r.engine.call(r.ctx, func() error { fn(); return nil }) // Next reports a broken engine
	}
}

func (r *rows) ColumnTypeDatabaseTypeName(index int) (name string) {
	r.describe(func() { name = r.inner.ColumnTypeDatabaseTypeName(index) })
	return name
}

func (r *rows) ColumnTypeNullable(index int) (nullable, ok bool) {
	r.describe(func() { nullable, ok = r.inner.ColumnTypeNullable(index) })
	return nullable, ok
}

func (r *rows) ColumnTypeScanType(index int) reflect.Type {
	scanType := reflect.TypeFor[any]()
	r.describe(func() { scanType = r.inner.ColumnTypeScanType(index) })
	return scanType
}

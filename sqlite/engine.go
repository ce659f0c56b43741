package sqlite

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/hashicorp/golang-lru/v2/simplelru"
	"github.com/ncruces/go-sqlite3"
	sqlitedriver "github.com/ncruces/go-sqlite3/driver"

	"github.com/graftbox/graftbox/volume"
)

// engine is one SQLite connection to a volume's database. One goroutine uses it at a time.
type engine struct {
	file        file
	conn        sqlitedriver.Conn
	raw         *sqlite3.Conn
	unmount     func()
	memoryLimit int64

	statements *simplelru.LRU[string, *compiled]
	// schemaCookie is the schema that the cached statements were compiled for.
	schemaCookie uint32
	// schemaChanged says that this lease has run DDL, which a rollback may yet undo.
	schemaChanged bool

	// query is the text being compiled or run, and traits what the policy has seen in it.
	query  string
	traits traits

	openRows int
	// private says that it holds a session's state, and cannot be shared.
	private bool
	// broken is the panic that left it unusable.
	broken error
}

func openEngine(ctx context.Context, d *database) (*engine, error) {
	e := &engine{file: file{image: image{vol: d.vol, ctx: ctx}}, memoryLimit: d.memoryLimit}
	e.statements, _ = simplelru.NewLRU(cachedStatements, evict) // fails only for a size of 0
	var uri string
	uri, e.unmount = mount(&e.file, "memory")
	if err := e.call(ctx, func() error { return e.connect(ctx, uri, d.setups) }); err != nil {
		e.close()
		return nil, err
	}
	e.schemaCookie, e.private = e.file.header.field(schemaCookieAt), false
	e.file.close()
	return e, nil
}

func (e *engine) connect(ctx context.Context, uri string, setups []func(*sqlite3.Conn) error) error {
	connector, err := new(sqlitedriver.SQLite).OpenConnector(uri)
	if err != nil {
		return err
	}
	conn, err := connector.Connect(sqlite3.WithMaxMemory(ctx, e.memoryLimit))
	if err != nil {
		return err
	}
	e.conn = conn.(sqlitedriver.Conn)
	e.raw = e.conn.Raw()
	if err := errors.Join(e.raw.SetAuthorizer(e.authorize), registerOutbox(e.raw, &e.file)); err != nil {
		return err
	}
	for _, setup := range setups {
		if err := setup(e.raw); err != nil {
			return err
		}
	}
	return nil
}

// call runs fn, which enters SQLite, and returns the real cause of its failure.
func (e *engine) call(ctx context.Context, fn func() error) (err error) {
	if e.broken != nil {
		return e.broken
	}
	defer func() {
		if p := recover(); p != nil {
			e.broken = panicError(p, e.memoryLimit)
			e.file.abandon()
			err = e.broken
		}
	}()
	e.file.cause = nil
	return e.file.explain(ctx, fn())
}

// explain returns the cause behind an error from SQLite.
func (f *file) explain(ctx context.Context, err error) error {
	switch {
	case err == nil:
		return nil
	case f.cause != nil:
		return f.cause
	case ctx.Err() != nil && errors.Is(err, sqlite3.INTERRUPT):
		return fmt.Errorf("%w: %w", err, ctx.Err())
	case errors.Is(err, sqlite3.CORRUPT) || errors.Is(err, sqlite3.NOTADB):
		return fmt.Errorf("%w: %w", volume.ErrCorrupt, err)
	}
	return err
}

// panicError describes a panic in the driver, which is how it reports that memory ran out.
func panicError(p any, memoryLimit int64) error {
	if err, ok := p.(error); ok && strings.HasSuffix(err.Error(), sqlite3.NOMEM.Error()) {
		return fmt.Errorf("%w: %w: a connection may use %s, and its transaction was rolled back; work on less at once, or raise sqlite.MemoryLimit",
			volume.ErrTooLarge, sqlite3.NOMEM, humanize.IBytes(uint64(memoryLimit)))
	}
	return fmt.Errorf("SQLite or a function that it called panicked, and the transaction was rolled back: %v", p)
}

// begin starts a lease, in a view of the volume that ctx bounds.
func (e *engine) begin(ctx context.Context) error {
	e.file.ctx = ctx
	if err := e.file.open(); err != nil {
		return err
	}
	cookie := e.file.header.field(schemaCookieAt)
	if cookie == e.schemaCookie && !e.schemaChanged {
		return nil
	}
	// SQLite recompiles a stale statement at its first step, which is after
	// database/sql has asked for its columns. So the schema is reloaded first.
	return e.call(ctx, func() error {
		e.statements.Purge()
		if err := e.raw.Exec(`SELECT 1 FROM sqlite_schema LIMIT 0`); err != nil {
			return err
		}
		e.schemaCookie, e.schemaChanged = cookie, false
		return nil
	})
}

func (e *engine) inTransaction() bool {
	return e.file.managed || e.broken == nil && !e.raw.GetAutocommit()
}

func (e *engine) leased() bool { return e.openRows > 0 || e.inTransaction() }

// close frees the engine's memory, which no row may still point into.
func (e *engine) close() {
	// Cut off from the volume first: finishing a statement could otherwise commit it.
	e.file.abandon()
	e.file.ctx = nil
	if e.raw != nil {
		// SQLite refuses to close while it has statements.
		for _, stmt := range slices.Collect(e.raw.Stmts()) {
			quietly(stmt.Close)
		}
		quietly(e.raw.Close)
	}
	e.unmount()
}

// quietly cleans up after a connection that a panic may have left in any state.
func quietly(cleanUp func() error) {
	defer func() { _ = recover() }()
	_ = cleanUp()
}

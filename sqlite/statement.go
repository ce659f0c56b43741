package sqlite

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"strings"
	"unicode"
)

const (
	cachedStatements    = 128
	maxCachedQueryBytes = 8 << 10
)

// driverStmt is what the driver's statements can do.
type driverStmt interface {
	driver.Stmt
	driver.StmtExecContext
	driver.StmtQueryContext
	ReadOnly() bool
}

// compiled is a statement of one engine.
type compiled struct {
	driverStmt
	writes        bool
	cached, inUse bool
}

// errScript stands for the driver's error of the same meaning, which it does not export.
var errScript = errors.New("several statements run only through Exec, without arguments: run them one at a time")

// compile returns a statement for the caller alone, who calls done. It must run inside [engine.call].
func (e *engine) compile(ctx context.Context, query string) (*compiled, error) {
	e.query, e.traits = query, traits{}
	c, known := e.statements.Get(query)
	if known && !c.inUse && !e.schemaChanged {
		c.inUse = true
		return c, nil
	}
	stmt, err := e.conn.PrepareContext(ctx, query)
	if err != nil {
		if err.Error() == "sqlite3: multiple statements" {
			err = errScript
		}
		return nil, err
	}
	c = &compiled{driverStmt: stmt.(driverStmt), inUse: true}
	c.writes = e.traits.writes || !c.ReadOnly()
	if c.cached = !known && !e.schemaChanged && !e.traits.pragma && len(query) <= maxCachedQueryBytes; c.cached {
		e.statements.Add(query, c)
	}
	return c, nil
}

func (c *compiled) done() {
	if c.inUse = false; !c.cached {
		c.Close() // it only repeats the statement's last error
	}
}

func evict(_ string, c *compiled) {
	if c.cached = false; !c.inUse {
		c.Close()
	}
}

func (c *compiled) checkArguments(args []driver.NamedValue) error {
	if want := c.NumInput(); want >= 0 && want != len(args) {
		return fmt.Errorf("sql: expected %d arguments, got %d", want, len(args))
	}
	return nil
}

// verb is what a statement's first word says about the lease that it needs.
type verb uint8

const (
	verbNone   verb = iota // only space and comments
	verbRead               // reads, unless the compiled statement says otherwise
	verbChange             // changes rows
	verbOther              // may begin a transaction, or be anything else
)

func verbOf(query string) verb {
	text := skipComments(query)
	if text == "" || text[0] == 0 {
		return verbNone
	}
	end := 0
	for end < len(text) && unicode.IsLetter(rune(text[end])) {
		end++
	}
	for _, known := range firstWords {
		if len(known.word) == end && strings.EqualFold(known.word, text[:end]) {
			return known.verb
		}
	}
	return verbOther
}

var firstWords = [...]struct {
	word string
	verb verb
}{
	{"SELECT", verbRead}, {"INSERT", verbChange}, {"UPDATE", verbChange}, {"DELETE", verbChange}, {"REPLACE", verbChange},
	{"WITH", verbRead}, {"VALUES", verbRead}, {"PRAGMA", verbRead}, {"EXPLAIN", verbRead},
}

func skipComments(text string) string {
	for {
		switch text = strings.TrimLeft(text, " \t\n\f\r;\ufeff"); {
		case strings.HasPrefix(text, "--"):
			_, text, _ = strings.Cut(text, "\n")
		case strings.HasPrefix(text, "/*"):
			_, text, _ = strings.Cut(text[2:], "*/")
		default:
			return text
		}
	}
}

// prepared is a statement of a session. It is only its text: each engine
// compiles that once, whichever session asks.
type prepared struct {
	session *session
	query   string
}

func (prepared) Close() error  { return nil }
func (prepared) NumInput() int { return -1 }

func (p prepared) ExecContext(ctx context.Context, args []driver.NamedValue) (driver.Result, error) {
	return p.session.ExecContext(ctx, p.query, args)
}

func (p prepared) QueryContext(ctx context.Context, args []driver.NamedValue) (driver.Rows, error) {
	return p.session.QueryContext(ctx, p.query, args)
}

// database/sql calls the methods with a context instead of these.
func (prepared) Exec([]driver.Value) (driver.Result, error) { return nil, errors.ErrUnsupported }
func (prepared) Query([]driver.Value) (driver.Rows, error)  { return nil, errors.ErrUnsupported }

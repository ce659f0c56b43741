package sqlite

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"runtime"
	"sync"

	"github.com/ncruces/go-sqlite3"

	"github.com/graftbox/graftbox/volume"
)

const (
	defaultMemoryLimit = 256 << 20
	minMemoryLimit     = 4 << 20
	maxMemoryLimit     = 4 << 30
)

// Option configures [Open].
type Option func(*database)

// OnConnect runs setup on each new SQLite connection, to register functions,
// collations and extensions or to set pragmas for all of them. It cannot write.
func OnConnect(setup func(*sqlite3.Conn) error) Option {
	return func(d *database) { d.setups = append(d.setups, setup) }
}

// MemoryLimit is the most memory that one SQLite connection may use: from 4 MiB
// to 4 GiB, and 256 MiB by default. A statement that needs more fails with [volume.ErrTooLarge].
func MemoryLimit(bytes int64) Option {
	return func(d *database) { d.memoryLimit = bytes }
}

// Open returns the volume's SQL database, which is empty until it is first
// written. Open itself writes nothing, and on a read-only volume only queries
// work. Close the database before the volume.
//
// A write returns nil once its commit is acknowledged. An error that matches
// [volume.ErrOutcomeUnknown] means that the commit may still land.
func Open(vol *volume.Volume, opts ...Option) (*sql.DB, error) {
	if vol == nil {
		return nil, errors.New("sqlite.Open needs a volume, and got nil")
	}
	d := &database{vol: vol, memoryLimit: defaultMemoryLimit, maxIdle: max(16, 2*runtime.GOMAXPROCS(0))}
	for _, opt := range opts {
		opt(d)
	}
	if d.memoryLimit < minMemoryLimit || d.memoryLimit > maxMemoryLimit {
		return nil, fmt.Errorf("the memory limit is %d bytes: set it between 4 MiB and 4 GiB", d.memoryLimit)
	}
	d.turn = joinTurn(vol)
	db := sql.OpenDB(d)
	db.SetMaxIdleConns(maxIdleSessions)
	if err := db.Ping(); err != nil {
		db.Close()
		return nil, err
	}
	return db, nil
}

// maxIdleSessions is generous because an idle session holds no engine.
const maxIdleSessions = 128

// database is the connector behind one sql.DB. It keeps the engines that no session has leased.
type database struct {
	vol         *volume.Volume
	turn        *turn
	setups      []func(*sqlite3.Conn) error
	memoryLimit int64
	maxIdle     int

	mu sync.Mutex
	// writer goes from one holder of the turn to the next, so its caches are never stale.
	writer  *engine
	readers []*engine // the warmest last
	closed  bool
}

func (d *database) Connect(context.Context) (driver.Conn, error) { return &session{db: d}, nil }

func (d *database) Driver() driver.Driver { return d }

func (*database) Open(string) (driver.Conn, error) {
	return nil, errors.New("a volume's database has no name to open it by: call sqlite.Open")
}

// borrow returns an idle engine, or a new one.
func (d *database) borrow(ctx context.Context, forWriting bool) (*engine, error) {
	var e *engine
	d.mu.Lock()
	if forWriting {
		e, d.writer = d.writer, nil
	} else if n := len(d.readers); n > 0 {
		e, d.readers[n-1], d.readers = d.readers[n-1], nil, d.readers[:n-1]
	}
	d.mu.Unlock()
	if e != nil {
		return e, nil
	}
	return openEngine(ctx, d)
}

func (d *database) giveBack(e *engine, wrote bool) {
	d.mu.Lock()
	switch {
	case d.closed:
	case wrote:
		d.writer, e = e, d.writer
	case len(d.readers) < d.maxIdle:
		d.readers, e = append(d.readers, e), nil
	}
	d.mu.Unlock()
	if e != nil {
		e.close()
	}
}

// Close closes the idle engines. Those that are leased are closed as they come back.
func (d *database) Close() error {
	d.mu.Lock()
	idle := d.readers
	if d.writer != nil {
		idle = append(idle, d.writer)
	}
	d.writer, d.readers, d.closed = nil, nil, true
	d.mu.Unlock()
	for _, e := range idle {
		e.close()
	}
	d.turn.leave()
	return nil
}

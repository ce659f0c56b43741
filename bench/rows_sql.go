package main

import (
	"database/sql"
	"errors"
	"fmt"
	"path/filepath"
	"runtime"

	"github.com/ncruces/go-sqlite3"
	"github.com/ncruces/go-sqlite3/driver"

	"github.com/graftbox/graftbox/sqlite"
)

const (
	orderBytes   = 200
	ordersSchema = "CREATE TABLE orders(id INTEGER PRIMARY KEY, details TEXT NOT NULL)"
)

// A database is SQL with the tables orders and outbox, on a volume or on a file.
type database struct {
	*sql.DB
	t *trial
	// jobs counts what the outbox holds.
	jobs func() int
}

func sqlRows() []row {
	both := func(run func(database), connections int) []contender {
		return []contender{
			{name: subject, run: func(t *trial) { run(openBox(t, 1).newDatabase()) }},
			{name: "sqlite", run: func(t *trial) { run(newFileDatabase(t, filepath.Join(t.TempDir(), "orders.db"), connections)) }},
		}
	}
	ordering := func(writers int) []contender { return both(func(db database) { db.driveOrders(writers) }, 1) }
	fileTimes := func(bound float64) []target { return []target{versus(rate, bound, "a SQLite file", "sqlite")} }
	return []row{{
		number: 13, name: "sql-64", title: "SQL insert and enqueue, 64 writers", headline: rate,
		method: "Each transaction inserts an order of 200 bytes and a row of the outbox, with prepared statements through database/sql. " +
			"The peer is the same driver on a file with WAL and synchronous=FULL, where the writers queue for one connection.",
		contenders: ordering(64), targets: fileTimes(3),
	}, {
		number: 13, name: "sql-1", title: "SQL insert and enqueue, 1 writer", headline: rate,
		method: "As with 64 writers.", contenders: ordering(1), targets: fileTimes(0.8),
	}, {
		number: 13, name: "sql-read", title: "SQL point reads, warm", headline: rate,
		method:     "One reader for each core selects one of 100,000 orders by its key, with a prepared statement and outside a transaction.",
		contenders: both(database.driveReads, runtime.GOMAXPROCS(0)), targets: fileTimes(0.8),
	}}
}

// database opens the box's SQL until the trial ends.
func (s *boxStore) database() database {
	db, err := sqlite.Open(s.Volume())
	s.t.must(err)
	s.t.Cleanup(func() { s.t.must(db.Close()) })
	return database{db, s.t, s.unsettled}
}

func (s *boxStore) newDatabase() database {
	db := s.database()
	db.exec(ordersSchema)
	return db
}

func openFileDatabase(t *trial, path string, connections int) database {
	file, err := driver.Open(path, func(conn *sqlite3.Conn) error { return conn.Exec(durablePragmas) })
	t.must(err)
	t.Cleanup(func() { t.must(file.Close()) })
	file.SetMaxOpenConns(connections)
	file.SetMaxIdleConns(connections)
	return database{file, t, func() int { return queryInt(t, file, "SELECT count(*) FROM outbox") }}
}

func newFileDatabase(t *trial, path string, connections int) database {
	t.Version = sqliteVersion()
	db := openFileDatabase(t, path, connections)
	db.exec(growWAL + ordersSchema + "; CREATE TABLE outbox(seq INTEGER PRIMARY KEY, queue TEXT NOT NULL, payload BLOB)")
	return db
}

func (db database) exec(query string) {
	_, err := db.ExecContext(db.t.ctx, query)
	db.t.must(err)
}

func (db database) prepare(query string) *sql.Stmt {
	stmt, err := db.PrepareContext(db.t.ctx, query)
	db.t.must(err)
	return stmt
}

func (db database) transact(body func(*sql.Tx) error) error {
	tx, err := db.BeginTx(db.t.ctx, nil)
	if err != nil {
		return err
	}
	if err := body(tx); err != nil {
		return errors.Join(err, tx.Rollback())
	}
	return tx.Commit()
}

// orderPlacer returns a way to commit an order with its job, which any goroutine may use.
func (db database) orderPlacer() func(data *source) error {
	order, job := db.prepare("INSERT INTO orders(details) VALUES (?)"), db.prepare("INSERT INTO outbox(queue, payload) VALUES (?, ?)")
	return func(data *source) error {
		text := data.text(make([]byte, orderBytes+payloadBytes))
		return db.transact(func(tx *sql.Tx) error {
			if _, err := tx.Stmt(order).Exec(string(text[:orderBytes])); err != nil {
				return err
			}
			_, err := tx.Stmt(job).Exec(queueName, text[orderBytes:])
			return err
		})
	}
}

func (db database) expectOrders(n int) {
	db.t.expect("bytes of orders", queryInt(db.t, db.DB, "SELECT sum(length(details)) FROM orders"), n*orderBytes)
}

func (db database) driveOrders(writers int) {
	place := db.orderPlacer()
	count := db.t.drive(load{callers: writers, length: 2, caller: func(i int) func() error {
		data := newSource(i)
		return func() error { return place(data) }
	}})
	db.expectOrders(count)
	db.t.expect("jobs", db.jobs(), count)
}

// fillOrders inserts the orders 0 to n-1.
func (db database) fillOrders(n int) {
	const perCommit = 10_000
	insert, data, details := db.prepare("INSERT INTO orders VALUES (?, ?)"), newSource(0), make([]byte, orderBytes)
	for first := 0; first < n; first += perCommit {
		db.t.must(db.transact(func(tx *sql.Tx) (err error) {
			stmt := tx.Stmt(insert)
			for id := first; id < min(first+perCommit, n) && err == nil; id++ {
				_, err = stmt.Exec(id, string(data.text(details)))
			}
			return err
		}))
	}
}

func (db database) driveReads() {
	orders := db.t.scaled(100_000)
	db.fillOrders(orders)
	db.expectOrders(orders)
	query := db.prepare("SELECT details FROM orders WHERE id = ?")
	read := func(id int) error {
		var details string
		err := query.QueryRowContext(db.t.ctx, id).Scan(&details)
		if err == nil && len(details) != orderBytes {
			return fmt.Errorf("order %d came back with %d bytes", id, len(details))
		}
		return err
	}
	db.t.drive(randomReads(orders, func() func(int) error { return read }))
}

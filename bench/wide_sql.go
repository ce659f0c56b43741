package main

import (
	"context"
	"database/sql"
	"path/filepath"

	"github.com/graftbox/graftbox/sqlite"
	"github.com/graftbox/graftbox/volume"
	"github.com/graftbox/graftbox/worker"
)

func enqueueInSQL(t *trial, k jobKind, n int) {
	s := openBox(t, 1)
	db := s.database()
	t.costOf(n, func() {
		k.inBatches(t, n, func(batch []volume.Intent) error {
			return db.transact(func(tx *sql.Tx) (err error) {
				for i := 0; i < len(batch) && err == nil; i++ {
					_, err = sqlite.Enqueue(t.ctx, tx, batch[i])
				}
				return err
			})
		})
	})
	t.must(db.Close())
	t.expect("jobs", s.jobs(), n)
}

func placeOrders(t *trial, n, writers int) {
	db := openBox(t, writers).newDatabase()
	place := db.orderPlacer()
	t.costOf(n, func() { t.spread(n, writers, func(i int) error { return place(newSource(i)) }) })
	db.expectOrders(n)
	t.expect("jobs", db.jobs(), n)
}

func handleInSQL(t *trial, n int) {
	s := openBoxOnValkey(t)
	db := s.newDatabase()
	s.record(jobKind{payload: orderBytes}, n)
	s.drain(n, sqlite.Handler(db.DB, s.Outbox(), func(ctx context.Context, tx *sql.Tx, job worker.Job) error {
		_, err := tx.ExecContext(ctx, "INSERT INTO orders(details) VALUES (?)", string(job.Payload))
		return err
	}))
	db.expectOrders(n)
}

// boxOfOrders returns a box that was opened after n orders were written.
func boxOfOrders(t *trial, n int) *boxStore {
	s := openBox(t, 1)
	db := s.newDatabase()
	db.fillOrders(n)
	t.must(db.Close())
	s.reopen()
	return s
}

func fileOfOrders(t *trial, n int) (path string) {
	path = filepath.Join(t.TempDir(), "orders.db")
	db := openFileDatabase(t, path, 1)
	db.exec(ordersSchema)
	db.fillOrders(n)
	t.must(db.Close())
	return path
}

func scanInSQL(t *trial, n int) {
	db := boxOfOrders(t, n).database()
	t.costOf(n, func() { db.expectOrders(n) })
}

func importInGo(t *trial, n int) {
	s, path := openBox(t, 1), fileOfOrders(t, n)
	t.costOf(n, func() { t.must(sqlite.Import(t.ctx, s.Volume(), path, nil)) })
	s.database().expectOrders(n)
}

func exportInGo(t *trial, n int) {
	s, path := boxOfOrders(t, n), filepath.Join(t.TempDir(), "exported.db")
	t.costOf(n, func() { t.must(sqlite.Export(t.ctx, s.Volume(), path, nil)) })
	openFileDatabase(t, path, 1).expectOrders(n)
}

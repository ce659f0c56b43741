package sqlite_test

import (
	"database/sql"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/graftbox/graftbox/volume"
)

// onBoth runs a benchmark on a volume, and on a file of the same durability with a pool of the given size.
func onBoth(b *testing.B, fileConnections int, bench func(*testing.B, *sql.DB)) {
	b.Run("volume", func(b *testing.B) {
		db := openDB(b, openVolume(b, volume.Options{Dir: b.TempDir()}))
		run(b, db, createNotes)
		bench(b, db)
	})
	b.Run("file", func(b *testing.B) {
		db := openFile(b, filepath.Join(b.TempDir(), "peer.db"), "journal_mode(wal)", "synchronous(full)")
		db.SetMaxOpenConns(fileConnections)
		db.SetMaxIdleConns(fileConnections)
		run(b, db, createNotes+`; CREATE TABLE outbox(id INTEGER PRIMARY KEY, queue TEXT, payload BLOB)`)
		bench(b, db)
	})
}

// share has several goroutines do b.N operations between them.
func share(b *testing.B, goroutines int, operation func() error) {
	var started atomic.Int64
	var group errgroup.Group
	b.ReportAllocs()
	b.ResetTimer()
	for range goroutines {
		group.Go(func() error {
			for started.Add(1) <= int64(b.N) {
				if err := operation(); err != nil {
					return err
				}
			}
			return nil
		})
	}
	require.NoError(b, group.Wait())
	b.StopTimer()
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "ops/s")
}

func prepare(t testing.TB, db *sql.DB, query string) *sql.Stmt {
	stmt, err := db.Prepare(query)
	require.NoError(t, err)
	t.Cleanup(func() { stmt.Close() })
	return stmt
}

func BenchmarkInsertAndEnqueue(b *testing.B) {
	payload := make([]byte, 50)
	for _, writers := range []int{1, 64} {
		b.Run(fmt.Sprint("writers=", writers), func(b *testing.B) {
			// One connection is the file's best setting: its writers queue, and its cache stays warm.
			onBoth(b, 1, func(b *testing.B, db *sql.DB) {
				insert, enqueue := prepare(b, db, `INSERT INTO notes(body) VALUES (?)`), prepare(b, db, insertJob)
				share(b, writers, func() error {
					tx, err := db.Begin()
					if err != nil {
						return err
					}
					defer tx.Rollback() //nolint:errcheck // it does nothing after Commit
					if _, err := tx.Stmt(insert).Exec("an order of about fifty bytes, give or take a few"); err != nil {
						return err
					}
					if _, err := tx.Stmt(enqueue).Exec(payload); err != nil {
						return err
					}
					return tx.Commit()
				})
			})
		})
	}
}

func BenchmarkPointRead(b *testing.B) {
	for _, rows := range []int{10_000, 200_000} { // inside SQLite's cache, and ten times its size
		b.Run(fmt.Sprint("rows=", rows), func(b *testing.B) {
			onBoth(b, 2, func(b *testing.B, db *sql.DB) {
				for range 10 {
					run(b, db, fill("notes", rows/10, 100))
				}
				read := prepare(b, db, `SELECT body FROM notes WHERE id = ?`)
				share(b, 2, func() error {
					var body string
					return read.QueryRow(1 + rand.IntN(rows)).Scan(&body)
				})
			})
		})
	}
}

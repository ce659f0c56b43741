package sqlite_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ncruces/go-sqlite3"
	"github.com/ncruces/go-sqlite3/ext/fts5"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"golang.org/x/sync/errgroup"

	"github.com/graftbox/graftbox/sqlite"
	"github.com/graftbox/graftbox/volume"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestWritersOfEveryKindQueueAndLoseNothing(t *testing.T) {
	const rounds = 25
	first, vol := newDB(t, `CREATE TABLE counter(n); INSERT INTO counter VALUES (0)`)
	second, private, raw := openDB(t, vol), connect(t, first), connect(t, first)
	run(t, private, `PRAGMA cache_size = 10`)
	readThenWrite := func(q querier) error {
		n, err := tryAsk(q, `SELECT n FROM counter`)
		if err != nil {
			return err
		}
		return try(q, `UPDATE counter SET n = ? + 1`, n)
	}
	inTx := func(db interface {
		BeginTx(context.Context, *sql.TxOptions) (*sql.Tx, error)
	}) func() error {
		return func() error {
			tx, err := db.BeginTx(background, nil)
			if err != nil {
				return err
			}
			return errors.Join(readThenWrite(tx), tx.Commit())
		}
	}
	writers := []func() error{
		inTx(first), inTx(first), inTx(second), inTx(private),
		func() error { return errors.Join(try(raw, `BEGIN DEFERRED`), readThenWrite(raw), try(raw, `COMMIT`)) },
		func() error { return try(second, `-- a comment`+"\n"+`UPDATE counter SET n = n + 1`) },
		func() error {
			return try(first, `WITH one(i) AS (SELECT 1) UPDATE counter SET n = n + (SELECT i FROM one)`)
		},
		func() error { return try(first, `SELECT 1; BEGIN; UPDATE counter SET n = n + 1; COMMIT`) },
		func() error { return first.QueryRow(`UPDATE counter SET n = n + 1 RETURNING n`).Scan(new(int)) },
	}
	var group errgroup.Group
	for _, write := range writers {
		group.Go(func() (err error) {
			for i := 0; i < rounds && err == nil; i++ {
				err = write()
			}
			return err
		})
	}
	group.Go(func() (err error) { // the application's own pages are no part of it
		for i := 0; i < rounds && err == nil; i++ {
			_, err = vol.Update(background, func(tx *volume.Tx) error { return tx.Write(1, []byte{byte(i)}) })
		}
		return err
	})
	require.NoError(t, group.Wait())
	require.Equal(t, fmt.Sprint(rounds*len(writers)), ask(t, second, `SELECT n FROM counter`))
}

func TestReadersAndTheWriterNeverWaitForEachOther(t *testing.T) {
	db, _ := newDB(t, createNotes, fill("notes", 3000, 1000))
	reader, err := db.BeginTx(background, &sql.TxOptions{ReadOnly: true})
	require.NoError(t, err)
	rows, err := db.Query(`SELECT id FROM notes`)
	require.NoError(t, err)
	require.True(t, rows.Next())

	writer := begin(t, db)
	run(t, writer, `UPDATE notes SET body = upper(body)`) // more than the cache holds
	run(t, writer, `DELETE FROM notes`)
	require.Equal(t, "3000", ask(t, db, `SELECT count(*) FROM notes`))
	requireIntact(t, db)
	require.NoError(t, writer.Commit())
	run(t, db, `VACUUM`)

	require.Equal(t, "0", ask(t, db, `SELECT count(*) FROM notes`))
	require.Equal(t, "3000", ask(t, reader, `SELECT count(*) FROM notes WHERE body = lower(body)`))
	require.ErrorContains(t, try(reader, `DELETE FROM notes`), "read-only")
	require.ErrorContains(t, try(reader, insertJob, "x"), "read-only")
	require.NoError(t, reader.Commit())
	seen := 1
	for rows.Next() {
		seen++
	}
	require.NoError(t, rows.Err())
	require.Equal(t, 3000, seen)
}

func TestAConnectionsStateIsItsOwn(t *testing.T) {
	db, _ := newDB(t, `CREATE TABLE parent(id INTEGER PRIMARY KEY); CREATE TABLE child(id REFERENCES parent)`)
	loose, temporary, triggered, plain := connect(t, db), connect(t, db), connect(t, db), connect(t, db)
	run(t, loose, `PRAGMA foreign_keys = off`)
	tx, err := temporary.BeginTx(background, nil)
	require.NoError(t, err)
	run(t, tx, `CREATE TEMP TABLE scratch AS SELECT 42`)
	require.NoError(t, tx.Commit())
	run(t, triggered, `CREATE TRIGGER temp.veto BEFORE INSERT ON parent BEGIN SELECT raise(ABORT, 'vetoed'); END`)

	run(t, loose, `INSERT INTO child VALUES (1)`)
	require.ErrorIs(t, try(plain, `INSERT INTO child VALUES (2)`), sqlite3.CONSTRAINT_FOREIGNKEY)
	require.ErrorContains(t, try(plain, `INSERT INTO scratch VALUES (1)`), "no such table")
	require.Equal(t, "42", ask(t, temporary, `SELECT * FROM scratch`))
	require.ErrorContains(t, try(triggered, `INSERT INTO parent VALUES (5)`), "vetoed")

	run(t, plain, `INSERT INTO parent VALUES (5)`)
	run(t, db, `INSERT INTO parent VALUES (6)`)
	require.Equal(t, "5", ask(t, plain, `SELECT last_insert_rowid()`))
}

func TestAConnectionWritesWhileItHasRowsOpen(t *testing.T) {
	db, _ := newDB(t, createNotes, fill("notes", 3, 1))
	shared, private := connect(t, db), connect(t, db)
	run(t, private, `PRAGMA cache_size = 10`)
	for _, conn := range []*sql.Conn{shared, private} {
		rows, err := conn.QueryContext(background, `SELECT id FROM notes`)
		require.NoError(t, err)
		for rows.Next() {
			var id int
			require.NoError(t, rows.Scan(&id))
			run(t, conn, `UPDATE notes SET body = body || '!' WHERE id = ?`, id)
			require.Equal(t, "1\n2\n3", ask(t, conn, `SELECT id FROM notes`))
		}
		require.NoError(t, rows.Err())
	}
	require.Equal(t, "b1!!\nc2!!\nd3!!", ask(t, db, `SELECT body FROM notes`))

	rows, err := private.QueryContext(background, `SELECT id FROM notes`)
	require.NoError(t, err)
	require.True(t, rows.Next())
	run(t, db, `DELETE FROM notes WHERE id = 1`)
	require.ErrorIs(t, try(private, `DELETE FROM notes`), volume.ErrConflict)
	require.NoError(t, rows.Close())
	run(t, private, `DELETE FROM notes`)
}

func TestCachedStatementsFollowTheSchema(t *testing.T) {
	db, _ := newDB(t, `CREATE TABLE t(a); INSERT INTO t VALUES (1)`)
	require.Equal(t, "1", ask(t, db, `SELECT * FROM t`))
	tx := begin(t, db)
	require.Equal(t, "1", ask(t, tx, `SELECT * FROM t`))
	run(t, tx, `ALTER TABLE t ADD COLUMN b DEFAULT 2`)
	require.Equal(t, "1|2", ask(t, tx, `SELECT * FROM t`))
	require.NoError(t, tx.Rollback())

	tx = begin(t, db)
	require.Equal(t, "1", ask(t, tx, `SELECT * FROM t`))
	run(t, tx, `ALTER TABLE t ADD COLUMN c DEFAULT 3`)
	require.NoError(t, tx.Commit())
	require.Equal(t, "1|3", ask(t, db, `SELECT * FROM t`))
	for i := range 300 { // more than an engine keeps
		require.Equal(t, fmt.Sprint(i+1), ask(t, db, fmt.Sprintf(`SELECT a + %d FROM t`, i)))
	}
}

// An engine skips the file's first block, which holds the schema, if it believes that it is unchanged.
func TestASchemaChangeIsWrittenAgainAfterItWasUndone(t *testing.T) {
	const create, job = `CREATE TABLE t(a)`, `INSERT INTO outbox(queue, key) VALUES ('q', 'once')`
	db, vol := newDB(t, createNotes, job)
	other := openDB(t, vol)
	require.ErrorIs(t, try(db, `BEGIN;`+create+`;`+job+`; COMMIT`), volume.ErrDuplicateJob)
	for range 2 {
		run(t, db, create)
		requireIntact(t, other)
		run(t, other, `DROP TABLE t`)
	}
}

func TestNothingCommitsAfterATransactionWasRolledBack(t *testing.T) {
	db, _ := newDB(t, createNotes)
	for _, ender := range []string{`INSERT OR ROLLBACK INTO notes VALUES (1, 'again')`, `ROLLBACK`, `COMMIT`, `ROLLBACK; BEGIN`, `ROLLBACK; INSERT INTO notes VALUES (3, 'c')`} {
		tx := begin(t, db)
		run(t, tx, `INSERT INTO notes VALUES (1, 'a')`)
		_ = try(tx, ender)
		require.ErrorContains(t, try(tx, `INSERT INTO notes VALUES (2, 'b')`), "rolled this transaction back", ender)
		require.Error(t, tx.Commit(), ender)
		require.Empty(t, ask(t, db, `SELECT * FROM notes`), ender)
	}
}

func TestTheTurnIsNeverLeftBehind(t *testing.T) {
	db, vol := newDB(t, createNotes)
	other := openDB(t, vol)
	db.SetMaxIdleConns(0)
	for name, leave := range map[string]func(){
		"a failed script": func() {
			require.Error(t, try(connect(t, db), `BEGIN; INSERT INTO notes VALUES (1, 'a'); nonsense; COMMIT`))
		},
		"a closed conn": func() { run(t, db, `BEGIN; `+fill("notes", 3000, 1000)) },
		"bad arguments": func() {
			require.ErrorContains(t, try(db, `INSERT INTO notes VALUES (?, ?)`, 1), "expected 2 arguments")
		},
		"a bad query": func() {
			_, err := tryAsk(db, `DELETE FROM notes; DELETE FROM notes`)
			require.ErrorContains(t, err, "several statements")
		},
		"a cancelled transaction": func() {
			ctx, cancel := context.WithCancel(background)
			defer cancel()
			tx, err := db.BeginTx(ctx, nil)
			require.NoError(t, err)
			run(t, tx, `INSERT INTO notes VALUES (1, 'a')`)
		},
		"an endless statement": func() {
			ctx, cancel := context.WithTimeout(background, 20*time.Millisecond)
			defer cancel()
			_, err := db.ExecContext(ctx, `WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i+1 FROM n) INSERT INTO notes(id) SELECT max(i) FROM n`)
			require.ErrorIs(t, err, context.DeadlineExceeded)
		},
	} {
		leave()
		tx := begin(t, other)
		require.Empty(t, ask(t, tx, `SELECT * FROM notes`), name)
		require.NoError(t, tx.Rollback())
	}
}

func TestAQueuedWriterStopsWithItsContextOrTheVolume(t *testing.T) {
	db, vol := newDB(t, createNotes)
	holder := begin(t, db)
	ctx, cancel := context.WithTimeout(background, 10*time.Millisecond)
	defer cancel()
	_, err := db.BeginTx(ctx, nil)
	require.ErrorIs(t, err, context.DeadlineExceeded)

	var group errgroup.Group
	group.Go(func() error { return try(db, `DELETE FROM notes`) })
	run(t, holder, `INSERT INTO notes VALUES (1, 'a')`)
	require.NoError(t, vol.Close())
	require.ErrorIs(t, group.Wait(), volume.ErrClosed)
	require.ErrorIs(t, holder.Commit(), volume.ErrClosed)
	require.ErrorIs(t, db.Ping(), volume.ErrClosed)
}

func TestAWriterOutwaitsALongQueueButNotADeadlock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db, _ := newDB(t, createNotes)
		var group errgroup.Group
		for range 5 {
			group.Go(func() error {
				tx, err := db.Begin()
				if err != nil {
					return err
				}
				time.Sleep(50 * time.Second)
				return tx.Commit()
			})
		}
		require.NoError(t, group.Wait())

		tx := begin(t, db)
		require.ErrorContains(t, try(db, `DELETE FROM notes`), "write through it")
		require.NoError(t, tx.Commit())
	})
}

func TestValuesAndResultsAreTheDrivers(t *testing.T) {
	db, _ := newDB(t, `CREATE TABLE t(id INTEGER PRIMARY KEY, at DATETIME, yes BOOLEAN, doc TEXT NOT NULL, n)`, ` ; -- nothing`)
	now := time.Now().UTC()
	result, err := prepare(t, db, `INSERT INTO t VALUES (9, :at, :yes, :doc, :n)`).Exec(
		sql.Named("at", now), sql.Named("yes", true), sql.Named("doc", sqlite3.JSON([]int{1})), sql.Named("n", sql.NullInt16{Int16: 3, Valid: true}))
	require.NoError(t, err)
	id, err := result.LastInsertId()
	require.NoError(t, err)
	require.EqualValues(t, 9, id)

	rows, err := db.Query(`SELECT at, yes, doc, n FROM t`)
	require.NoError(t, err)
	defer rows.Close()
	types, err := rows.ColumnTypes()
	require.NoError(t, err)
	require.Equal(t, "DATETIME", types[0].DatabaseTypeName())
	got := make([]any, 4)
	require.True(t, rows.Next())
	require.NoError(t, rows.Scan(&got[0], &got[1], &got[2], &got[3]))
	require.Equal(t, []any{now, true, "[1]", int64(3)}, got)

	_, err = db.Prepare(`SELECT nothing_like_it FROM t`)
	require.ErrorContains(t, err, "no such column")
	_, err = tryAsk(db, `/* nothing */`)
	require.ErrorContains(t, err, "no SQL statement")
}

func TestOnConnectReachesEveryConnection(t *testing.T) {
	shout := func(conn *sqlite3.Conn) error {
		return conn.CreateFunction("shout", 1, sqlite3.DETERMINISTIC, func(ctx sqlite3.Context, args ...sqlite3.Value) {
			ctx.ResultText(strings.ToUpper(args[0].Text()))
		})
	}
	db := openDB(t, newVolume(t), sqlite.OnConnect(shout), sqlite.OnConnect(fts5.Register))
	run(t, db, `CREATE VIRTUAL TABLE search USING fts5(body)`)
	for i := range 3 {
		run(t, db, `INSERT INTO search VALUES (shout('quick fox'))`)
		require.Equal(t, fmt.Sprint(i+1, "|X"), ask(t, db, `SELECT count(*), shout('x') FROM search('fox')`))
	}
	requireIntact(t, db)
}

func TestAReadOnlyVolumeAnswersQueriesAndChangesNothing(t *testing.T) {
	opts := inMemory(memFS())
	vol := openVolume(t, opts)
	created := vol.Head()
	db := openDB(t, vol)
	require.Equal(t, "0", ask(t, db, `SELECT count(*) FROM sqlite_schema`))
	require.Equal(t, created, vol.Head(), "opening and reading write nothing")
	run(t, db, createNotes+`; INSERT INTO notes VALUES (1, 'a')`)
	require.NoError(t, vol.Close())

	opts.ReadOnly = true
	db = openDB(t, openVolume(t, opts))
	tx := begin(t, db)
	require.Equal(t, "1|a", ask(t, tx, `SELECT * FROM notes`))
	require.NoError(t, tx.Commit())
	require.Equal(t, "memory", ask(t, db, `PRAGMA journal_mode`))
	for _, write := range []string{`DELETE FROM notes`, `VACUUM`, `INSERT INTO outbox(queue) VALUES ('q')`, `SELECT 1; PRAGMA user_version = 1`} {
		require.ErrorIs(t, try(db, write), volume.ErrReadOnly, write)
	}
}

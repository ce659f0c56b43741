package sqlite_test

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/ncruces/go-sqlite3"
	"github.com/stretchr/testify/require"

	"github.com/graftbox/graftbox/sqlite"
	"github.com/graftbox/graftbox/volume"
)

func TestEveryPageSizeWorksAndVacuumChangesIt(t *testing.T) {
	for size := 512; size <= 65536; size *= 2 {
		db, vol := newDB(t)
		conn := connect(t, db)
		run(t, conn, fmt.Sprintf(`PRAGMA page_size = %d; %s`, size, createNotes))
		run(t, db, fill("notes", 200, 1500))
		run(t, db, `DELETE FROM notes WHERE id % 2`)
		require.Equal(t, fmt.Sprint(size), ask(t, db, `PRAGMA page_size`))
		want := dump(t, db)

		other := 65536 * 512 / size
		run(t, conn, fmt.Sprintf(`PRAGMA page_size = %d; VACUUM`, other))
		require.Equal(t, want, dump(t, db))
		require.Equal(t, fmt.Sprint(other), ask(t, db, `PRAGMA page_size`))
		run(t, db, `INSERT INTO notes(body) VALUES ('after')`)
		requireIntact(t, db)
		require.Equal(t, ask(t, db, `SELECT 1 + (page_count * page_size + 4095) / 4096 FROM pragma_page_count, pragma_page_size`),
			fmt.Sprint(countPages(t, vol)), "a shorter file gives its pages back")
	}
}

func TestASortLargerThanMemorySpills(t *testing.T) {
	skipIfShort(t)
	db := openDB(t, newVolume(t), sqlite.MemoryLimit(12<<20))
	run(t, db, createNotes)
	run(t, db, fill("notes", 16_000, 1000))
	require.Equal(t, "16000", ask(t, db, `SELECT count(*) FROM (SELECT body, row_number() OVER (ORDER BY body DESC) AS n FROM notes) WHERE n > 0`))
	run(t, db, `CREATE INDEX by_body ON notes(substr(body, 200))`)
	requireIntact(t, db)
}

func TestWhatWouldBreakAPromiseIsRefusedBeforeAnyChange(t *testing.T) {
	db, vol := newDB(t, createNotes)
	dir := t.TempDir()
	other := filepath.Join(dir, "other.db")
	head := vol.Head()
	for statement, reason := range map[string]string{
		`PRAGMA journal_mode = WAL`:                      "the volume's log",
		`PRAGMA main.Journal_Mode('off')`:                "the volume's log",
		`SELECT 1; PRAGMA journal_mode = delete`:         "the volume's log",
		`PRAGMA locking_mode = EXCLUSIVE`:                "commits of others",
		`ATTACH '` + other + `' AS other`:                "sqlite.Import",
		`ATTACH 'file:` + other + `' || '?vfs=os' AS os`: "sqlite.Import",
		`VACUUM INTO '` + other + `'`:                    "sqlite.Export",
		`CREATE TABLE IF NOT EXISTS "Outbox"(id)`:        "built-in",
		`CREATE TEMP VIEW outbox AS SELECT 1`:            "built-in",
		`ALTER TABLE notes RENAME TO [outbox]`:           "built-in",
		`SELECT * FROM outbox`:                           "only takes inserts",
		`DELETE FROM outbox`:                             "only takes inserts",
		`UPDATE outbox SET queue = 'q'`:                  "only takes inserts",
	} {
		err := try(db, statement)
		require.ErrorIs(t, err, sqlite.ErrRefused, statement)
		require.ErrorContains(t, err, reason, statement)
	}
	require.Equal(t, head, vol.Head())
	require.NoFileExists(t, other)
	run(t, db, `ALTER TABLE notes RENAME TO outbox_archive; PRAGMA synchronous = normal; PRAGMA busy_timeout = 5000`)
	run(t, db, `PRAGMA optimize = 0x10002`)
}

func TestWorkPastTheCommitLimitFailsWholeAndNamesTheWayOut(t *testing.T) {
	skipIfShort(t)
	db := openDB(t, openVolume(t, volume.Options{Dir: t.TempDir()}))
	run(t, db, `CREATE TABLE blobs(body)`)
	// The statements are endless, so they must fail while they run.
	const endless = `WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i+1 FROM n) `
	for _, statement := range []string{
		endless + `INSERT INTO blobs SELECT zeroblob(100000) FROM n`,
		endless + `INSERT INTO outbox(queue, payload) SELECT 'q', zeroblob(100000) FROM n`,
	} {
		err := try(db, statement)
		require.ErrorIs(t, err, volume.ErrTooLarge)
		require.ErrorContains(t, err, "split it")
	}
	require.Equal(t, "0", ask(t, db, `SELECT count(*) FROM blobs`))

	for range 2 {
		run(t, db, `INSERT INTO blobs VALUES (zeroblob(36 << 20))`)
	}
	err := try(db, `VACUUM`)
	require.ErrorIs(t, err, volume.ErrTooLarge)
	require.ErrorContains(t, err, "export it")
	require.Equal(t, "2", ask(t, db, `SELECT count(*) FROM blobs`))

	run(t, db, `DELETE FROM blobs; VACUUM`) // what counts is the size afterwards
	require.Equal(t, "2", ask(t, db, `PRAGMA page_count`))
	requireIntact(t, db)
}

func TestRunningOutOfMemoryCostsOnlyTheTransaction(t *testing.T) {
	panics := func(conn *sqlite3.Conn) error {
		return conn.CreateFunction("boom", 0, 0, func(sqlite3.Context, ...sqlite3.Value) { panic("boom") })
	}
	vol := newVolume(t)
	db := openDB(t, vol, sqlite.MemoryLimit(8<<20), sqlite.OnConnect(panics))
	run(t, db, createNotes)
	huge := make([]byte, 9<<20)
	for name, fail := range map[string]func(querier) error{
		"a result":    func(q querier) error { _, err := tryAsk(q, `SELECT randomblob(9 << 20)`); return err },
		"an argument": func(q querier) error { return try(q, `INSERT INTO notes(body) VALUES (?)`, huge) },
		"a script": func(q querier) error {
			return try(q, `SELECT 1; INSERT INTO notes(body) VALUES (hex(zeroblob(5 << 20)))`)
		},
		"a function": func(q querier) error {
			_, err := tryAsk(q, `INSERT INTO notes(body) VALUES ('a'), (boom()) RETURNING id`)
			return err
		},
	} {
		err := fail(db)
		if name == "a function" {
			require.ErrorContains(t, err, "panicked")
		} else {
			require.ErrorIs(t, err, volume.ErrTooLarge, name)
			require.ErrorContains(t, err, "MemoryLimit", name)
		}

		tx := begin(t, db)
		run(t, tx, fill("notes", 3000, 1000))
		run(t, tx, insertJob, "lost")
		open, err := tx.Query(`SELECT body FROM notes`)
		require.NoError(t, err)
		require.True(t, open.Next())
		require.Error(t, fail(tx), name)
		require.NoError(t, open.Scan(new(string)), "a row outlasts its broken engine")
		require.False(t, open.Next())
		require.Error(t, open.Err())
		require.Error(t, tx.Commit(), name)
		require.Equal(t, "0", ask(t, db, `SELECT count(*) FROM notes`), name)
	}
	run(t, db, insertJob, "kept")
	require.Equal(t, "kept", payloads(t, vol, "q"))
}

func TestDamagedPagesAreReported(t *testing.T) {
	for name, damage := range map[string]func(*volume.Tx) error{
		"a missing block": func(tx *volume.Tx) error { return tx.Delete(sqlite.FirstPage + 4) },
		"a short block":   func(tx *volume.Tx) error { return tx.Write(sqlite.FirstPage+4, []byte("mine")) },
		"a foreign page":  func(tx *volume.Tx) error { return tx.Write(sqlite.FirstPage, []byte("mine")) },
	} {
		db, vol := newDB(t, createNotes, fill("notes", 20, 1000))
		_, err := vol.Update(background, damage)
		require.NoError(t, err)
		_, err = tryAsk(db, `SELECT * FROM notes`)
		require.ErrorIs(t, err, volume.ErrCorrupt, name)
		require.ErrorIs(t, sqlite.Export(background, vol, filepath.Join(t.TempDir(), "out.db"), nil), volume.ErrCorrupt, name)
	}
}

package sqlite_test

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/graftbox/graftbox/sqlite"
	"github.com/graftbox/graftbox/volume"
)

// sourceFile makes an SQLite file of about the given size, and returns its path and its dump.
func sourceFile(t testing.TB, kiB int) (path, contents string) {
	path = filepath.Join(t.TempDir(), "source.db")
	file := openFile(t, path, "synchronous(off)")
	run(t, file, createNotes)
	run(t, file, fill("notes", kiB, 1000))
	return path, dump(t, file)
}

func TestImportTakesWALFilesOfEveryPageSize(t *testing.T) {
	for size := 512; size <= 65536; size *= 2 {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			dir := t.TempDir()
			path := filepath.Join(dir, "a b?vfs=x#%41.db")
			encoding := map[bool]string{false: "utf8", true: "utf16"}[size == 2048]
			file := openFile(t, path, fmt.Sprintf("page_size(%d)", size), "encoding("+encoding+")", "journal_mode(wal)", "wal_autocheckpoint(0)", "synchronous(off)")
			run(t, file, createNotes+`; CREATE INDEX by_body ON notes(body); PRAGMA user_version = 12`)
			run(t, file, fill("notes", 300, 700)) // these are only in the WAL

			db, vol := newDB(t, `BEGIN IMMEDIATE; COMMIT`) // its connections have seen an empty database
			require.Equal(t, "0", ask(t, db, `SELECT count(*) FROM sqlite_schema`))
			var done, total int64
			require.NoError(t, sqlite.Import(background, vol, path, func(d, of int64) { done, total = d, of }))
			require.Positive(t, total)
			require.Equal(t, total, done)
			require.Equal(t, dump(t, file), dump(t, db))
			require.Equal(t, fmt.Sprint(size, "|12"), ask(t, db, `SELECT * FROM pragma_page_size, pragma_user_version`))

			for _, q := range []querier{db, file} {
				run(t, q, `DELETE FROM notes WHERE id % 3 = 0;`+fill("notes", 200, 900))
			}
			requireIntact(t, db)
			require.NoError(t, sqlite.Export(background, vol, filepath.Join(dir, "out.db"), nil))
			exported := openFile(t, filepath.Join(dir, "out.db"))
			require.Equal(t, dump(t, file), dump(t, exported))
			requireIntact(t, exported)
		})
	}
}

func TestAnExportOpensInTheShell(t *testing.T) {
	shell, err := exec.LookPath("sqlite3")
	if err != nil {
		t.Skip("the sqlite3 shell is not installed")
	}
	db, vol := newDB(t, createNotes, fill("notes", 500, 3000), `DELETE FROM notes WHERE id % 5 = 0`,
		`CREATE TRIGGER announce AFTER INSERT ON notes BEGIN INSERT INTO outbox(queue) VALUES ('q'); END`)
	path := filepath.Join(t.TempDir(), "out.db")
	require.NoError(t, sqlite.Export(background, vol, path, nil))
	out, err := exec.Command(shell, "-init", os.DevNull, "-batch", path, `PRAGMA integrity_check; SELECT * FROM notes`).Output()
	require.NoError(t, err)
	require.Equal(t, "ok\n"+ask(t, db, `SELECT * FROM notes`), strings.TrimSpace(string(out)))
}

func TestAnInterruptedImportIsNoDatabaseAndRunsAgain(t *testing.T) {
	large, _ := sourceFile(t, 14<<10)
	small, want := sourceFile(t, 100)
	opts := inMemory(memFS())
	vol := openVolume(t, opts)
	db := openDB(t, vol)
	ctx, cancel := context.WithCancel(background)
	defer cancel()
	err := sqlite.Import(ctx, vol, large, func(done, total int64) {
		_, err := tryAsk(db, `SELECT * FROM notes`)
		require.ErrorIs(t, err, sqlite.ErrImportUnfinished)
		if done > total/2 {
			cancel()
		}
	})
	require.ErrorIs(t, err, context.Canceled)
	require.ErrorIs(t, try(db, createNotes), sqlite.ErrImportUnfinished)

	require.NoError(t, vol.Close())
	vol = openVolume(t, opts)
	_, err = sqlite.Open(vol)
	require.ErrorIs(t, err, sqlite.ErrImportUnfinished)
	require.ErrorIs(t, sqlite.Export(background, vol, filepath.Join(t.TempDir(), "out.db"), nil), sqlite.ErrImportUnfinished)

	require.NoError(t, sqlite.Import(background, vol, small, nil))
	db = openDB(t, vol)
	require.Equal(t, want, dump(t, db))
	requireIntact(t, db)
	require.Equal(t, ask(t, db, `SELECT page_count + 1 FROM pragma_page_count`), fmt.Sprint(countPages(t, vol)), "nothing of the first try is left")
}

func countPages(t testing.TB, vol *volume.Volume) (pages int) {
	require.NoError(t, vol.View(background, func(s *volume.Snapshot) error {
		for page, err := range s.Scan(0, volume.MaxPageIdx) {
			require.NoError(t, err)
			require.True(t, sqlite.FirstPage <= page.Idx && page.Idx <= sqlite.LastPage)
			pages++
		}
		return nil
	}))
	return pages
}

func TestImportRefusesBeforeItChangesAnything(t *testing.T) {
	dir := t.TempDir()
	good, _ := sourceFile(t, 100)
	bytes, err := os.ReadFile(good)
	require.NoError(t, err)
	write := func(name string, data []byte) string {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), data, 0o600))
		return filepath.Join(dir, name)
	}
	truncated := write("truncated.db", bytes[:len(bytes)/2])
	clear(bytes[5*4096 : 6*4096])
	run(t, openFile(t, filepath.Join(dir, "outbox.db")), `CREATE TABLE Outbox(id)`)

	vol := newVolume(t)
	head := vol.Head()
	for path, want := range map[string]error{
		filepath.Join(dir, "missing.db"):                       fs.ErrNotExist,
		filepath.Join(dir, "outbox.db"):                        sqlite.ErrRefused,
		write("text.db", []byte(strings.Repeat("hello", 999))): volume.ErrCorrupt,
		write("damaged.db", bytes):                             volume.ErrCorrupt,
		truncated:                                              volume.ErrCorrupt,
	} {
		err := sqlite.Import(background, vol, path, nil)
		require.ErrorIs(t, err, want, path)
		require.ErrorContains(t, err, path)
	}
	require.ErrorContains(t, sqlite.Import(background, vol, dir, nil), "regular file")
	require.Equal(t, head, vol.Head())

	run(t, openDB(t, vol), `CREATE TABLE mine(x)`)
	require.ErrorIs(t, sqlite.Import(background, vol, good, nil), sqlite.ErrDatabaseExists)
}

func TestExportIsWholeOrAbsentAndReplacesNothing(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "out.db")
	db, vol := newDB(t)
	require.ErrorIs(t, sqlite.Export(background, vol, path, nil), sqlite.ErrNoDatabase)

	run(t, db, createNotes+";"+fill("notes", 100, 1000))
	ctx, cancel := context.WithCancel(background)
	require.ErrorIs(t, sqlite.Export(ctx, vol, path, func(_, _ int64) { cancel() }), context.Canceled)
	left, err := os.ReadDir(dir)
	require.NoError(t, err)
	require.Empty(t, left)

	want := dump(t, db)
	require.NoError(t, sqlite.Export(background, vol, path, func(_, _ int64) { run(t, db, `DELETE FROM notes`) }))
	require.ErrorIs(t, sqlite.Export(background, vol, path, nil), fs.ErrExist)
	require.Equal(t, want, dump(t, openFile(t, path)), "it is one snapshot")
}

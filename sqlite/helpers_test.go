package sqlite_test

import (
	"context"
	"database/sql"
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	sqlitedriver "github.com/ncruces/go-sqlite3/driver"
	"github.com/stretchr/testify/require"

	"github.com/graftbox/graftbox/internal/knobs"
	"github.com/graftbox/graftbox/sqlite"
	"github.com/graftbox/graftbox/volume"
)

var background = context.Background()

func skipIfShort(t *testing.T) {
	if testing.Short() {
		t.Skip("it moves many megabytes through SQLite")
	}
}

// inMemory returns options for a volume on fs that checkpoints often.
func inMemory(fs vfs.FS) volume.Options {
	return volume.Options{Dir: "/volume", Knobs: &knobs.Knobs{FS: fs, CheckpointBytes: 1 << 20}}
}

func openVolume(t testing.TB, opts volume.Options) *volume.Volume {
	t.Helper()
	vol, err := volume.Open(background, opts)
	require.NoError(t, err)
	t.Cleanup(func() { vol.Close() })
	return vol
}

func memFS() vfs.FS { return vfs.NewMem() }

func newVolume(t testing.TB) *volume.Volume { return openVolume(t, inMemory(memFS())) }

func openDB(t testing.TB, vol *volume.Volume, opts ...sqlite.Option) *sql.DB {
	t.Helper()
	db, err := sqlite.Open(vol, opts...)
	require.NoError(t, err)
	t.Cleanup(func() { db.Close() })
	return db
}

// newDB returns a database on a new volume, after running the given statements.
func newDB(t testing.TB, statements ...string) (*sql.DB, *volume.Volume) {
	t.Helper()
	vol := newVolume(t)
	db := openDB(t, vol)
	for _, statement := range statements {
		run(t, db, statement)
	}
	return db, vol
}

// openFile opens an ordinary SQLite file with the same driver.
func openFile(t testing.TB, path string, pragmas ...string) *sql.DB {
	t.Helper()
	uri := url.URL{Scheme: "file", Path: path, RawQuery: url.Values{"_pragma": pragmas}.Encode()}
	db, err := sqlitedriver.Open(uri.String())
	require.NoError(t, err)
	t.Cleanup(func() { db.Close() })
	return db
}

func connect(t testing.TB, db *sql.DB) *sql.Conn {
	t.Helper()
	conn, err := db.Conn(background)
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	return conn
}

func begin(t testing.TB, db *sql.DB) *sql.Tx {
	t.Helper()
	tx, err := db.Begin()
	require.NoError(t, err)
	t.Cleanup(func() { _ = tx.Rollback() })
	return tx
}

// querier is a DB, a Conn or a Tx.
type querier interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

func try(q querier, query string, args ...any) error {
	_, err := q.ExecContext(background, query, args...)
	return err
}

func run(t testing.TB, q querier, query string, args ...any) {
	t.Helper()
	require.NoError(t, try(q, query, args...), query)
}

// tryAsk returns a query's rows as lines of values between bars.
func tryAsk(q querier, query string, args ...any) (string, error) {
	rows, err := q.QueryContext(background, query, args...)
	if err != nil {
		return "", err
	}
	defer rows.Close()
	columns, err := rows.Columns()
	if err != nil {
		return "", err
	}
	var lines []string
	for rows.Next() {
		values, into := make([]string, len(columns)), make([]any, len(columns))
		for i := range into {
			into[i] = new(sql.NullString)
		}
		if err := rows.Scan(into...); err != nil {
			return "", err
		}
		for i := range into {
			values[i] = into[i].(*sql.NullString).String
		}
		lines = append(lines, strings.Join(values, "|"))
	}
	return strings.Join(lines, "\n"), rows.Err()
}

func ask(t testing.TB, q querier, query string, args ...any) string {
	t.Helper()
	answer, err := tryAsk(q, query, args...)
	require.NoError(t, err, query)
	return answer
}

func requireIntact(t testing.TB, q querier) {
	t.Helper()
	require.Equal(t, "ok", ask(t, q, `PRAGMA integrity_check`))
}

// dump returns the schema and every row of a database.
func dump(t testing.TB, q querier) string {
	t.Helper()
	all := ask(t, q, `SELECT sql FROM sqlite_schema ORDER BY name`)
	for table := range strings.FieldsSeq(ask(t, q, `SELECT name FROM sqlite_schema WHERE type = 'table' ORDER BY name`)) {
		all += fmt.Sprintf("\n%s:\n%s", table, ask(t, q, `SELECT * FROM `+table+` ORDER BY 1`))
	}
	return all
}

func jobs(t testing.TB, vol *volume.Volume, queue string, state volume.State) (all []volume.Entry) {
	t.Helper()
	for entry, err := range vol.Intents(background, queue, state) {
		require.NoError(t, err)
		all = append(all, entry)
	}
	return all
}

// payloads returns those of a queue's ready jobs, between spaces.
func payloads(t testing.TB, vol *volume.Volume, queue string) string {
	t.Helper()
	var all []string
	for _, entry := range jobs(t, vol, queue, volume.Ready) {
		all = append(all, string(entry.Payload))
	}
	return strings.Join(all, " ")
}

// fill is a statement that adds rows with the given number of bytes in the column body.
func fill(table string, rows, bytes int) string {
	return fmt.Sprintf(`WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i+1 FROM n WHERE i < %d)
		INSERT INTO %s(body) SELECT printf('%%.*c', %d, char(97 + i %% 26)) || i FROM n`, rows, table, bytes)
}

const createNotes = `CREATE TABLE notes(id INTEGER PRIMARY KEY, body TEXT)`

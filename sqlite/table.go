package sqlite

import (
	"bytes"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"maps"

	"github.com/ncruces/go-sqlite3"

	"github.com/graftbox/graftbox/branded"
	"github.com/graftbox/graftbox/internal/record"
	"github.com/graftbox/graftbox/volume"
)

const (
	outboxTable  = "outbox"
	outboxSchema = `CREATE TABLE x(queue TEXT, payload BLOB, name TEXT, version TEXT, key TEXT, job_id TEXT, headers TEXT, not_before)`
)

// The columns of outboxSchema.
const (
	queueColumn = iota
	payloadColumn
	nameColumn
	versionColumn
	keyColumn
	jobIDColumn
	headersColumn
	notBeforeColumn
)

var (
	errInsertOnly = refused("reading, updating or deleting from "+outboxTable,
		"it only takes inserts; list and discard jobs with the outbox's Pending and Discard, or the command line")
	errForeignDatabase = errors.New("the database is not on a volume: use one from sqlite.Open")
)

// Enqueue adds a job to a transaction, like an insert into the table outbox, and
// returns its job id. A Key that was used before fails the commit, not this call.
func Enqueue(ctx context.Context, tx *sql.Tx, in volume.Intent) (branded.ID, error) {
	in.Payload, in.Headers = bytes.Clone(in.Payload), maps.Clone(in.Headers)
	call := &enqueueCall{intent: in}
	// It goes through the table so that savepoints apply to it.
	if _, err := tx.ExecContext(ctx, `INSERT INTO `+outboxTable+`(queue) VALUES (?)`, sqlite3.Pointer(call)); err != nil {
		return branded.ID{}, err
	}
	if call.jobID.IsZero() {
		return branded.ID{}, errForeignDatabase
	}
	return call.jobID, nil
}

type enqueueCall struct {
	intent volume.Intent
	jobID  branded.ID
}

// table is the virtual table outbox. Its rows wait in the file's job buffer,
// which the file commits or drops with the pages.
type table struct {
	conn *sqlite3.Conn
	file *file
}

func registerOutbox(conn *sqlite3.Conn, f *file) error {
	connect := func(conn *sqlite3.Conn, _, _, _ string, _ ...string) (*table, error) {
		if err := conn.DeclareVTab(outboxSchema); err != nil {
			return nil, err
		}
		return &table{conn, f}, conn.VTabConfig(sqlite3.VTAB_INNOCUOUS) // for triggers
	}
	return sqlite3.CreateModule(conn, outboxTable, nil, connect) //nolint:staticcheck // its successor needs Go 1.27
}

func (t *table) Update(args ...sqlite3.Value) (rowID int64, err error) {
	const firstColumn = 2 // after the old and the new rowid
	if err = t.insert(args[firstColumn:]); err != nil {
		t.file.cause = fmt.Errorf("%s: %w", outboxTable, err)
	}
	return t.conn.LastInsertRowID(), err
}

func (t *table) insert(row []sqlite3.Value) (err error) {
	call, ok := row[queueColumn].Pointer().(*enqueueCall)
	if !ok {
		in, err := intentOf(row)
		if err != nil {
			return err
		}
		return t.file.jobs.add(&in, branded.ID{})
	}
	if call.jobID = call.intent.JobID; call.jobID.IsZero() {
		if call.jobID, err = t.file.vol.Mint(record.JobBrand); err != nil {
			return err
		}
	}
	return t.file.jobs.add(&call.intent, call.jobID)
}

func intentOf(row []sqlite3.Value) (in volume.Intent, err error) {
	in.Queue, in.Name, in.Key = row[queueColumn].Text(), row[nameColumn].Text(), row[keyColumn].Text()
	in.Payload = row[payloadColumn].Blob(nil)
	if in.Version, err = idOf(row[versionColumn]); err != nil {
		return in, fmt.Errorf("version: %w", err)
	}
	if in.JobID, err = idOf(row[jobIDColumn]); err != nil {
		return in, fmt.Errorf("job_id: %w", err)
	}
	if headers := row[headersColumn]; headers.Type() != sqlite3.NULL {
		if err := json.Unmarshal(headers.RawText(), &in.Headers); err != nil {
			return in, fmt.Errorf("headers must be a JSON object of strings, such as json_object('tenant', 'acme'): %w", err)
		}
	}
	if due := row[notBeforeColumn]; due.Type() != sqlite3.NULL {
		if in.NotBefore, err = sqlite3.TimeFormatAuto.Decode(due.Text()); err != nil {
			return in, fmt.Errorf("not_before is %.40q: use a time.Time, or a time such as datetime('now', '+1 hour')", due.Text())
		}
	}
	return in, nil
}

func idOf(value sqlite3.Value) (branded.ID, error) {
	if text := value.Text(); text != "" {
		return branded.Parse(text)
	}
	return branded.ID{}, nil
}

func (t *table) BestIndex(*sqlite3.IndexInfo) error {
	t.file.cause = errInsertOnly
	return errInsertOnly
}

func (*table) Open() (sqlite3.VTabCursor, error) { return nil, errInsertOnly }

func (t *table) Savepoint(depth int) error  { t.file.jobs.savepoint(depth); return nil }
func (t *table) Release(depth int) error    { t.file.jobs.release(depth); return nil }
func (t *table) RollbackTo(depth int) error { t.file.jobs.rollBackTo(depth); return nil }
func (t *table) Rollback() error            { t.file.jobs.reset(); return nil }

// The file commits the jobs: SQLite calls these too early or too late, and ignores Commit's error.
func (*table) Begin() error  { return nil }
func (*table) Sync() error   { return nil }
func (*table) Commit() error { return nil }

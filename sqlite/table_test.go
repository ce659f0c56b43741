package sqlite_test

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/graftbox/graftbox/branded"
	"github.com/graftbox/graftbox/sqlite"
	"github.com/graftbox/graftbox/volume"
)

const insertJob = `INSERT INTO outbox(queue, payload) VALUES ('q', ?)`

func TestRowsAndJobsAreOneCommit(t *testing.T) {
	db, vol := newDB(t, createNotes)
	before := vol.Head()
	tx := begin(t, db)
	run(t, tx, `INSERT INTO notes(id, body) VALUES (7, 'a')`)
	run(t, tx, insertJob, "by-sql")
	payload := []byte("by-go")
	id, err := sqlite.Enqueue(background, tx, volume.Intent{Queue: "q", Payload: payload})
	require.NoError(t, err)
	clear(payload)
	require.Empty(t, payloads(t, vol, "q"))
	require.NoError(t, tx.Commit())

	require.Equal(t, before+1, vol.Head())
	require.Equal(t, "by-sql by-go", payloads(t, vol, "q"))
	require.Equal(t, id, jobs(t, vol, "q", volume.Ready)[1].JobID)
	require.Equal(t, "7|a", ask(t, db, `SELECT * FROM notes`))
}

func TestOutboxTakesEveryFieldOfAnIntent(t *testing.T) {
	db, vol := newDB(t)
	due := time.Now().Add(time.Hour).Truncate(time.Second)
	want := volume.Intent{
		Queue: "q", Payload: []byte{0, 1, 255}, Name: "account 7", Version: branded.MustParse("USR0KHTOWnGLuC"), Key: "once",
		JobID: branded.MustParse("JOB0NgWEfAEJfs"), Headers: map[string]string{"tenant": "acme"},
	}
	run(t, db, `INSERT INTO outbox(queue, payload, name, version, key, job_id, headers, not_before)
		VALUES (?, ?, ?, ?, ?, ?, json_object('tenant', 'acme'), ?)`,
		want.Queue, want.Payload, want.Name, want.Version.String(), want.Key, want.JobID.String(), due)
	run(t, db, `INSERT INTO outbox(queue, not_before) VALUES ('q', ?1), ('q', datetime(?1, 'unixepoch')), ('q', julianday(?1, 'unixepoch'))`, due.Unix())

	scheduled := jobs(t, vol, "q", volume.Scheduled)
	require.Len(t, scheduled, 4)
	var got volume.Intent
	for _, entry := range scheduled {
		require.WithinDuration(t, due, entry.NotBefore, time.Millisecond)
		if entry.JobID == want.JobID {
			got = entry.Intent
		}
	}
	got.NotBefore = time.Time{}
	require.Equal(t, want, got)
}

func TestJobsFollowEveryKindOfRollback(t *testing.T) {
	job := func(payload string) string {
		return `INSERT INTO outbox(queue, payload) VALUES ('q', '` + payload + `')`
	}
	// A statement that starts with ! must fail.
	for name, c := range map[string]struct {
		statements []string
		want       string
	}{
		"transaction":        {[]string{"BEGIN", job("a"), "ROLLBACK", job("b")}, "b"},
		"savepoint":          {[]string{"BEGIN", job("a"), "SAVEPOINT s", job("b"), "ROLLBACK TO s", job("c"), "ROLLBACK TO s", job("d"), "COMMIT"}, "a d"},
		"earlier savepoints": {[]string{"BEGIN", "SAVEPOINT s", "SAVEPOINT u", "SAVEPOINT v", job("a"), "ROLLBACK TO u", job("b"), "COMMIT"}, "b"},
		"outermost":          {[]string{"SAVEPOINT s", job("a"), "ROLLBACK TO s", job("b"), "RELEASE s"}, "b"},
		"released":           {[]string{"BEGIN", job("a"), "SAVEPOINT s", "SAVEPOINT u", job("b"), "RELEASE u", "ROLLBACK TO s", "COMMIT"}, "a"},
		"several rows":       {[]string{"BEGIN", job("a"), `!INSERT INTO outbox(queue, payload) VALUES ('q', 'b'), ('no good', 'c')`, "COMMIT"}, "a"},
		"trigger":            {[]string{"BEGIN", "INSERT INTO parent VALUES (1)", "!INSERT INTO parent VALUES (2), (1)", "COMMIT"}, "1"},
		"lone statement":     {[]string{"!INSERT INTO parent VALUES (2), (2)", job("a")}, "a"},
		"or rollback":        {[]string{"BEGIN", job("a"), "!INSERT OR ROLLBACK INTO parent VALUES (2), (2)", job("b")}, "b"},
		"deferred key":       {[]string{"BEGIN", job("a"), "INSERT INTO child VALUES (9)", "!COMMIT", "ROLLBACK"}, ""},
		"deferred key, met":  {[]string{"BEGIN", job("a"), "INSERT INTO child VALUES (9)", "!COMMIT", "INSERT INTO parent VALUES (9)", "COMMIT"}, "a 9"},
		"after DDL":          {[]string{"BEGIN", job("a"), "SAVEPOINT s", "CREATE TABLE x(y)", job("b"), "ROLLBACK TO s", job("c"), "COMMIT"}, "a c"},
	} {
		t.Run(name, func(t *testing.T) {
			db, vol := newDB(t, `CREATE TABLE parent(id INTEGER PRIMARY KEY);
				CREATE TABLE child(id REFERENCES parent DEFERRABLE INITIALLY DEFERRED);
				CREATE TRIGGER announce AFTER INSERT ON parent BEGIN INSERT INTO outbox(queue, payload) VALUES ('q', new.id); END`)
			conn := connect(t, db)
			for _, statement := range c.statements {
				if statement[0] == '!' {
					require.Error(t, try(conn, statement[1:]), statement)
				} else {
					run(t, conn, statement)
				}
			}
			require.Equal(t, c.want, payloads(t, vol, "q"))
		})
	}
}

func TestEnqueueFollowsSavepoints(t *testing.T) {
	db, vol := newDB(t)
	tx := begin(t, db)
	run(t, tx, `SAVEPOINT s`)
	_, err := sqlite.Enqueue(background, tx, volume.Intent{Queue: "q", Payload: []byte("gone")})
	require.NoError(t, err)
	run(t, tx, `ROLLBACK TO s`)
	require.NoError(t, tx.Commit())
	require.Empty(t, payloads(t, vol, "q"))
}

func TestEnqueueRefusesAnotherDatabasesTransaction(t *testing.T) {
	file := openFile(t, filepath.Join(t.TempDir(), "plain.db"))
	run(t, file, `CREATE TABLE outbox(queue)`)
	_, err := sqlite.Enqueue(background, begin(t, file), volume.Intent{Queue: "q"})
	require.ErrorContains(t, err, "sqlite.Open")
}

func TestARepeatedKeyFailsTheWholeCommit(t *testing.T) {
	db, vol := newDB(t, createNotes)
	order := func() error {
		tx := begin(t, db)
		run(t, tx, `INSERT INTO notes(body) VALUES ('order')`)
		run(t, tx, `INSERT INTO outbox(queue, key) VALUES ('q', 'request-1')`)
		return tx.Commit()
	}
	require.NoError(t, order())
	var duplicate *volume.DuplicateJobError
	require.ErrorAs(t, order(), &duplicate)
	require.Equal(t, jobs(t, vol, "q", volume.Ready)[0].JobID, duplicate.JobID)

	// The engine whose commit failed must not remember the row.
	run(t, db, `INSERT INTO notes(body) VALUES ('next')`)
	require.Equal(t, "1|order\n2|next", ask(t, db, `SELECT * FROM notes`))
	requireIntact(t, db)
}

func TestBadJobsAreRefusedWithTheReason(t *testing.T) {
	db, vol := newDB(t)
	for statement, reason := range map[string]string{
		`INSERT INTO outbox(payload) VALUES ('x')`:                           "queue",
		`INSERT OR IGNORE INTO outbox(queue) VALUES ('a b')`:                 "queue",
		`INSERT INTO outbox(queue, job_id) VALUES ('q', 'seven')`:            "job_id",
		`INSERT INTO outbox(queue, name, version) VALUES ('q', 'n', 7)`:      "version",
		`INSERT INTO outbox(queue, headers) VALUES ('q', '{"a": 1}')`:        "JSON object of strings",
		`INSERT INTO outbox(queue, not_before) VALUES ('q', 'soon')`:         "not_before",
		`INSERT INTO outbox(queue, payload) VALUES ('q', zeroblob(1048577))`: "too large",
	} {
		require.ErrorContains(t, try(db, statement), reason, statement)
	}
	require.Empty(t, vol.Queues())
}

func TestAFullBacklogReachesTheCaller(t *testing.T) {
	opts := inMemory(memFS())
	opts.BacklogLimit = 1000
	db := openDB(t, openVolume(t, opts))
	var err error
	for i := 0; i < 10 && err == nil; i++ {
		err = try(db, insertJob, make([]byte, 400))
	}
	require.ErrorIs(t, err, volume.ErrBacklogFull)
}

package main

import (
	"context"
	"errors"
	"path/filepath"
	"sync"
	"time"

	"github.com/ncruces/go-sqlite3"

	"github.com/graftbox/graftbox/branded"
)

// durablePragmas make a commit survive power loss, which synchronous=NORMAL does not.
const durablePragmas = "PRAGMA busy_timeout=5000; PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA cache_size=-49152;"

// growWAL brings the WAL file to its full size, after which a commit only overwrites, as it would in service.
const growWAL = "CREATE TABLE ballast AS SELECT zeroblob(5 << 20); DROP TABLE ballast; PRAGMA wal_checkpoint(RESTART);"

// The classic transactional outbox. It has no index but its key, to keep inserts cheap.
const outboxSchema = `
CREATE TABLE intents(seq INTEGER PRIMARY KEY, job_id TEXT NOT NULL, name_id TEXT, version TEXT, payload BLOB,
	enqueued INTEGER NOT NULL DEFAULT 0, recorded_at INTEGER NOT NULL);
CREATE TABLE pages(idx INTEGER PRIMARY KEY, body BLOB NOT NULL);`

// sqliteStore is an outbox in a SQLite file. One connection, without database/sql,
// serves all writers in turn, so none of them meets a busy lock.
type sqliteStore struct {
	t    *trial
	path string

	mu                                       sync.Mutex
	conn                                     *sqlite3.Conn
	begin, commit, record, putPage, readPage *sqlite3.Stmt
	recorded                                 uint64
}

func openSQLite(t *trial, _ int) *sqliteStore {
	s := &sqliteStore{t: t, path: filepath.Join(t.TempDir(), "outbox.db")}
	s.conn = connectSQLite(t, s.path)
	t.must(s.conn.Exec(growWAL + outboxSchema))
	s.begin, s.commit = prepare(t, s.conn, "BEGIN IMMEDIATE"), prepare(t, s.conn, "COMMIT")
	s.record = prepare(t, s.conn, "INSERT INTO intents(job_id, payload, recorded_at, seq) VALUES (?, ?, ?, ?)")
	s.putPage = prepare(t, s.conn, "INSERT INTO pages VALUES (?1, ?2) ON CONFLICT DO UPDATE SET body = ?2")
	s.readPage = prepare(t, s.conn, "SELECT body FROM pages WHERE idx = ?")
	t.Version = sqliteVersion()
	return s
}

func sqliteVersion() string {
	return "SQLite through ncruces/go-sqlite3 " + moduleVersion("github.com/ncruces/go-sqlite3")
}

func connectSQLite(t *trial, path string) *sqlite3.Conn {
	conn, err := sqlite3.Open(path)
	t.must(err)
	t.Cleanup(func() { t.must(conn.Close()) })
	t.must(conn.Exec(durablePragmas))
	return conn
}

func prepare(t *trial, conn *sqlite3.Conn, query string) *sqlite3.Stmt {
	stmt, _, err := conn.Prepare(query)
	t.must(err)
	t.Cleanup(func() { _ = stmt.Close() }) // it repeats the error of the last step
	return stmt
}

// transact leaves a failed transaction open, since the trial ends with it.
func (s *sqliteStore) transact(body func() error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.begin.Exec(); err != nil {
		return err
	}
	if err := body(); err != nil {
		return err
	}
	return s.commit.Exec()
}

func (s *sqliteStore) apply(w *write) error {
	now := time.Now().UnixMilli()
	for _, payload := range w.payloads {
		s.recorded++
		id, err := branded.New("JOB", s.recorded)
		err = errors.Join(err, s.record.BindText(1, id.String()), s.record.BindBlob(2, payload),
			s.record.BindInt64(3, now), s.record.BindInt64(4, int64(s.recorded)), s.record.Exec())
		if err != nil {
			return err
		}
	}
	if w.body == nil {
		return nil
	}
	return errors.Join(s.putPage.BindInt(1, w.page), s.putPage.BindBlob(2, w.body), s.putPage.Exec())
}

func (s *sqliteStore) writer() func(*write) error {
	return func(w *write) error { return s.transact(func() error { return s.apply(w) }) }
}

func (s *sqliteStore) jobs() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	count, _, err := s.conn.Prepare("SELECT count(*) FROM intents")
	s.t.must(err)
	defer count.Close()
	count.Step()
	s.t.must(count.Err())
	return count.ColumnInt(0)
}

// reader's result needs the connection to itself.
func (s *sqliteStore) reader() func([]byte, int) ([]byte, error) {
	return func(dst []byte, page int) ([]byte, error) {
		err := s.readPage.BindInt(1, page)
		if s.readPage.Step() {
			dst = s.readPage.ColumnBlob(0, dst)
		}
		return dst, errors.Join(err, s.readPage.Reset())
	}
}

func (s *sqliteStore) updater(change func([]byte)) func() error {
	w, read := new(write), s.reader()
	return func() error {
		return s.transact(func() (err error) {
			if w.body, err = read(w.body[:0], 0); err != nil {
				return err
			}
			change(w.body)
			return s.apply(w)
		})
	}
}

// groupedSQLite is the outbox behind a group commit: one goroutine puts all the
// changes that are waiting into one transaction.
type groupedSQLite struct {
	*sqliteStore
	waiting chan groupedChange
	// committed has a value when there has been a commit since it was last read.
	committed chan struct{}
}

type groupedChange struct {
	apply func() error
	done  chan error
}

func openGroupedSQLite(t *trial, writers int) *groupedSQLite {
	s := &groupedSQLite{openSQLite(t, writers), make(chan groupedChange, writers+2), make(chan struct{}, 1)}
	t.background(s.commitGroups)
	return s
}

func (s *groupedSQLite) commitGroups(ctx context.Context) error {
	var group []groupedChange
	for {
		select {
		case first := <-s.waiting:
			group = append(group[:0], first)
		case <-ctx.Done():
			return nil
		}
		err := s.transact(func() (err error) {
			for i := 0; i < len(group) && err == nil; i++ {
				err = group[i].apply()
				for len(s.waiting) > 0 {
					group = append(group, <-s.waiting)
				}
			}
			return err
		})
		for _, change := range group {
			change.done <- err
		}
		select {
		case s.committed <- struct{}{}:
		default:
		}
	}
}

// joiner returns one caller's way to have a change committed with the next group.
func (s *groupedSQLite) joiner() func(apply func() error) error {
	done := make(chan error, 1)
	return func(apply func() error) error {
		s.waiting <- groupedChange{apply, done}
		return <-done
	}
}

func (s *groupedSQLite) writer() func(*write) error {
	join := s.joiner()
	return func(w *write) error { return join(func() error { return s.apply(w) }) }
}

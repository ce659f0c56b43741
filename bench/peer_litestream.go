package main

import (
	"database/sql"
	"errors"
	"log/slog"
	"path/filepath"

	"github.com/benbjohnson/litestream"
	lss3 "github.com/benbjohnson/litestream/s3"

	"github.com/graftbox/graftbox/branded"
	"github.com/graftbox/graftbox/internal/testserver"
)

// litestreamStore is a SQLite outbox that Litestream replicates from within this
// process. The writes go through the SQLite that Litestream itself links: two
// copies of SQLite in one process would not see each other's locks.
type litestreamStore struct {
	t      *trial
	bucket *bucket
	app    *sql.DB
	db     *litestream.DB
	store  *litestream.Store
}

func openLitestream(t *trial, b *bucket) *litestreamStore {
	t.Version = "Litestream " + moduleVersion("github.com/benbjohnson/litestream")
	slog.SetDefault(slog.New(slog.DiscardHandler))
	path := filepath.Join(t.TempDir(), "outbox.db")
	s := &litestreamStore{t: t, bucket: b, db: litestream.NewDB(path)}
	s.app = s.connect(path)
	_, err := s.app.Exec(outboxSchema)
	t.must(err)
	s.db.Replica = litestream.NewReplicaWithClient(s.db, s.client())
	s.store = litestream.NewStore([]*litestream.DB{s.db}, litestream.DefaultCompactionLevels)
	return s
}

// connect does not sync each commit, since it is the bucket that makes one durable. Litestream takes the checkpoints.
func (s *litestreamStore) connect(path string) *sql.DB {
	db, err := sql.Open("sqlite", path+"?_pragma=busy_timeout(60000)&_pragma=journal_mode(wal)&_pragma=synchronous(normal)&_pragma=wal_autocheckpoint(0)")
	s.t.must(err)
	s.t.Cleanup(func() { s.t.must(db.Close()) })
	db.SetMaxOpenConns(1)
	return db
}

func (s *litestreamStore) client() *lss3.ReplicaClient {
	client := lss3.NewReplicaClient()
	client.Endpoint, client.ForcePathStyle, client.Region = s.bucket.Endpoint, true, testserver.Region
	client.Bucket, client.Path = testserver.Bucket, "litestream"
	client.AccessKeyID, client.SecretAccessKey = testserver.AccessKey, testserver.SecretKey
	return client
}

func (s *litestreamStore) start() *litestreamStore {
	s.t.must(s.store.Open(s.t.ctx))
	s.t.must(s.db.SyncAndWait(s.t.ctx))
	return s
}

func (s *litestreamStore) stop() { s.t.must(s.store.Close(s.t.ctx)) }

// restore returns the path of a new copy from the bucket.
func (s *litestreamStore) restore() string {
	options := litestream.NewRestoreOptions()
	options.OutputPath = filepath.Join(s.t.TempDir(), "restored.db")
	s.t.must(litestream.NewReplicaWithClient(nil, s.client()).Restore(s.t.ctx, options))
	return options.OutputPath
}

func (s *litestreamStore) writer() func(*write) error {
	record, err := s.app.Prepare("INSERT INTO intents(job_id, payload, recorded_at) VALUES (?, ?, unixepoch())")
	s.t.must(err)
	return func(w *write) error {
		id, err := branded.Mint("JOB")
		_, recorded := record.Exec(id.String(), w.payloads[0])
		return errors.Join(err, recorded, s.db.SyncAndWait(s.t.ctx))
	}
}

func (s *litestreamStore) jobs() int {
	s.stop()
	return queryInt(s.t, s.connect(s.restore()), "SELECT count(*) FROM intents")
}

// fill stores the pages a MiB to a row, which wastes none of the file, and replicates them as one snapshot.
func (s *litestreamStore) fill(pages int, contents filler) {
	const perRow = 1 << 20 / pageBytes
	body := make([]byte, perRow*pageBytes)
	for first := 0; first < pages; first += perRow {
		count := min(perRow, pages-first)
		for i := range count {
			contents(body[i*pageBytes:][:pageBytes], first+i)
		}
		_, err := s.app.Exec("INSERT INTO pages VALUES (?, ?)", first, body[:count*pageBytes])
		s.t.must(err)
	}
	_, err := s.app.Exec("PRAGMA wal_checkpoint(TRUNCATE)")
	s.t.must(err)
	s.start().stop()
}

func queryInt(t *trial, db *sql.DB, query string) (n int) {
	t.must(db.QueryRowContext(t.ctx, query).Scan(&n))
	return n
}

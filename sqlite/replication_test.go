package sqlite_test

import (
	"database/sql"
	"path/filepath"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ncruces/go-sqlite3"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/graftbox/graftbox/internal/faultstore"
	"github.com/graftbox/graftbox/internal/knobs"
	"github.com/graftbox/graftbox/internal/testserver"
	"github.com/graftbox/graftbox/remote"
	"github.com/graftbox/graftbox/rollup"
	"github.com/graftbox/graftbox/sqlite"
	"github.com/graftbox/graftbox/volume"
)

// node is a machine with an empty disk and a volume on a bucket.
type node struct {
	*sql.DB
	vol    *volume.Volume
	net    *faultstore.Store
	shadow *rollup.Shadow
}

func newNode(t testing.TB, bucket remote.Store, opts volume.Options, shadow rollup.Options) *node {
	t.Helper()
	n := &node{net: faultstore.Wrap(bucket)}
	n.shadow = rollup.New(n.net, shadow)
	opts.Dir, opts.Shadow, opts.Knobs = t.TempDir(), n.shadow, &knobs.Knobs{CheckpointBytes: 256 << 10}
	n.vol = openVolume(t, opts)
	n.DB = openDB(t, n.vol)
	return n
}

func newWriter(t testing.TB, bucket remote.Store) *node {
	return newNode(t, bucket, volume.Options{}, rollup.Options{Takeover: true})
}

// inspect restores the bucket lazily, as it is now, for the length of fn.
func inspect(t testing.TB, bucket remote.Store, fn func(*node)) {
	n := newNode(t, bucket, volume.Options{ReadOnly: true, OnDemand: true}, rollup.Options{NoFollow: true})
	fn(n)
	require.NoError(t, n.Close())
	require.NoError(t, n.vol.Close())
}

// async starts fn, and lets it run until it ends or blocks.
func async(fn func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- fn() }()
	synctest.Wait()
	return done
}

func TestWritersSharePUTs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newWriter(t, remote.NewMemory())
		run(t, n, createNotes)
		n.net.SetFault(faultstore.Fault{Delay: 15 * time.Millisecond})
		before := n.net.Count(faultstore.Put)
		var group errgroup.Group
		for range 64 {
			group.Go(func() error { return try(n, `INSERT INTO notes(body) VALUES ('a')`) })
		}
		require.NoError(t, group.Wait())
		require.LessOrEqual(t, n.net.Count(faultstore.Put)-before, 3)
		require.Equal(t, "64", ask(t, n, `SELECT count(*) FROM notes`))
	})
}

func TestNoOutcomeIsReportedBeforeWhatItReadIsAcknowledged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newWriter(t, remote.NewMemory())
		run(t, n, createNotes)
		hold := make(chan struct{})
		n.net.SetFault(faultstore.Fault{Hold: hold})
		const insert = `INSERT INTO notes VALUES (1, 'unfenced')`
		waiting := []<-chan error{async(func() error { return try(n, insert) })}
		for _, end := range []func(*sql.Tx) error{(*sql.Tx).Commit, (*sql.Tx).Rollback} {
			tx := begin(t, n.DB)
			require.Equal(t, "unfenced", ask(t, tx, `SELECT body FROM notes`))
			waiting = append(waiting, async(func() error { return end(tx) }))
		}
		clash := async(func() error { return try(n, insert) })

		require.Empty(t, ask(t, n, `SELECT body FROM notes`), "a reader sees only what is acknowledged")
		early := len(clash)
		for _, done := range waiting {
			early += len(done)
		}
		close(hold)
		require.Zero(t, early)
		for _, done := range waiting {
			require.NoError(t, <-done)
		}
		require.ErrorIs(t, <-clash, sqlite3.CONSTRAINT)
		require.Equal(t, "unfenced", ask(t, n, `SELECT body FROM notes`))
	})
}

func TestAnOutageIsAnUnknownOutcomeHoweverTheWriteWasMade(t *testing.T) {
	const insert = `INSERT INTO notes(body) VALUES ('a') RETURNING id`
	for name, write := range map[string]func(*sql.DB) error{
		"exec":      func(db *sql.DB) error { return try(db, insert) },
		"script":    func(db *sql.DB) error { return try(db, insert+`; BEGIN IMMEDIATE; COMMIT`) },
		"query":     func(db *sql.DB) error { _, err := tryAsk(db, insert); return err },
		"query row": func(db *sql.DB) error { return db.QueryRow(insert).Scan(new(int)) },
		"transaction": func(db *sql.DB) error {
			tx := begin(t, db)
			run(t, tx, insert)
			return tx.Commit()
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			n := newWriter(t, remote.NewMemory())
			run(t, n, createNotes)
			n.net.SetFault(faultstore.Fault{Err: faultstore.ErrInjected})
			err := write(n.DB)
			require.ErrorIs(t, err, volume.ErrOutcomeUnknown, name)
			require.ErrorIs(t, err, volume.ErrUnavailable, name)
			time.Sleep(time.Second)
			err = write(n.DB)
			require.ErrorIs(t, err, volume.ErrUnavailable, name)
			require.NotErrorIs(t, err, volume.ErrOutcomeUnknown, name)

			n.net.SetFault(faultstore.Fault{})
			time.Sleep(time.Minute)
			require.NoError(t, write(n.DB))
			require.Equal(t, "1\n2", ask(t, n, `SELECT id FROM notes`), name)
		})
	}
}

func TestADeposedWriterIsFenced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bucket := remote.NewMemory()
		old := newWriter(t, bucket)
		run(t, old, createNotes)
		successor := newWriter(t, bucket)
		require.ErrorIs(t, try(old, `INSERT INTO notes VALUES (1, 'old')`), volume.ErrFenced)
		run(t, successor, `INSERT INTO notes VALUES (1, 'new')`)
		inspect(t, bucket, func(n *node) { require.Equal(t, "1|new", ask(t, n, `SELECT * FROM notes`)) })
	})
}

func TestAReplicaFollowsAndALazyRestoreFetchesOnlyWhatItTouches(t *testing.T) {
	skipIfShort(t)
	synctest.Test(t, func(t *testing.T) {
		bucket := remote.NewMemory()
		writer := newWriter(t, bucket)
		replica := newNode(t, bucket, volume.Options{ReadOnly: true}, rollup.Options{})
		run(t, writer, `CREATE TABLE blobs(id INTEGER PRIMARY KEY, body);
			WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i+1 FROM n WHERE i < 4000) INSERT INTO blobs(body) SELECT randomblob(4000) FROM n`)
		for range 2 {
			run(t, writer, `UPDATE blobs SET body = randomblob(4000) WHERE id = 2500`)
			time.Sleep(time.Minute)
			const query = `SELECT hex(body) FROM blobs WHERE id = 2500`
			want := ask(t, writer, query)
			require.Equal(t, want, ask(t, replica, query))
			inspect(t, bucket, func(n *node) {
				require.Equal(t, want, ask(t, n, query))
				require.Less(t, n.vol.Status().Shadow.BytesRead, int64(2<<20), "of 16 MiB")
			})
		}
	})
}

// The database grows while each upload is paused before and after it reaches the
// bucket, across checkpoints, compactions and takeovers that start with no local pages.
func TestAGrowingDatabaseIsRightAtEveryStepOfItsUpload(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bucket := remote.NewMemory()
		model := openFile(t, filepath.Join(t.TempDir(), "model.db"), "synchronous(off)")
		state := func(q querier) string {
			requireIntact(t, q)
			return ask(t, q, `PRAGMA page_count`) + dump(t, q)
		}
		n := newWriter(t, bucket)
		run(t, n, createNotes)
		run(t, model, createNotes)
		for step := range 12 {
			if step%4 == 3 {
				require.NoError(t, n.shadow.Compact(background))
				n = newNode(t, bucket, volume.Options{OnDemand: true}, rollup.Options{Takeover: true})
			}
			before := state(model)
			grow := `BEGIN; UPDATE notes SET body = upper(body) WHERE id % 12 = ` + strconv.Itoa(step) + ";" + fill("notes", 60, 2000) + `; COMMIT`
			run(t, model, grow)
			after := state(model)

			send, reply := make(chan struct{}), make(chan struct{})
			n.net.SetRule(func(r faultstore.Request) (fault faultstore.Fault) {
				if r.Op == faultstore.Put {
					fault.Hold, fault.After = send, func() { <-reply }
				}
				return fault
			})
			written := async(func() error { return try(n, grow) })
			var next *sql.Tx
			for _, resume := range []chan struct{}{send, reply} {
				require.Equal(t, before, state(n))
				if next == nil {
					next = begin(t, n.DB)
				}
				require.Equal(t, after, state(next))
				close(resume)
				synctest.Wait()
			}
			require.NoError(t, <-written)
			require.Equal(t, after, state(n))
			time.Sleep(5 * time.Second) // for the checkpoint that moves the pages out of memory
			require.Equal(t, after, state(next))
			require.NoError(t, next.Commit())
			inspect(t, bucket, func(restored *node) { require.Equal(t, after, state(restored)) })
		}
		require.Greater(t, n.vol.Status().Checkpoint, volume.LSN(1))
	})
}

func TestAnImportSurvivesTheLossOfTheMachineOnMinIO(t *testing.T) {
	skipIfShort(t)
	server := testserver.MinIO(t)
	server.Setenv(t)
	bucket, err := remote.Open(background, server.RemoteURL("sql"), remote.Options{})
	require.NoError(t, err)
	t.Cleanup(func() { bucket.Close() })
	source, want := sourceFile(t, 6<<10)
	first := newWriter(t, bucket)
	require.NoError(t, sqlite.Import(background, first.vol, source, nil))
	run(t, first, insertJob, "job")

	second := newWriter(t, bucket)
	require.Equal(t, "job", payloads(t, second.vol, "q"))
	path := filepath.Join(t.TempDir(), "out.db")
	require.NoError(t, sqlite.Export(background, second.vol, path, nil))
	require.Equal(t, want, dump(t, openFile(t, path)))
	requireIntact(t, second)
}

package sqlite_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/graftbox/graftbox/branded"
	"github.com/graftbox/graftbox/bus"
	"github.com/graftbox/graftbox/internal/testserver"
	"github.com/graftbox/graftbox/outbox"
	"github.com/graftbox/graftbox/sqlite"
	"github.com/graftbox/graftbox/volume"
	"github.com/graftbox/graftbox/worker"
)

func openOutbox(t *testing.T, vol *volume.Volume, url string) *outbox.Outbox {
	b, err := bus.Open(url)
	require.NoError(t, err)
	t.Cleanup(func() { b.Close() })
	ob, err := outbox.Open(vol, b, outbox.Options{})
	require.NoError(t, err)
	t.Cleanup(func() { _ = ob.Shutdown(background) })
	return ob
}

// delivery is the first ready job of queue q, as a worker would get it.
func delivery(t *testing.T, vol *volume.Volume) worker.Job {
	entry := jobs(t, vol, "q", volume.Ready)[0]
	return worker.Job{ID: entry.JobID, Queue: "q", Payload: entry.Payload, Group: vol.Group(), LSN: entry.LSN}
}

func takeNote(ctx context.Context, tx *sql.Tx, job worker.Job) error {
	_, err := tx.ExecContext(ctx, `INSERT INTO notes(body) VALUES (?)`, string(job.Payload))
	return err
}

func TestAHandlersSQLTakesEffectOnceHoweverOftenItIsDelivered(t *testing.T) {
	opts := inMemory(memFS())
	vol := openVolume(t, opts)
	db := openDB(t, vol)
	run(t, db, createNotes)
	run(t, db, insertJob, "own")
	own := delivery(t, vol)
	foreign := worker.Job{ID: own.ID, Queue: "q", Payload: []byte("foreign"), Group: branded.MustParse("GRP0KHTOWnGLuC"), LSN: own.LSN}
	for range 2 {
		ob := openOutbox(t, vol, "")
		handle := sqlite.Handler(db, ob, takeNote)
		for _, job := range []worker.Job{own, foreign} {
			var group errgroup.Group
			for range 4 {
				group.Go(func() error { return handle(background, job) })
			}
			require.NoError(t, group.Wait())
		}
		require.Equal(t, "own\nforeign", ask(t, db, `SELECT body FROM notes`))
		require.Empty(t, payloads(t, vol, "q"))

		require.NoError(t, errors.Join(ob.Shutdown(background), vol.Close()))
		vol = openVolume(t, opts)
		db = openDB(t, vol)
	}
}

func TestAHandlerSkipsStaleVersions(t *testing.T) {
	db, vol := newDB(t, createNotes)
	handle := sqlite.Handler(db, openOutbox(t, vol, ""), takeNote)
	for i, version := range []uint64{2, 1, 2, 3} {
		id, err := branded.New("USR", version)
		require.NoError(t, err)
		require.NoError(t, handle(background, worker.Job{
			ID: id, Queue: "q", Name: "user", Version: id, Payload: fmt.Append(nil, version), Group: id, LSN: volume.OutboxBase + volume.LSN(i),
		}))
	}
	require.Equal(t, "2\n3", ask(t, db, `SELECT body FROM notes`))
}

func TestAHandlerThatEndsBadlyLeavesNeitherEffectNorRecord(t *testing.T) {
	db, vol := newDB(t, createNotes)
	ob := openOutbox(t, vol, "")
	run(t, db, insertJob, "job")
	job := delivery(t, vol)
	for name, end := range map[string]func(*sql.Tx) error{
		"an error":           func(*sql.Tx) error { return errors.New("no") },
		"a panic":            func(*sql.Tx) error { panic("no") },
		"a rollback":         (*sql.Tx).Rollback,
		"a COMMIT statement": func(tx *sql.Tx) error { _ = try(tx, `COMMIT`); return nil },
	} {
		err := func() (err error) {
			defer func() {
				if p := recover(); p != nil {
					err = fmt.Errorf("%v", p)
				}
			}()
			return sqlite.Handler(db, ob, func(ctx context.Context, tx *sql.Tx, job worker.Job) error {
				require.NoError(t, takeNote(ctx, tx, job))
				return end(tx)
			})(background, job)
		}()
		require.Error(t, err, name)
		require.Empty(t, ask(t, db, `SELECT * FROM notes`), name)
		require.Equal(t, "job", payloads(t, vol, "q"), name)
	}
}

func TestAJobSettledWhileItsHandlerRunsHasNoEffect(t *testing.T) {
	db, vol := newDB(t, createNotes)
	run(t, db, insertJob, "job")
	handle := sqlite.Handler(db, openOutbox(t, vol, ""), func(ctx context.Context, tx *sql.Tx, job worker.Job) error {
		_, err := vol.Settle(ctx, []volume.Settlement{{Queue: "q", LSN: job.LSN, JobID: job.ID, Outcome: volume.Done}})
		return errors.Join(err, takeNote(ctx, tx, job))
	})
	require.NoError(t, handle(background, delivery(t, vol)))
	require.Empty(t, ask(t, db, `SELECT * FROM notes`))
}

func TestAHandlerRefusesAnotherVolumesOutbox(t *testing.T) {
	db, _ := newDB(t, createNotes)
	handle := sqlite.Handler(db, openOutbox(t, newVolume(t), ""), takeNote)
	require.ErrorContains(t, handle(background, worker.Job{}), "not of one volume")
}

func TestJobsFromSQLReachAHandlerThroughValkey(t *testing.T) {
	db, vol := newDB(t, createNotes)
	ob := openOutbox(t, vol, testserver.Valkey(t).URL)
	run(t, db, `WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i+1 FROM n WHERE i < 200) INSERT INTO outbox(queue, payload) SELECT 'q', i FROM n`)
	require.NoError(t, ob.Drain(background, "q", sqlite.Handler(db, ob, takeNote), worker.Concurrency(8)))
	require.Equal(t, "200|200", ask(t, db, `SELECT count(*), count(DISTINCT body) FROM notes`))
	require.Empty(t, payloads(t, vol, "q"))
}

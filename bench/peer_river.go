package main

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"
)

// riverWorkers is high because River fetches no more jobs at a time than it has idle workers.
const riverWorkers = 2000

type riverArgs struct {
	Payload string `json:"p"`
}

func (riverArgs) Kind() string { return "job" }

// riverStore is River on a PostgreSQL of its own.
type riverStore struct {
	t      *trial
	pool   *pgxpool.Pool
	client *river.Client[pgx.Tx]
	// cooldown is the least time between two fetches.
	cooldown time.Duration
}

func openRiver(t *trial, writers int) *riverStore {
	pool, err := pgxpool.New(t.ctx, fmt.Sprintf("%s&pool_max_conns=%d", startPostgres(t), writers+8))
	t.must(err)
	t.Cleanup(pool.Close)
	var version string
	t.must(pool.QueryRow(t.ctx, "SHOW server_version").Scan(&version))
	t.Version = fmt.Sprintf("River %s on PostgreSQL %s", moduleVersion("github.com/riverqueue/river"), version)

	quiet := slog.New(slog.DiscardHandler)
	migrator, err := rivermigrate.New(riverpgxv5.New(pool), &rivermigrate.Config{Logger: quiet})
	t.must(err)
	_, err = migrator.Migrate(t.ctx, rivermigrate.DirectionUp, nil)
	t.must(err)
	client, err := river.NewClient(riverpgxv5.New(pool), &river.Config{Logger: quiet})
	t.must(err)
	if writers == 1 {
		return &riverStore{t, pool, client, river.FetchCooldownMin} // for the least latency
	}
	return &riverStore{t, pool, client, 20 * time.Millisecond} // larger fetches leave the writers more of the machine
}

func (s *riverStore) writer() func(*write) error {
	return func(w *write) error {
		if len(w.payloads) == 1 {
			_, err := s.client.Insert(s.t.ctx, riverArgs{string(w.payloads[0])}, nil)
			return err
		}
		jobs := make([]river.InsertManyParams, len(w.payloads))
		for i, payload := range w.payloads {
			jobs[i].Args = riverArgs{string(payload)}
		}
		_, err := s.client.InsertManyFast(s.t.ctx, jobs)
		return err
	}
}

func (s *riverStore) jobs() int { return s.unsettled() }

func (s *riverStore) unsettled() (count int) {
	const query = "SELECT count(*) FROM river_job WHERE state IN ('available', 'running', 'retryable', 'scheduled', 'discarded')"
	s.t.must(s.pool.QueryRow(s.t.ctx, query).Scan(&count))
	return count
}

// work swaps the client for one that also works jobs.
func (s *riverStore) work(handle func(payload []byte)) {
	workers := river.NewWorkers()
	river.AddWorker(workers, river.WorkFunc(func(_ context.Context, job *river.Job[riverArgs]) error {
		handle([]byte(job.Args.Payload))
		return nil
	}))
	client, err := river.NewClient(riverpgxv5.New(s.pool), &river.Config{
		Logger:            slog.New(slog.DiscardHandler),
		Workers:           workers,
		Queues:            map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: riverWorkers}},
		FetchCooldown:     s.cooldown,
		FetchPollInterval: 100 * time.Millisecond,
	})
	s.t.must(err)
	s.t.must(client.Start(s.t.ctx))
	s.t.Cleanup(func() { s.t.must(client.Stop(s.t.ctx)) })
	s.client = client
}

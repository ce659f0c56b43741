package main

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/graftbox/graftbox/internal/testserver"
)

const (
	relayBatch = 1000
	relayGroup = "workers"
	// relayScript appends a batch in one call. Its arguments are each job's entry id, job id and payload.
	relayScript = `for i = 1, #ARGV, 3 do redis.call('XADD', KEYS[1], ARGV[i], 'job', ARGV[i+1], 'payload', ARGV[i+2]) end return 0`
)

// relay is the SQLite outbox with a relay to Valkey and a consumer, each working
// in batches. Its marks and deletions ride along with the writers' commits.
type relay struct {
	*groupedSQLite
	client *redis.Client
}

func openRelay(t *trial, writers int) *relay {
	r := &relay{openGroupedSQLite(t, writers), testserver.Valkey(t).Client()}
	t.must(r.client.XGroupCreateMkStream(t.ctx, queueName, relayGroup, "0").Err())
	return r
}

func (r *relay) unsettled() int { return r.jobs() }

func (r *relay) work(handle func([]byte)) {
	publish, consume := r.publisher(), r.consumer(handle)
	r.t.background(publish)
	r.t.background(consume)
}

// upTo returns a way to run a statement on the intents up to a seq, in the next group commit.
func (r *relay) upTo(query string) func(seq int64) error {
	stmt, join := prepare(r.t, r.conn, query), r.joiner()
	return func(seq int64) error {
		return join(func() error { return errors.Join(stmt.BindInt64(1, seq), stmt.Exec()) })
	}
}

// publisher reads on a connection of its own, so it never holds up a commit. It
// marks what it has sent as one frontier, which costs less than a flag in each row.
func (r *relay) publisher() func(context.Context) error {
	r.t.must(r.conn.Exec("CREATE TABLE frontier AS SELECT 0 AS seq"))
	next := prepare(r.t, connectSQLite(r.t, r.path), "SELECT seq, job_id, payload FROM intents WHERE seq > ? LIMIT "+strconv.Itoa(relayBatch))
	mark, script := r.upTo("UPDATE frontier SET seq = ?"), redis.NewScript(relayScript)
	return func(ctx context.Context) error {
		var sent, marked int64
		var args []any
		for {
			err := next.BindInt64(1, sent)
			for args = args[:0]; next.Step(); {
				sent = next.ColumnInt64(0)
				args = append(args, sent, next.ColumnText(1), next.ColumnBlob(2, nil))
			}
			if err := errors.Join(err, next.Reset()); err != nil {
				return err
			}
			if len(args) > 0 {
				err = script.Run(ctx, r.client, []string{queueName}, args...).Err()
			}
			if err == nil && sent-marked >= relayBatch {
				marked, err = sent, mark(sent)
			}
			if err != nil {
				return err
			}
			if len(args) < 3*relayBatch {
				select {
				case <-r.committed:
				case <-ctx.Done():
					return nil
				}
			}
		}
	}
}

// consumer handles jobs in order, so one statement can delete all that are done.
func (r *relay) consumer(handle func([]byte)) func(context.Context) error {
	retire := r.upTo("DELETE FROM intents WHERE seq <= ?")
	read := &redis.XReadGroupArgs{
		Group: relayGroup, Consumer: "only", Streams: []string{queueName, ">"}, Count: relayBatch, Block: 100 * time.Millisecond,
	}
	return func(ctx context.Context) error {
		for ctx.Err() == nil {
			streams, err := r.client.XReadGroup(ctx, read).Result()
			if errors.Is(err, redis.Nil) {
				continue
			} else if err != nil {
				return err
			}
			var ids []string
			for _, message := range streams[0].Messages {
				payload, _ := message.Values["payload"].(string)
				handle([]byte(payload))
				ids = append(ids, message.ID)
			}
			last, err := strconv.ParseInt(strings.TrimSuffix(ids[len(ids)-1], "-0"), 10, 64)
			pipe := r.client.Pipeline()
			pipe.XAck(ctx, queueName, relayGroup, ids...)
			pipe.XTrimMinIDApprox(ctx, queueName, ids[len(ids)-1], 0)
			_, acknowledged := pipe.Exec(ctx)
			if err := errors.Join(err, acknowledged, retire(last)); err != nil {
				return err
			}
		}
		return nil
	}
}

package main

import (
	"context"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/graftbox/graftbox/internal/testserver"
)

// floor does the least that takes a durable job through Valkey: one disk write,
// one XADD and one waiting read. It keeps no job, and settles none.
type floor struct {
	t      *trial
	client *redis.Client
}

func openFloor(t *trial) floor { return floor{t, testserver.Valkey(t).Client()} }

func (floor) jobs() int      { return 0 }
func (floor) unsettled() int { return 0 }

func (f floor) writer() func(*write) error {
	overwrite := directOverwriter(f.t)
	return func(w *write) error {
		if err := overwrite(); err != nil {
			return err
		}
		return f.client.XAdd(f.t.ctx, &redis.XAddArgs{Stream: queueName, Values: []any{"payload", w.payloads[0]}}).Err()
	}
}

func (f floor) work(handle func([]byte)) {
	f.t.background(func(ctx context.Context) error {
		for last := "0"; ctx.Err() == nil; {
			streams, err := f.client.XRead(ctx, &redis.XReadArgs{Streams: []string{queueName, last}, Block: 100 * time.Millisecond}).Result()
			if errors.Is(err, redis.Nil) {
				continue
			} else if err != nil {
				return err
			}
			for _, message := range streams[0].Messages {
				payload, _ := message.Values["payload"].(string)
				handle([]byte(payload))
				last = message.ID
			}
		}
		return nil
	})
}

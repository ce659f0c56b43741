package main

import (
	"github.com/redis/go-redis/v9"

	"github.com/graftbox/graftbox/internal/testserver"
)

// valkeyStore is a stream in a Valkey that syncs its append-only file before it answers.
type valkeyStore struct {
	t      *trial
	client *redis.Client
}

// openValkey gives each writer a connection, so that Valkey shares one sync among them.
func openValkey(t *trial, writers int) *valkeyStore {
	server := testserver.Valkey(t, "--appendonly", "yes", "--appendfsync", "always", "--auto-aof-rewrite-percentage", "0")
	client := redis.NewClient(&redis.Options{Addr: server.Addr, Protocol: 2, PoolSize: writers, MaxRetries: -1})
	t.Cleanup(func() { t.must(client.Close()) })
	info := client.InfoMap(t.ctx, "server", "persistence")
	t.must(info.Err())
	if info.Item("Persistence", "aof_enabled") != "1" {
		t.Fatalf("Valkey started without its append-only file")
	}
	t.Version = "Valkey " + info.Item("Server", "valkey_version")
	return &valkeyStore{t, client}
}

func (s *valkeyStore) writer() func(*write) error {
	return func(w *write) error {
		return s.client.Do(s.t.ctx, "XADD", queueName, "*", "payload", w.payloads[0]).Err()
	}
}

func (s *valkeyStore) jobs() int {
	length, err := s.client.XLen(s.t.ctx, queueName).Result()
	s.t.must(err)
	return int(length)
}

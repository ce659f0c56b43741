package main

import (
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// jetStreamStore is a file stream that syncs each message. Its server is in this
// process, and is reached without a socket.
type jetStreamStore struct {
	t      *trial
	client jetstream.JetStream
	stream jetstream.Stream
}

func openJetStream(t *trial, _ int) *jetStreamStore {
	t.Version = "NATS " + server.VERSION
	srv, err := server.NewServer(&server.Options{
		DontListen: true, NoLog: true, NoSigs: true, JetStream: true, StoreDir: t.TempDir(), SyncAlways: true,
	})
	t.must(err)
	srv.Start()
	t.Cleanup(srv.Shutdown)
	if !srv.ReadyForConnections(time.Minute) {
		t.Fatalf("the NATS server did not start")
	}
	conn, err := nats.Connect("", nats.InProcessServer(srv))
	t.must(err)
	t.Cleanup(conn.Close)
	client, err := jetstream.New(conn)
	t.must(err)
	stream, err := client.CreateStream(t.ctx, jetstream.StreamConfig{Name: queueName, Storage: jetstream.FileStorage})
	t.must(err)
	return &jetStreamStore{t, client, stream}
}

func (s *jetStreamStore) writer() func(*write) error {
	return func(w *write) error {
		_, err := s.client.Publish(s.t.ctx, queueName, w.payloads[0])
		return err
	}
}

func (s *jetStreamStore) jobs() int {
	info, err := s.stream.Info(s.t.ctx)
	s.t.must(err)
	return int(info.State.Msgs)
}

package control

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/graftbox/graftbox/branded"
	"github.com/graftbox/graftbox/internal/golden"
	"github.com/graftbox/graftbox/volume"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type operatorFunc func(context.Context, Request, func(Reply) error) error

func (f operatorFunc) Do(ctx context.Context, r Request, emit func(Reply) error) error {
	return f(ctx, r, emit)
}

func serve(t *testing.T, dir string, operator operatorFunc) *Server {
	server, err := Serve(dir, operator)
	require.NoError(t, err)
	t.Cleanup(func() { _ = server.Close() })
	return server
}

func TestTheSocketIsOwnerOnlyAtAnyPath(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, dir := range []string{"@short", strings.Repeat(strings.Repeat("d", 200)+"/", 4)} {
		require.NoError(t, os.MkdirAll(dir, 0o777))
		server := serve(t, dir, func(context.Context, Request, func(Reply) error) error {
			return fmt.Errorf("slow: %w", volume.ErrOutcomeUnknown)
		})
		info, err := os.Stat(filepath.Join(dir, SocketName))
		require.NoError(t, err)
		require.Equal(t, os.ModeSocket|0o600, info.Mode())
		require.ErrorIs(t, Client{dir}.Do(t.Context(), Request{Op: OpPause}, nil), volume.ErrOutcomeUnknown)
		require.NoError(t, server.Close())
		require.ErrorIs(t, Client{dir}.Reachable(t.Context()), ErrNotServed)
	}
}

func TestASocketLeftBehindDoesNotMakeADirectoryForeign(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, withSocketPath(dir, func(path string) error {
		listener, err := listen(path)
		require.NoError(t, err)
		return listener.Close()
	}))
	require.ErrorIs(t, Client{dir}.Reachable(t.Context()), ErrNotServed)
	vol, err := volume.Open(t.Context(), volume.Options{Dir: dir})
	require.NoError(t, err)
	require.NoError(t, vol.Close())
}

func TestAClientThatHangsUpCancelsItsRequest(t *testing.T) {
	dir, cancelled := t.TempDir(), make(chan struct{})
	serve(t, dir, func(ctx context.Context, _ Request, emit func(Reply) error) error {
		defer close(cancelled)
		err := emit(Reply{Commit: &Commit{}})
		<-ctx.Done()
		return err
	})
	require.ErrorIs(t, Client{dir}.Do(t.Context(), Request{Op: OpLog}, func(Reply) error { return io.EOF }), io.EOF)
	<-cancelled
}

func TestCloseWaitsForNoClientAndACutAnswerIsAFailure(t *testing.T) {
	dir := t.TempDir()
	server := serve(t, dir, func(_ context.Context, _ Request, emit func(Reply) error) (err error) {
		for err == nil {
			err = emit(Reply{Job: &Job{}})
		}
		return err
	})
	silent, err := Client{dir}.dial(t.Context())
	require.NoError(t, err)
	defer silent.Close()
	closed := false
	err = Client{dir}.Do(t.Context(), Request{Op: OpRedrive}, func(Reply) error {
		if !closed {
			closed = true
			require.NoError(t, server.Close())
		}
		return nil
	})
	require.ErrorIs(t, err, volume.ErrOutcomeUnknown)
}

func TestDuplicatesAreSkippedAndARefusalEndsTheBatch(t *testing.T) {
	vol, err := volume.Open(t.Context(), volume.Options{Dir: t.TempDir()})
	require.NoError(t, err)
	defer vol.Close()
	done, err := Submit(t.Context(), vol, []volume.Intent{{Queue: "q", Key: "a"}, {Queue: "q", Key: "a"}, {Queue: "q", Key: "b"}}).Wait(t.Context())
	require.NoError(t, err)
	require.Equal(t, Enqueued{Jobs: 2, Duplicates: 1}, done)

	done, err = Submit(t.Context(), vol, []volume.Intent{{Queue: "q", Key: "b"}, {Queue: "q"}, {Queue: "no good"}, {Queue: "q"}}).Wait(t.Context())
	require.ErrorContains(t, err, "queue name")
	require.Equal(t, Enqueued{Jobs: 1, Duplicates: 1}, done)
	require.EqualValues(t, 3, vol.Queue("q").Ready)
}

func TestMessagesMatchTheirGoldenForm(t *testing.T) {
	id, when := branded.MustParse("JOB0KHTOWnGLuC"), time.Date(2027, 1, 2, 3, 4, 5, 0, time.UTC)
	intent := volume.Intent{Queue: "q", JobID: id, Name: "n", Version: id, Key: "k", Payload: []byte{0xff}, Headers: map[string]string{"h": "v"}, NotBefore: when}
	entry := volume.Entry{Intent: intent, LSN: volume.OutboxBase, RecordedAt: when, State: volume.Dead, Reason: "no", Attempts: 2}
	request := Request{Protocol: Protocol, Op: OpEnqueue, Queue: "q", States: []string{"dead"}, Jobs: []branded.ID{id}, AllDead: true, From: 2, Follow: true, Intents: []Intent{Intent(intent)}}
	var wire bytes.Buffer
	for _, message := range []any{
		request,
		Reply{Status: &Status{Group: id, HeadTime: when, Replication: &Replication{Remote: "r", LastContact: when}, Queues: []Queue{{Name: "q"}}, Problems: []string{"p"}}},
		Reply{Job: JobOf(entry)},
		Reply{Commit: CommitOf(volume.Commit{First: 2, LSN: 2, Time: when, Pages: map[volume.PageIdx][]byte{7: {1}}, Deletes: []volume.PageIdx{8}, Intents: []volume.Entry{entry}})},
		Reply{Verified: &Verified{}, Settled: new(0), Enqueued: &Enqueued{}},
		Reply{End: true, Failure: failureOf(volume.ErrOutcomeUnknown)},
	} {
		require.NoError(t, json.NewEncoder(&wire).Encode(message))
	}
	read, err := readRequest(bytes.NewReader(golden.Equal(t, "control/v1.jsonl", wire.Bytes())))
	require.NoError(t, err)
	require.Equal(t, request, read)
	_, err = readRequest(strings.NewReader(`{"protocol":2,"op":{"of":"another shape"}}`))
	require.ErrorContains(t, err, "control protocol 2")
}

func FuzzRequest(f *testing.F) {
	f.Add(`{"protocol":1,"op":"redrive","queue":"q","jobs":["JOB0KHTOWnGLuC"]}`)
	f.Add(`{"protocol":1,"op":"enqueue","intents":[{"queue":"q","payload":"/w=="}]}`)
	f.Fuzz(func(t *testing.T, line string) {
		if request, err := readRequest(strings.NewReader(line)); err == nil {
			require.Equal(t, Protocol, request.Protocol)
		}
	})
}

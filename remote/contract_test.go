package remote_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/url"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/graftbox/graftbox/internal/testserver"
	"github.com/graftbox/graftbox/remote"
)

// awkward is a volume name that URLs, XML and shells would all like to interpret.
const awkward = "a b+c&d%2F?#'<é>"

func open(t *testing.T, rawURL string) remote.Store {
	t.Helper()
	store, err := remote.Open(t.Context(), rawURL, remote.Options{})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, store.Close()) })
	return store
}

func TestEveryStoreKeepsTheContract(t *testing.T) {
	type opener func(t *testing.T, name string) remote.Store
	s3 := func(start func(testserver.T) *testserver.S3Server) func(*testing.T) opener {
		return func(t *testing.T) opener {
			server := start(t)
			server.Setenv(t)
			return func(t *testing.T, name string) remote.Store { return open(t, server.RemoteURL(name)) }
		}
	}
	backends := map[string]func(*testing.T) opener{
		"memory": func(*testing.T) opener {
			return func(*testing.T, string) remote.Store { return remote.NewMemory() }
		},
		"directory": func(t *testing.T) opener {
			root := t.TempDir()
			return func(t *testing.T, name string) remote.Store {
				return open(t, (&url.URL{Scheme: "file", Path: filepath.Join(root, name)}).String())
			}
		},
		"gofakes3": s3(testserver.FakeS3), "gofakes3 over TLS": s3(testserver.FakeS3TLS),
		"minio": s3(testserver.MinIO), "minio over TLS": s3(testserver.MinIOTLS),
	}
	rules := map[string]func(*testing.T, *remote.Client){
		"ranges":        rangesAreClippedToTheObject,
		"create":        createKeepsTheFirstObject,
		"create race":   racingCreatesHaveOneWinner,
		"replace race":  racingReplacementsHaveOneWinner,
		"list":          listingIsOrderedAndPaged,
		"delete":        deleteFreesTheKey,
		"cancellation":  cancelledCallsFail,
		"escaping keys": keysCannotLeaveTheVolume,
	}
	for backend, setUp := range backends {
		t.Run(backend, func(t *testing.T) {
			openVolume := setUp(t)
			// A neighbour whose name starts the same must stay out of sight.
			neighbour := openVolume(t, awkward+"/list2")
			require.NoError(t, neighbour.Put(t.Context(), "a/1", []byte("x"), remote.Condition{}))
			for name, rule := range rules {
				t.Run(name, func(t *testing.T) { rule(t, remote.NewClient(openVolume(t, awkward+"/"+name))) })
			}
		})
	}
}

func read(t *testing.T, client *remote.Client, key string) ([]byte, remote.Version) {
	t.Helper()
	data, version, err := client.Read(t.Context(), key, remote.Range{Length: 8 << 20})
	require.NoError(t, err)
	return data, version
}

func keys(t *testing.T, client *remote.Client, prefix, after string) (keys []string) {
	t.Helper()
	for entry, err := range client.List(t.Context(), prefix, after, 3) {
		require.NoError(t, err)
		require.EqualValues(t, len(entry.Key), entry.Size)
		keys = append(keys, entry.Key)
	}
	return keys
}

func randomBytes(n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

func rangesAreClippedToTheObject(t *testing.T, client *remote.Client) {
	_, _, err := client.Read(t.Context(), "big", remote.Range{Length: 1})
	require.ErrorIs(t, err, remote.ErrNotFound)

	const size = 3 << 20
	data := randomBytes(size)
	require.NoError(t, client.Create(t.Context(), "big", data))
	for _, part := range []remote.Range{{Offset: 0, Length: 1}, {Offset: 0, Length: size}, {Offset: 0, Length: size + 9}, {Offset: 70001, Length: 4096}, {Offset: size - 1, Length: 50}, {Offset: size, Length: 1}, {Offset: size + 7, Length: 1}} {
		got, _, err := client.Read(t.Context(), "big", part)
		require.NoError(t, err)
		require.True(t, bytes.Equal(data[min(part.Offset, size):min(part.Offset+part.Length, size)], got), "%+v", part)
	}
}

func createKeepsTheFirstObject(t *testing.T, client *remote.Client) {
	require.NoError(t, client.Create(t.Context(), "a/b", []byte("first")))
	require.NoError(t, client.Create(t.Context(), "a/b", []byte("first")), "its own bytes")
	for _, other := range [][]byte{[]byte("firs"), []byte("first!"), randomBytes(1 << 20), randomBytes(3 << 20)} {
		require.ErrorIs(t, client.Create(t.Context(), "a/b", other), remote.ErrPrecondition)
	}
	got, _ := read(t, client, "a/b")
	require.Equal(t, "first", string(got))
}

// race runs put for several writers at once and returns how many succeeded.
func race(t *testing.T, put func(writer int) error) int32 {
	var group errgroup.Group
	var winners atomic.Int32
	for writer := range 8 {
		group.Go(func() error {
			err := put(writer)
			if err == nil {
				winners.Add(1)
			} else if !errors.Is(err, remote.ErrPrecondition) {
				return err
			}
			return nil
		})
	}
	require.NoError(t, group.Wait())
	return winners.Load()
}

func racingCreatesHaveOneWinner(t *testing.T, client *remote.Client) {
	for round := range 10 {
		require.EqualValues(t, 1, race(t, func(writer int) error {
			return client.Create(t.Context(), fmt.Sprint("slot/", round), []byte{byte(writer)})
		}))
	}
}

func racingReplacementsHaveOneWinner(t *testing.T, client *remote.Client) {
	require.NoError(t, client.Create(t.Context(), "pointer", []byte("..")))
	_, first := read(t, client, "pointer")
	for round := range 5 {
		_, version := read(t, client, "pointer")
		require.EqualValues(t, 1, race(t, func(writer int) error {
			return client.Put(t.Context(), "pointer", []byte{byte(round), byte(writer)}, remote.Condition{Matches: version})
		}))
		require.ErrorIs(t, client.Put(t.Context(), "pointer", []byte("!!"), remote.Condition{Matches: first}), remote.ErrPrecondition)
	}
}

func listingIsOrderedAndPaged(t *testing.T, client *remote.Client) {
	require.Empty(t, keys(t, client, "", ""))
	all := []string{"a-b", "a/0/1", "a/0/2", "a/1/0", "a/1/1", "a/2", "a0", "b/1", "c"}
	for _, key := range slices.Backward(all) {
		require.NoError(t, client.Create(t.Context(), key, []byte(key)))
	}
	require.Equal(t, all, keys(t, client, "", ""))
	require.Equal(t, all[1:6], keys(t, client, "a/", ""))
	require.Equal(t, all[4:6], keys(t, client, "a/", "a/1/0"))
	require.Equal(t, all[3:6], keys(t, client, "a/", "a/0/9"), "after a key that is absent")
	require.Empty(t, keys(t, client, "d/", ""))
}

func deleteFreesTheKey(t *testing.T, client *remote.Client) {
	for _, key := range []string{"a/b/1", "a/b/2", "a/c/1"} {
		require.NoError(t, client.Create(t.Context(), key, []byte(key)))
	}
	require.NoError(t, client.Delete(t.Context(), []string{"a/b/1", "a/c/1", "never"}))
	require.Equal(t, []string{"a/b/2"}, keys(t, client, "", ""))
	require.NoError(t, client.Create(t.Context(), "a/c/1", []byte("again")))
}

func cancelledCallsFail(t *testing.T, client *remote.Client) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	require.ErrorIs(t, client.Create(ctx, "key", []byte("x")), context.Canceled)
	_, _, err := client.Read(ctx, "key", remote.Range{Length: 1})
	require.ErrorIs(t, err, context.Canceled)
}

func keysCannotLeaveTheVolume(t *testing.T, client *remote.Client) {
	for _, key := range []string{"../out", "/abs", "a//b", ""} {
		require.ErrorIs(t, client.Create(t.Context(), key, []byte("x")), remote.ErrRefused)
	}
}

package remote_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/graftbox/graftbox/internal/faultstore"
	"github.com/graftbox/graftbox/internal/testserver"
	"github.com/graftbox/graftbox/remote"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestCutDownloadsResumeWhereTheyStopped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := faultstore.Wrap(remote.NewMemory())
		client, data := remote.NewClient(store), randomBytes(1<<20)
		require.NoError(t, client.Create(t.Context(), "key", data))
		cuts := 15
		store.SetRule(func(faultstore.Request) faultstore.Fault { cuts--; return faultstore.Fault{CutBody: cuts >= 0} })
		got, _ := read(t, client, "key")
		require.Equal(t, data, got)
		require.EqualValues(t, len(data), client.Usage().BytesRead, "no byte is fetched twice")
	})
}

func TestResumedDownloadNeverMixesTwoVersions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		inner := remote.NewMemory()
		store := faultstore.Wrap(inner)
		put := func(text string) { require.NoError(t, inner.Put(t.Context(), "key", []byte(text), remote.Condition{})) }
		put("oldold")
		next := faultstore.Fault{CutBody: true, After: func() { put("newnew") }}
		store.SetRule(func(faultstore.Request) (fault faultstore.Fault) { fault, next = next, fault; return fault })
		got, _ := read(t, remote.NewClient(store), "key")
		require.Equal(t, "newnew", string(got))
	})
}

func TestSilentStoreFailsInBoundedTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := faultstore.Wrap(remote.NewMemory())
		store.SetFault(faultstore.Fault{Hang: true})
		start := time.Now()
		err := remote.NewClient(store).Create(t.Context(), "key", []byte("x"))
		require.Error(t, err)
		require.NotErrorIs(t, err, remote.ErrPrecondition)
		require.Less(t, time.Since(start), 45*time.Second)
		require.Greater(t, store.Count(), 1)
	})
}

// answering returns an S3 store whose server is handler.
func answering(t *testing.T, handler http.HandlerFunc) remote.Store {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	s3 := &testserver.S3Server{Endpoint: server.URL}
	s3.Setenv(t)
	return open(t, s3.RemoteURL("volume"))
}

func TestS3AnswersAreSortedIntoFinalAndPassing(t *testing.T) {
	sentinels := []error{remote.ErrPrecondition, remote.ErrNotFound, remote.ErrRefused}
	for _, answer := range []struct {
		status int
		code   string
		want   error
	}{
		{412, "PreconditionFailed", remote.ErrPrecondition}, {404, "NoSuchKey", remote.ErrNotFound},
		{404, "NoSuchBucket", remote.ErrRefused}, {404, "", remote.ErrRefused}, {403, "AccessDenied", remote.ErrRefused},
		{301, "PermanentRedirect", remote.ErrRefused}, {501, "NotImplemented", remote.ErrRefused},
		{409, "ConditionalRequestConflict", nil}, {408, "", nil}, {400, "RequestTimeout", nil},
		{429, "", nil}, {500, "InternalError", nil}, {503, "SlowDown", nil},
	} {
		store := answering(t, func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(answer.status)
			fmt.Fprintf(w, "<Error><Code>%s</Code></Error>", answer.code)
		})
		err := store.Put(t.Context(), "key", []byte("x"), remote.Condition{Absent: true})
		require.Error(t, err)
		require.NotContains(t, err.Error(), testserver.SecretKey)
		for _, sentinel := range sentinels {
			if sentinel == answer.want { //nolint:errorlint // the table holds the sentinels themselves
				require.ErrorIs(t, err, sentinel, "%+v", answer)
			} else {
				require.NotErrorIs(t, err, sentinel, "%+v", answer)
			}
		}
	}
}

func TestIgnoredRangeIsNoticed(t *testing.T) {
	store := answering(t, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "0123456789") })
	for _, part := range []remote.Range{{Offset: 0, Length: 4}, {Offset: 2, Length: 100}} {
		_, err := store.Get(t.Context(), "key", part)
		require.ErrorContains(t, err, "Range")
	}
}

func TestDeleteReportsKeysThatFailInsideASuccess(t *testing.T) {
	store := answering(t, func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, "<DeleteResult><Error><Key>volume/a</Key><Code>AccessDenied</Code></Error></DeleteResult>")
	})
	require.ErrorIs(t, store.Delete(t.Context(), []string{"a"}), remote.ErrRefused)
}

func TestMissingBucketIsNotAnEmptyVolume(t *testing.T) {
	server := testserver.MinIO(t)
	server.Setenv(t)
	store := open(t, strings.Replace(server.RemoteURL("volume"), testserver.Bucket, "absent", 1))
	_, err := store.List(t.Context(), "", "", 1)
	require.ErrorContains(t, err, "the bucket does not exist")
	_, err = store.Get(t.Context(), "key", remote.Range{})
	require.ErrorIs(t, err, remote.ErrRefused)
}

func TestEnvironmentAloneSelectsTheEndpoint(t *testing.T) {
	testserver.FakeS3(t).Setenv(t)
	t.Setenv("AWS_REGION", "auto")
	require.NoError(t, open(t, "s3://"+testserver.Bucket+"/volume").Put(t.Context(), "key", []byte("x"), remote.Condition{}))
}

func TestDirectoryIsCreatedByWritingOnlyAndIsPrivate(t *testing.T) {
	root := filepath.Join(t.TempDir(), "new", "volume")
	client := remote.NewClient(open(t, "file://"+root))
	require.Empty(t, keys(t, client, "", ""))
	require.NoError(t, client.Ping(t.Context(), "key"))
	require.NoDirExists(t, filepath.Dir(root))

	require.NoError(t, client.Create(t.Context(), "a/key", []byte("x")))
	for _, path := range []string{root, filepath.Join(root, "a", "key")} {
		info, err := os.Stat(path)
		require.NoError(t, err)
		require.Zero(t, info.Mode().Perm()&0o077)
	}
}

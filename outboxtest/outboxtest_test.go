package outboxtest_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/graftbox/graftbox/outboxtest"
	"github.com/graftbox/graftbox/volume"
	"github.com/graftbox/graftbox/worker"
	"github.com/stretchr/testify/require"
)

// spy is a test that keeps its failure to itself.
type spy struct {
	testing.TB
	failure string
}

func (s *spy) Fatalf(format string, args ...any) {
	s.failure = fmt.Sprintf(format, args...)
	runtime.Goexit()
}

func failureOf(t *testing.T, test func(testing.TB)) string {
	s := &spy{TB: t}
	var running sync.WaitGroup
	running.Go(func() { test(s) })
	running.Wait()
	return s.failure
}

func TestAssertionsMatchTheFieldsThatAreSet(t *testing.T) {
	vol, ob := outboxtest.Open(t)
	tomorrow := time.Now().Add(24 * time.Hour)
	receipt, err := ob.RecordMany(t.Context(), []volume.Intent{
		{Queue: "email", Name: "ada", Payload: []byte("welcome"), Headers: map[string]string{"a": "1", "b": "2"}},
		{Queue: "email", Name: "ada", Key: "reminder", NotBefore: tomorrow},
	})
	require.NoError(t, err)
	require.Equal(t, receipt.JobID(0), outboxtest.RequireEnqueued(t, vol, volume.Intent{Queue: "email", Headers: map[string]string{"b": "2"}}).JobID)
	require.Equal(t, "reminder", outboxtest.RequireEnqueued(t, vol, volume.Intent{Queue: "email", NotBefore: tomorrow}).Key)
	for _, absent := range []volume.Intent{
		{Queue: "sms"}, {Queue: "email", Name: "bob"}, {Queue: "email", Key: "reminder", Payload: []byte("welcome")},
		{Queue: "email", Headers: map[string]string{"c": ""}}, {Queue: "email", JobID: receipt.JobID(0), NotBefore: tomorrow},
	} {
		outboxtest.RequireNotEnqueued(t, vol, absent)
		require.Contains(t, failureOf(t, func(t testing.TB) { outboxtest.RequireEnqueued(t, vol, absent) }), "found 0")
	}
	twice := volume.Intent{Queue: "email", Name: "ada"}
	require.Contains(t, failureOf(t, func(t testing.TB) { outboxtest.RequireEnqueued(t, vol, twice) }), "found 2")
	require.Contains(t, failureOf(t, func(t testing.TB) { outboxtest.RequireNotEnqueued(t, vol, twice) }), `Payload: "welcome"`)
	require.Contains(t, failureOf(t, func(t testing.TB) { outboxtest.RequireNotEnqueued(t, vol, volume.Intent{}) }), "queue name")
}

func TestRunSettlesParksKeepsAndFollowsChains(t *testing.T) {
	vol, ob := outboxtest.Open(t)
	_, err := ob.RecordMany(t.Context(), []volume.Intent{
		{Queue: "q", Name: "parent"}, {Queue: "q", Name: "flaky"}, {Queue: "q", Name: "hopeless"},
		{Queue: "q", Name: "later", NotBefore: time.Now().Add(time.Hour)},
	})
	require.NoError(t, err)
	handler := ob.Handler(func(_ context.Context, tx *volume.Tx, job worker.Job) (err error) {
		switch job.Name {
		case "parent":
			_, err = tx.Enqueue(volume.Intent{Queue: "q", Name: "child"})
		case "flaky":
			err = errors.New("not now")
		case "hopeless":
			err = worker.Permanent(errors.New("never"))
		}
		return err
	})
	var got []string
	for _, result := range outboxtest.Run(t, vol, "q", handler) {
		got = append(got, fmt.Sprint(result.Job.Name, ": ", result.Err))
	}
	require.Equal(t, []string{"parent: <nil>", "flaky: not now", "hopeless: never", "child: <nil>"}, got)
	require.Equal(t, "never", outboxtest.Dead(t, vol, "q")[0].Reason)
	require.Contains(t, failureOf(t, func(t testing.TB) { outboxtest.RequireRun(t, vol, "q", handler) }), "not now")

	outboxtest.MakeDue(t, vol, "q")
	require.Len(t, outboxtest.RequireRun(t, vol, "q", func(context.Context, worker.Job) error { return nil }), 2)
	require.Empty(t, outboxtest.Enqueued(t, vol, "q"))
}

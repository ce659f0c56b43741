package outboxtest

import (
	"bytes"
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/graftbox/graftbox/bus"
	"github.com/graftbox/graftbox/internal/record"
	"github.com/graftbox/graftbox/outbox"
	"github.com/graftbox/graftbox/volume"
)

// Open returns a new volume and its outbox, which publishes nothing by itself.
// Both are closed when the test ends.
func Open(t testing.TB) (*volume.Volume, *outbox.Outbox) {
	t.Helper()
	vol, err := volume.Open(t.Context(), volume.Options{Dir: t.TempDir()})
	check(t, err)
	t.Cleanup(func() { check(t, vol.Close()) })
	ob, err := outbox.Open(vol, bus.NewMemory(), outbox.Options{ManualDrain: true})
	check(t, err)
	t.Cleanup(func() { check(t, ob.Shutdown(context.Background())) })
	return vol, ob
}

// Enqueued returns a queue's unsettled intents: the ready ones in order, then the
// scheduled ones.
func Enqueued(t testing.TB, vol *volume.Volume, queue string) []volume.Entry {
	t.Helper()
	return append(list(t, vol, queue, volume.Ready), list(t, vol, queue, volume.Scheduled)...)
}

// Dead returns a queue's dead letters.
func Dead(t testing.TB, vol *volume.Volume, queue string) []volume.Entry {
	t.Helper()
	return list(t, vol, queue, volume.Dead)
}

// RequireEnqueued ends the test unless exactly one unsettled intent matches want,
// and returns that one. want needs a Queue. Its other fields must be equal if they
// are set, and its Headers must be among the intent's.
func RequireEnqueued(t testing.TB, vol *volume.Volume, want volume.Intent) volume.Entry {
	t.Helper()
	return requireMatches(t, vol, want, 1)[0]
}

// RequireNotEnqueued ends the test if an unsettled intent matches want.
func RequireNotEnqueued(t testing.TB, vol *volume.Volume, want volume.Intent) {
	t.Helper()
	requireMatches(t, vol, want, 0)
}

func requireMatches(t testing.TB, vol *volume.Volume, want volume.Intent, n int) (matched []volume.Entry) {
	t.Helper()
	const shown = 20
	entries := Enqueued(t, vol, want.Queue)
	var listing strings.Builder
	for i, e := range entries {
		if matches(e.Intent, want) {
			matched = append(matched, e)
		}
		if i < shown {
			listing.WriteString("\n\t" + describe(e.Intent))
		}
	}
	if len(matched) != n {
		t.Fatalf("outboxtest: want %d intents like %s, found %d among the %d of queue %s:%s",
			n, describe(want), len(matched), len(entries), want.Queue, &listing)
	}
	return matched
}

func matches(got, want volume.Intent) bool {
	for name, value := range want.Headers {
		if v, ok := got.Headers[name]; !ok || v != value {
			return false
		}
	}
	return unsetOrEqual(want.JobID, got.JobID) && unsetOrEqual(want.Name, got.Name) &&
		unsetOrEqual(want.Version, got.Version) && unsetOrEqual(want.Key, got.Key) &&
		(want.Payload == nil || bytes.Equal(want.Payload, got.Payload)) &&
		(want.NotBefore.IsZero() || want.NotBefore.Equal(got.NotBefore))
}

func unsetOrEqual[T comparable](want, got T) bool {
	var unset T
	return want == unset || want == got
}

// describe shows the fields that are set.
func describe(in volume.Intent) string {
	var fields []string
	show := func(set bool, format string, value any) {
		if set {
			fields = append(fields, fmt.Sprintf(format, value))
		}
	}
	show(!in.JobID.IsZero(), "JobID: %v", in.JobID)
	show(in.Name != "", "Name: %.80q", in.Name)
	show(!in.Version.IsZero(), "Version: %v", in.Version)
	show(in.Key != "", "Key: %.80q", in.Key)
	show(in.Payload != nil, "Payload: %.200q", in.Payload)
	show(len(in.Headers) > 0, "Headers: %.80q", in.Headers)
	show(!in.NotBefore.IsZero(), "NotBefore: %v", in.NotBefore)
	return "{" + strings.Join(fields, ", ") + "}"
}

func list(t testing.TB, vol *volume.Volume, queue string, state volume.State) (entries []volume.Entry) {
	t.Helper()
	check(t, record.CheckQueueName(queue))
	for e, err := range vol.Intents(t.Context(), queue, state) {
		check(t, err)
		entries = append(entries, e)
	}
	return entries
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("outboxtest: %v", err)
	}
}

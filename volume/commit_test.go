package volume

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"

	"github.com/graftbox/graftbox/branded"
	"github.com/graftbox/graftbox/internal/record"
)

func TestBothRangesAreGaplessAcrossOpenings(t *testing.T) {
	v := newVolume(t)
	require.EqualValues(t, 1, v.Head(), "creating the volume is the first commit")
	first, err := v.Commit(background, Change{Base: 1, Pages: map[PageIdx][]byte{17: []byte("order")}, Intents: []Intent{{Queue: "a"}, {Queue: "b"}, {Queue: "a"}}})
	require.NoError(t, err)
	require.Equal(t, [2]LSN{2, OutboxBase}, [2]LSN{first.LSN, first.FirstIntent})
	require.Zero(t, put(t, v, 1, "no intent").FirstIntent)

	v = reopen(t, v)
	second := enqueue(t, v, Intent{Queue: "a"})
	require.Equal(t, [2]LSN{4, OutboxBase + 3}, [2]LSN{second.LSN, second.FirstIntent})
	var got []string
	for _, e := range entries(t, v, "a", Ready) {
		got = append(got, fmt.Sprint(e.LSN-OutboxBase, e.JobID))
	}
	require.Equal(t, []string{fmt.Sprint(0, first.JobID(0)), fmt.Sprint(2, first.JobID(2)), fmt.Sprint(3, second.JobID(0))}, got)
}

func TestTheEndOfARangeIsAnError(t *testing.T) {
	opts := inMemory(vfs.NewMem())
	require.NoError(t, Create(background, opts, Image{Head: record.Head{LSN: record.MaxCommitLSN - 2, LastIntent: record.MaxIntentLSN - 1}}))
	v := mustOpen(t, opts)
	enqueue(t, v, Intent{Queue: "q"})
	_, err := v.Commit(background, Change{Intents: []Intent{{Queue: "q"}}})
	require.ErrorIs(t, err, ErrTooLarge)
	put(t, v, 1, "last")
	_, err = v.Commit(background, Change{Base: v.Head(), Deletes: []PageIdx{1}})
	require.ErrorIs(t, err, ErrTooLarge)
}

func TestARawCommitDependsOnEveryPageAndOnNothingElse(t *testing.T) {
	v := newVolume(t)
	change := Change{Base: v.Head(), Pages: map[PageIdx][]byte{1: []byte("mine")}, Intents: []Intent{{Queue: "q"}}}
	enqueue(t, v, Intent{Queue: "other", Key: "k"})
	_, err := v.Commit(background, change)
	require.NoError(t, err)

	change.Base = v.Head()
	head := put(t, v, 2, "theirs").LSN
	_, err = v.Commit(background, change)
	require.ErrorIs(t, err, ErrConflict)
	require.NotErrorIs(t, err, ErrOutcomeUnknown)
	require.Equal(t, head, v.Head())
	require.Len(t, entries(t, v, "q", Ready), 1)
}

func TestBadInputIsNamedAndChangesNothing(t *testing.T) {
	v := newVolume(t)
	huge, many := map[PageIdx][]byte{}, map[string]string{}
	for i := range 65 {
		huge[PageIdx(i)] = make([]byte, MaxPageBytes)
	}
	for i := range MaxHeaders + 1 {
		many[fmt.Sprint(i)] = ""
	}
	one := func(in Intent) Change { return Change{Intents: []Intent{{Queue: "fine"}, in}} }
	for cause, change := range map[string]Change{
		`queue name "" is not`:     one(Intent{}),
		`queue name "a{b}"`:        one(Intent{Queue: "a{b}"}),
		`queue name "a\x1b[2J"`:    one(Intent{Queue: "a\x1b[2J"}),
		"too large: a payload":     one(Intent{Queue: "q", Payload: make([]byte, MaxPayloadBytes+1)}),
		"too large: an intent's n": one(Intent{Queue: "q", Name: strings.Repeat("n", MaxNameBytes+1)}),
		"257 headers":              one(Intent{Queue: "q", Headers: many}),
		"but no name":              one(Intent{Queue: "q", Version: branded.MustParse("USR0KHTOWnGLuC")}),
		"is out of range":          one(Intent{Queue: "q", NotBefore: time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)}),
		`"k" twice`:                {Intents: []Intent{{Queue: "q", Key: "k"}, {Queue: "q", Key: "k"}}},
		"too large: page 3":        {Base: 1, Pages: map[PageIdx][]byte{3: make([]byte, MaxPageBytes+1)}},
		"too large: the commit":    {Base: 1, Pages: huge},
		"needs a base":             {Pages: map[PageIdx][]byte{1: nil}},
		"ahead of the head":        {Base: 2, Pages: map[PageIdx][]byte{1: nil}},
		"both Pages and Deletes":   {Base: 1, Pages: map[PageIdx][]byte{1: nil}, Deletes: []PageIdx{1}},
	} {
		_, err := v.Commit(background, change)
		require.ErrorContains(t, err, cause)
		require.NotErrorIs(t, err, ErrOutcomeUnknown)
	}
	cancelled, cancel := context.WithCancel(background)
	cancel()
	_, err := v.Commit(cancelled, one(Intent{Queue: "q"}))
	require.ErrorIs(t, err, context.Canceled)
	require.EqualValues(t, 1, v.Head())
	require.Empty(t, v.Queues())
}

func TestCallersMayReuseEveryBuffer(t *testing.T) {
	v := newVolume(t)
	page, payload := []byte("page"), []byte("payload")
	_, err := v.Commit(background, Change{Base: 1, Pages: map[PageIdx][]byte{1: page}, Intents: []Intent{{Queue: "q", Payload: payload}}})
	require.NoError(t, err)
	clear(page)
	clear(payload)
	for range 4 {
		require.NoError(t, v.View(background, func(s *Snapshot) error {
			page, err := s.Read(1)
			scanned, entry := collect(t, s.Scan(0, 9))[0], entries(t, v, "q", Ready)[0]
			require.Equal(t, "page page payload", fmt.Sprintf("%s %s %s", page, scanned.Data, entry.Payload))
			clear(page)
			clear(scanned.Data)
			clear(entry.Payload)
			return err
		}))
		require.NoError(t, v.checkpoint(background))
	}
}

func TestAKeyIsRememberedForADayInItsQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		v := newVolume(t)
		chosen := branded.MustParse("ORD0KHTOWnGLuC")
		first := enqueue(t, v, Intent{Queue: "q", Key: "k"}, Intent{Queue: "q", JobID: chosen})
		require.Equal(t, chosen, first.JobID(1))
		enqueue(t, v, Intent{Queue: "other", Key: "k"})
		for _, wait := range []time.Duration{0, time.Hour, KeyWindow - time.Hour - time.Second} {
			time.Sleep(wait)
			for i, again := range []Intent{{Queue: "q", Key: "k"}, {Queue: "q", JobID: chosen}} {
				_, err := v.Commit(background, Change{Base: v.Head(), Pages: map[PageIdx][]byte{1: nil}, Intents: []Intent{{Queue: "q"}, again}})
				var duplicate *DuplicateJobError
				require.ErrorIs(t, err, ErrDuplicateJob)
				require.ErrorAs(t, err, &duplicate)
				require.Equal(t, first.JobID(i), duplicate.JobID)
			}
			v = reopen(t, v)
		}
		require.Empty(t, allPages(t, v), "a duplicate fails whole")
		time.Sleep(time.Second)
		enqueue(t, v, Intent{Queue: "q", Key: "k"})
		require.Len(t, entries(t, v, "q", Ready), 3)
	})
}

func TestSendingAChangeAgainSaysThatItLanded(t *testing.T) {
	v := newVolume(t)
	change := Change{Base: 1, Pages: map[PageIdx][]byte{1: nil}, Intents: []Intent{{Queue: "q", Key: "k"}}}
	_, err := v.Commit(background, change)
	require.NoError(t, err)
	_, err = v.Commit(background, change)
	require.ErrorIs(t, err, ErrDuplicateJob)
}

func TestIDsAndTimesRiseWhenTheClockStepsBack(t *testing.T) {
	v := newVolume(t)
	version, err := v.Mint("VER")
	require.NoError(t, err)
	first := enqueue(t, v, Intent{Queue: "q"})
	require.NoError(t, v.Close())
	opts := v.cfg.Options
	opts.Knobs.Now = func() time.Time { return time.Now().Add(-time.Hour) }
	v = mustOpen(t, opts)
	later, err := v.Mint("VER")
	require.NoError(t, err)
	require.True(t, later.NewerThan(version))
	require.True(t, enqueue(t, v, Intent{Queue: "q"}).JobID(0).NewerThan(first.JobID(0)))
	both := entries(t, v, "q", Ready)
	require.False(t, both[1].RecordedAt.Before(both[0].RecordedAt))
}

func TestAFullBacklogRefusesNewWorkButNotItsDraining(t *testing.T) {
	opts := inMemory(vfs.NewMem())
	opts.BacklogLimit = 1000
	v := mustOpen(t, opts)
	job := Intent{Queue: "q", Payload: make([]byte, 900)}
	enqueue(t, v, job)
	_, err := v.Commit(background, Change{Intents: []Intent{job}})
	require.ErrorIs(t, err, ErrBacklogFull)
	enqueue(t, v, Intent{Queue: "other"})
	_, err = v.Update(background, func(tx *Tx) error {
		if _, err := tx.Settle(entries(t, v, "other", Ready)[0].Settlement(Done)); err != nil {
			return err
		}
		_, err := tx.Enqueue(job)
		return err
	})
	require.NoError(t, err)
}

func TestASettlementMustNameTheRightJob(t *testing.T) {
	v := newVolume(t)
	r := enqueue(t, v, Intent{Queue: "q"}, Intent{Queue: "other"}, Intent{Queue: "q"})
	v.MarkPublished("q", r.FirstIntent+2)
	applied, err := v.Settle(background, []Settlement{
		{Queue: "q", LSN: r.FirstIntent, JobID: r.JobID(2)},
		{Queue: "q", LSN: r.FirstIntent + 1, JobID: r.JobID(1)},
		{Queue: "q", LSN: r.FirstIntent + 2, JobID: r.JobID(2)},
		{Queue: "q", LSN: r.FirstIntent + 2, JobID: r.JobID(2), Outcome: Park},
		{Queue: "q", LSN: r.FirstIntent + 3, JobID: r.JobID(2)},
		{Queue: "none", LSN: 1},
	})
	require.NoError(t, err)
	require.Equal(t, []bool{false, false, true, false, false, false}, applied)
	require.Equal(t, QueueStatus{Name: "q", Ready: 1, Bytes: 32, Published: r.FirstIntent + 2, Top: r.FirstIntent + 2}, reopen(t, v).Queue("q"))
}

func TestSubmittedCommitsShareOneSync(t *testing.T) {
	v := newVolume(t)
	var last Pending
	for base, i := v.Head(), 0; i < 5; base, i = last.LSN(), i+1 {
		var err error
		last, err = v.Submit(background, Change{Base: base, Pages: map[PageIdx][]byte{PageIdx(i): nil}})
		require.NoError(t, err)
	}
	require.Empty(t, allPages(t, v), "a snapshot shows only what is acknowledged")
	_, err := last.Wait(background)
	require.NoError(t, err)
	require.Len(t, allPages(t, v), 5)
	reader := v.newCommitReader(2)
	defer reader.Close()
	group, err := reader.Next()
	require.NoError(t, err)
	require.Len(t, group, 5)
}

func TestTheContextsHeadersReachEachIntent(t *testing.T) {
	opts := inMemory(vfs.NewMem())
	opts.Headers = func(context.Context) map[string]string { return map[string]string{"trace": "t", "who": "context"} }
	v := mustOpen(t, opts)
	enqueue(t, v, Intent{Queue: "q", Headers: map[string]string{"who": "intent"}}, Intent{Queue: "q"})
	got := entries(t, v, "q", Ready)
	require.Equal(t, map[string]string{"trace": "t", "who": "intent"}, got[0].Headers)
	require.Equal(t, map[string]string{"trace": "t", "who": "context"}, got[1].Headers)
}

func TestSubscribersGetCommitsInOrderAndNeverBlockAWriter(t *testing.T) {
	v := newVolume(t)
	put(t, v, 1, "before")
	var seen []Commit
	for commit, err := range v.Subscribe(background, 2) {
		require.NoError(t, err)
		if seen = append(seen, commit); len(seen) == 2 {
			break
		}
		enqueue(t, v, Intent{Queue: "b", NotBefore: time.Now().Add(time.Hour)}, Intent{Queue: "a"})
	}
	require.Equal(t, map[PageIdx][]byte{1: []byte("before")}, seen[0].Pages)
	require.EqualValues(t, 3, seen[1].LSN)
	require.Equal(t, []State{Scheduled, Ready}, []State{seen[1].Intents[0].State, seen[1].Intents[1].State})

	var last error
	for _, last = range v.Subscribe(background, 2) {
		for v.Head() < 1000 {
			put(t, v, 1, "while the subscriber sleeps")
		}
	}
	require.ErrorIs(t, last, ErrExpired)
}

func TestAnEmptyChangeDoesNotCarryItsBasePastOtherCommits(t *testing.T) {
	v := newVolume(t)
	base := v.Head()
	put(t, v, 1, "another writer's")
	receipt, err := v.Commit(background, Change{Base: base})
	require.NoError(t, err)
	_, err = v.Commit(background, Change{Base: receipt.LSN, Pages: map[PageIdx][]byte{1: []byte("from a stale read")}})
	require.ErrorIs(t, err, ErrConflict)
}

func TestTheContextsHeadersReachAnIntentThatFollowsARequeue(t *testing.T) {
	opts := inMemory(vfs.NewMem())
	trace := map[string]string{"trace": "1"}
	opts.Headers = func(context.Context) map[string]string { return trace }
	v := mustOpen(t, opts)
	enqueue(t, v, Intent{Queue: "q"})
	_, err := v.Update(background, func(tx *Tx) error {
		_, err := tx.Settle(entries(t, v, "q", Ready)[0].Settlement(Requeue))
		require.NoError(t, err)
		_, err = tx.Enqueue(Intent{Queue: "next"})
		return err
	})
	require.NoError(t, err)
	require.Equal(t, trace, entries(t, v, "next", Ready)[0].Headers)
}

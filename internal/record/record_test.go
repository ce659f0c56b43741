package record

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/graftbox/graftbox/branded"
	"github.com/graftbox/graftbox/internal/golden"
)

var (
	plainIntent = Intent{Queue: "email", Payload: []byte("hello")}
	fullIntent  = Intent{
		Queue: "email", JobID: branded.MustParse("ORD0KHTOWnGLuC"), Name: "user/7", Version: branded.MustParse("USR0NgWEfAEJfs"),
		Key: "once", Payload: []byte{0, 255}, Headers: map[string]string{"b": "2", "a": ""}, NotBefore: time.Unix(1800000000, 5).UTC(),
	}
)

func sampleRun() []byte {
	run := AppendIntent(AppendIntent(AppendIntent(nil, &plainIntent, 0), &fullIntent, 1), &plainIntent, 3)
	Stamp(run, OutboxBase+5, 1700000000e9, 1000)
	return run
}

func sampleDelta() *Delta {
	return &Delta{
		First: 7, Head: Head{LSN: 9, LastIntent: OutboxBase + 9, Time: 1700000000e9, Minted: 1004},
		Pages: []Page{{Idx: 1, Data: []byte("one")}, {Idx: 2, Data: []byte{}}, {Idx: MaxPageIdx, Deleted: true}},
		Marks: []Mark{{Key: "ua", Value: []byte("v"), Expires: 1800000000e9}, {Key: "ub", Deleted: true}},
		Queues: []Queue{{
			Name: "email", Runs: []Run{{After: OutboxBase + 2, Last: OutboxBase + 9, Data: sampleRun()}},
			Tally: Tally{
				Settled: Spans{{NoIntent, OutboxBase}, {OutboxBase + 1, OutboxBase + 2}}, Top: OutboxBase + 9,
				Published: OutboxBase + 2, Ready: 1, Scheduled: -1, Dead: 2, Bytes: -40, Switch: Pause,
			},
		}},
	}
}

func TestDeltaMatchesItsGoldenFile(t *testing.T) {
	stored := golden.Equal(t, "commit/v1.bin", sampleDelta().Append(nil))
	decoded, rest, err := DecodeDelta(stored)
	require.NoError(t, err)
	require.Empty(t, rest)
	require.Equal(t, sampleDelta(), decoded)
	for n := range stored {
		_, _, err := DecodeDelta(stored[:n])
		require.ErrorIs(t, err, ErrCorrupt)
	}
}

func TestARunGivesBackItsIntents(t *testing.T) {
	reader := NewRunReader(sampleRun())
	for _, want := range []struct {
		offset uint64
		in     Intent
	}{{0, plainIntent}, {1, fullIntent}, {4, plainIntent}} {
		require.True(t, reader.Next())
		if want.in.JobID.IsZero() {
			want.in.JobID, _ = branded.New(JobBrand, 1000+want.offset)
		}
		require.EqualValues(t, OutboxBase+5+want.offset, reader.LSN)
		require.Equal(t, want.in, reader.Intent("email"))
		require.Equal(t, want.in.Weight(), reader.Weight)
	}
	require.False(t, reader.Next())
	require.NoError(t, reader.Err())
}

func TestSpansBehaveLikeASet(t *testing.T) {
	rng := rand.New(rand.NewPCG(3, 4))
	for range 200 {
		var spans Spans
		var set [80]bool
		for range rng.IntN(12) {
			after := rng.IntN(70)
			last := after + 1 + rng.IntN(6)
			spans = spans.Union(Spans{{NoIntent + LSN(after), NoIntent + LSN(last)}})
			for i := after + 1; i <= last; i++ {
				set[i] = true
			}
		}
		floor := 0
		for set[floor+1] {
			floor++
		}
		require.Equal(t, NoIntent+LSN(floor), spans.Floor())
		for i := 1; i < len(set)-1; i++ {
			require.Equal(t, set[i], spans.Contains(NoIntent+LSN(i)))
			require.Equal(t, set[i] && set[i+1], spans.Covers(NoIntent+LSN(i-1), NoIntent+LSN(i+1)))
		}
	}
}

func TestMergeKeepsTheNewestAndDropsWhatIsSettled(t *testing.T) {
	run := func(n LSN) []Run { return []Run{{After: NoIntent + n, Last: OutboxBase + n, Data: []byte{byte(n)}}} }
	merged := Merge([]*Delta{
		{First: 2, Pages: []Page{{Idx: 5, Data: []byte("old")}}, Queues: []Queue{{Name: "q", Runs: run(0), Tally: Tally{Ready: 1}}}},
		{Pages: []Page{{Idx: 5, Deleted: true}, {Idx: 1}}, Queues: []Queue{{Name: "q", Runs: run(1), Tally: Tally{Ready: 1}}}},
		{Head: Head{LSN: 4}, Queues: []Queue{{Name: "q", Runs: run(2), Tally: Tally{Settled: Spans{{NoIntent, OutboxBase}}}}}},
	})
	require.Equal(t, &Delta{
		First: 2, Head: Head{LSN: 4}, Pages: []Page{{Idx: 1}, {Idx: 5, Deleted: true}},
		Queues: []Queue{{
			Name: "q", Runs: []Run{{After: OutboxBase, Last: OutboxBase + 2, Data: []byte{1, 2}}},
			Tally: Tally{Ready: 2, Settled: Spans{{NoIntent, OutboxBase}}},
		}},
	}, merged)
}

func TestHistoriesAreComparedByNonceNotByLSN(t *testing.T) {
	a, b, c := Opening{Nonce: Nonce{1}, Start: 1}, Opening{Nonce: Nonce{2}, Start: 90}, Opening{Nonce: Nonce{3}, Start: 100}
	require.EqualValues(t, 90, CommonLSN(Lineage{a}, 100, Lineage{a, b}, 100))
	require.EqualValues(t, 80, CommonLSN(Lineage{a}, 80, Lineage{a, b}, 100))
	require.EqualValues(t, 90, CommonLSN(Lineage{a, c}, 120, Lineage{a, c, b}, 130), "c's start never reached the bucket")
	require.EqualValues(t, 100, CommonLSN(Lineage{a, c}, 100, Lineage{a}, 100))
}

func FuzzDecodeDelta(f *testing.F) {
	f.Add(sampleDelta().Append(nil))
	f.Fuzz(func(t *testing.T, b []byte) {
		d, _, err := DecodeDelta(b)
		if err != nil {
			return
		}
		again, _, err := DecodeDelta(d.Append(nil))
		require.NoError(t, err)
		require.Equal(t, d, again)
	})
}

func FuzzRunReader(f *testing.F) {
	f.Add(sampleRun())
	f.Fuzz(func(t *testing.T, b []byte) {
		last := NoIntent
		reader := NewRunReader(b)
		for ; reader.Next(); last = reader.LSN {
			require.Greater(t, reader.LSN, last)
			require.False(t, reader.Intent("q").JobID.IsZero())
		}
	})
}

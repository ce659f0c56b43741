package volume

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"
)

// model is what a volume should hold, kept in plain maps.
type model struct {
	t       *testing.T
	rng     *rand.Rand
	v       *Volume
	now     atomic.Int64
	pages   map[PageIdx]string
	marks   map[string]string
	intents map[string]modelIntent // by job id
}

type modelIntent struct {
	queue, payload string
	state          State
	due            time.Time
}

var modelQueues = []string{"a", "a.b", "c"}

func (m *model) text() string {
	sizes := []int{0, 8, 400, 600, 5000, 40_000}
	return strings.Repeat(string(rune('a'+m.rng.IntN(26))), m.rng.IntN(sizes[m.rng.IntN(len(sizes))]+1))
}

func (m *model) index() PageIdx {
	if m.rng.IntN(10) == 0 {
		return MaxPageIdx - PageIdx(m.rng.IntN(3))
	}
	return PageIdx(m.rng.IntN(60))
}

func (m *model) change(tx *Tx) {
	switch idx, key, text := m.index(), fmt.Sprint("mark", m.rng.IntN(9)), m.text(); m.rng.IntN(9) {
	case 0, 1, 2:
		require.NoError(m.t, tx.Write(idx, []byte(text)))
		m.pages[idx] = text
	case 3:
		require.NoError(m.t, tx.Delete(idx))
		delete(m.pages, idx)
	case 4:
		require.NoError(m.t, tx.SetMark(key, []byte(text), 0))
		m.marks[key] = text
	case 5:
		require.NoError(m.t, tx.DeleteMark(key))
		delete(m.marks, key)
	case 6:
		first, last := m.index(), m.index()
		want := maps.Clone(m.pages)
		maps.DeleteFunc(want, func(idx PageIdx, _ string) bool { return idx < first || idx > last })
		require.Equal(m.t, want, pageMap(m.t, tx.Scan(first, last)))
	default:
		in := modelIntent{queue: modelQueues[m.rng.IntN(len(modelQueues))], payload: text}
		if m.rng.IntN(4) == 0 {
			in.state, in.due = Scheduled, m.v.Now().Add(time.Duration(1+m.rng.IntN(100))*time.Second)
		}
		id, err := tx.Enqueue(Intent{Queue: in.queue, Payload: []byte(text), NotBefore: in.due})
		require.NoError(m.t, err)
		m.intents[id.String()] = in
	}
}

func (m *model) settle() {
	var settlements []Settlement
	for _, e := range entries(m.t, m.v, modelQueues[m.rng.IntN(len(modelQueues))], State(m.rng.IntN(3))) {
		outcome := []Outcome{Done, Done, Park, Requeue}[m.rng.IntN(4)]
		if m.rng.IntN(3) == 0 || outcome == Park && e.State == Dead {
			continue
		}
		settlements = append(settlements, e.Settlement(outcome))
		in := m.intents[e.JobID.String()]
		in.state = map[Outcome]State{Park: Dead, Requeue: Ready}[outcome]
		if m.intents[e.JobID.String()] = in; outcome == Done {
			delete(m.intents, e.JobID.String())
		}
	}
	m.rng.Shuffle(len(settlements), func(i, j int) { settlements[i], settlements[j] = settlements[j], settlements[i] })
	applied, err := m.v.Settle(background, settlements)
	require.NoError(m.t, err)
	require.NotContains(m.t, applied, false)
	applied, err = m.v.Settle(background, settlements)
	require.NoError(m.t, err)
	require.NotContains(m.t, applied, true, "an intent is settled once")
}

func (m *model) letTimePass() {
	m.now.Add(int64(20 * time.Second))
	next, err := m.v.RequeueDue(background)
	require.NoError(m.t, err)
	for id, in := range m.intents {
		if in.state == Scheduled && !in.due.After(m.v.Now()) {
			in.state = Ready
			m.intents[id] = in
		} else if in.state == Scheduled {
			require.False(m.t, next.IsZero() || next.After(in.due), "the next due time is never late")
		}
	}
}

func (m *model) compare() {
	require.Equal(m.t, m.pages, allPages(m.t, m.v))
	require.NoError(m.t, m.v.View(background, func(s *Snapshot) error {
		for i := range 60 {
			page, err := s.Read(PageIdx(i))
			want, present := m.pages[PageIdx(i)]
			require.Equal(m.t, present, err == nil)
			require.Equal(m.t, want, string(page))
			value, ok, err := s.Mark(fmt.Sprint("mark", i))
			want, present = m.marks[fmt.Sprint("mark", i)]
			require.NoError(m.t, err)
			require.Equal(m.t, present, ok)
			require.Equal(m.t, want, string(value))
		}
		return nil
	}))
	held := 0
	for _, queue := range modelQueues {
		var counts [3]int64
		var bytes int64
		for state := Ready; state <= Dead; state++ {
			found := entries(m.t, m.v, queue, state)
			require.True(m.t, state == Scheduled || slices.IsSortedFunc(found, func(a, b Entry) int { return cmp.Compare(a.LSN, b.LSN) }))
			for _, e := range found {
				want := m.intents[e.JobID.String()]
				require.Equal(m.t, modelIntent{queue, string(e.Payload), state, want.due}, want)
				if counts[state]++; state != Dead {
					bytes += int64(e.stored().Weight())
				}
			}
			held += len(found)
		}
		status := m.v.Queue(queue)
		require.Equal(m.t, counts, [3]int64{status.Ready, status.Scheduled, status.Dead})
		require.Equal(m.t, bytes, status.Bytes)
	}
	require.Len(m.t, m.intents, held)
}

func TestRandomWorkMatchesAModelThroughCheckpointsAndCrashes(t *testing.T) {
	for seed := range uint64(scaled(6, 1)) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			m := &model{t: t, rng: rand.New(rand.NewPCG(seed, 0)), pages: map[PageIdx]string{}, marks: map[string]string{}, intents: map[string]modelIntent{}}
			m.now.Store(time.Now().UnixNano())
			fs := vfs.NewCrashableMem()
			open := func() {
				opts := inMemory(fs)
				opts.Knobs.Now = func() time.Time { return time.Unix(0, m.now.Load()) }
				m.v = mustOpen(t, opts)
			}
			open()
			var old *Snapshot
			var oldPages map[PageIdx]string
			for range 400 {
				switch roll := m.rng.IntN(100); {
				case roll < 70:
					_, err := m.v.Update(background, func(tx *Tx) error {
						for range 1 + m.rng.IntN(8) {
							m.change(tx)
						}
						return nil
					})
					require.NoError(t, err)
				case roll < 85:
					m.settle()
				case roll < 90:
					m.letTimePass()
				case roll < 97:
					m.compare()
					if old != nil {
						require.Equal(t, oldPages, pageMap(t, old.Scan(0, MaxPageIdx)), "a snapshot does not change")
						old.Close()
					}
					var err error
					old, err = m.v.Snapshot(background)
					require.NoError(t, err)
					oldPages = maps.Clone(m.pages)
				default:
					if roll < 99 {
						fs = fs.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 50, RNG: m.rng})
					}
					require.NoError(t, m.v.Close())
					open()
					old = nil
				}
			}
			m.compare()
			m.v = reopen(t, m.v)
			verified, err := m.v.Verify(background, nil)
			require.NoError(t, err)
			require.EqualValues(t, len(m.intents), verified.Intents)
		})
	}
}

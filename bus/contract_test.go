package bus_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/graftbox/graftbox/branded"
	"github.com/graftbox/graftbox/bus"
	"github.com/graftbox/graftbox/internal/busfault"
	"github.com/graftbox/graftbox/internal/record"
	"github.com/graftbox/graftbox/internal/testserver"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
)

const base = bus.LSN(record.OutboxBase)

func TestContractInProcess(t *testing.T) {
	t.Parallel()
	b := open(t, "")
	runContract(t, b, func(lane bus.Lane, part busfault.Part) { busfault.Of(b).Lose(lane.Queue, lane.Group, part) })
}

func TestContractOnOneValkey(t *testing.T) {
	t.Parallel()
	server := testserver.Valkey(t)
	runContract(t, open(t, server.URL), loseKey(t, server.Client()))
}

func TestContractOnACluster(t *testing.T) {
	t.Parallel()
	cluster := testserver.ValkeyCluster(t)
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{cluster.Nodes[0].Addr}, Protocol: 2})
	defer client.Close()
	runContract(t, open(t, cluster.URL), loseKey(t, client))
	for _, node := range cluster.Nodes {
		require.Positive(t, node.Client().DBSize(t.Context()).Val(), "the queues spread over every node")
	}
}

func open(t *testing.T, url string) bus.Bus {
	t.Helper()
	b, err := bus.Open(url)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, b.Close()) })
	return b
}

func loseKey(t *testing.T, client redis.UniversalClient) func(bus.Lane, busfault.Part) {
	return func(lane bus.Lane, part busfault.Part) {
		key := func(kind string) string { return fmt.Sprintf("gb:{%s}:%s:%s", lane.Queue, kind, lane.Group) }
		command := []any{"DEL", key(string(part))}
		switch part {
		case busfault.Stream:
			command = []any{"DEL", key("lane")}
		case busfault.Group:
			command = []any{"XGROUP", "DESTROY", key("lane"), "workers"}
		case busfault.Consumers:
			command = []any{"XGROUP", "DELCONSUMER", key("lane"), "workers", "a"}
		case busfault.Listing:
			command = []any{"DEL", "gb:{" + lane.Queue + "}:lanes"}
		}
		require.NoError(t, client.Do(t.Context(), command...).Err())
	}
}

// fixture is one built lane of a queue of its own.
type fixture struct {
	*testing.T
	bus   bus.Bus
	lose  func(bus.Lane, busfault.Part)
	lane  bus.Lane
	stamp bus.Stamp
	top   bus.LSN
}

func runContract(t *testing.T, b bus.Bus, lose func(bus.Lane, busfault.Part)) {
	for name, test := range map[string]func(*fixture){
		"every field arrives as it was":             fieldsArrive,
		"admission skips what the lane has had":     admissionSkips,
		"admission refuses an unexpected top":       admissionChecksTop,
		"every committer step checks the stamp":     stampIsChecked,
		"reports stay until they are removed":       reportsStay,
		"removal spares what is not settled":        removalSpares,
		"a rebuild keeps reports and attempts":      rebuildKeeps,
		"a lost part is damage":                     lostPartIsDamage,
		"a delayed entry comes back when due":       delayedComesBack,
		"an idle entry is claimed and counted":      idleIsClaimed,
		"suspects are reclaimed one at a time":      suspectsComeAlone,
		"released entries cost no attempt":          releaseIsFree,
		"lanes take turns within the limit":         lanesTakeTurns,
		"one name runs in order across consumers":   namesRunInOrder,
		"a lost entry in a line is damage":          lostEntryInLineIsDamage,
		"trimmed entries leave their line":          trimmedEntriesLeaveTheirLine,
		"a waiting read ends with entry or context": readWakes,
		"a batch may exceed what Lua unpacks":       largeBatch,
	} {
		t.Run(name, func(t *testing.T) {
			f := &fixture{T: t, bus: b, lose: lose, stamp: bus.Stamp{Claim: 7, Nonce: record.NewNonce()}}
			f.lane.Queue = strings.ReplaceAll(name, " ", "-")
			test(f.newLane())
		})
	}
}

// newLane builds another lane of the same queue.
func (f fixture) newLane() *fixture {
	var err error
	f.lane.Group, err = branded.Mint("VOL")
	require.NoError(f, err)
	f.rebuild()
	return &f
}

func (f *fixture) rebuild() {
	require.NoError(f, f.bus.Rebuild(f.Context(), f.lane, f.stamp))
	f.top = 0
}

func ref(i int) bus.Ref {
	job, _ := branded.New("JOB", uint64(i+1))
	return bus.Ref{LSN: base + bus.LSN(i), Job: job}
}

func entry(i int) bus.Entry {
	return bus.Entry{LSN: ref(i).LSN, Job: ref(i).Job, Payload: []byte("x"), RecordedAt: time.Unix(0, 1798761600123456789).UTC()}
}

func entries(from, to int) (list []bus.Entry) {
	for i := from; i < to; i++ {
		list = append(list, entry(i))
	}
	return list
}

func (f *fixture) admit(list ...bus.Entry) int {
	f.Helper()
	n, err := f.bus.Admit(f.Context(), f.lane, f.stamp, f.top, list)
	require.NoError(f, err)
	f.top = list[len(list)-1].LSN
	return n
}

func (f *fixture) inspect() bus.State {
	f.Helper()
	state, err := f.bus.Inspect(f.Context(), f.lane, f.stamp)
	require.NoError(f, err)
	return state
}

func (f *fixture) join(name string, ordered bool) bus.Consumer {
	c := f.bus.Join(bus.Membership{Queue: f.lane.Queue, Name: name, Ordered: ordered})
	f.Cleanup(func() { require.NoError(f, c.Close()) })
	return c
}

func (f *fixture) read(c bus.Consumer, limit int) []bus.Delivery {
	f.Helper()
	deliveries, err := c.Read(f.Context(), limit)
	require.NoError(f, err)
	return deliveries
}

func (f *fixture) claim(c bus.Consumer, idle time.Duration) bus.Claimed {
	f.Helper()
	claimed, err := c.Claim(f.Context(), bus.ClaimRequest{Limit: 100, Idle: idle})
	require.NoError(f, err)
	return claimed
}

func (f *fixture) finish(c bus.Consumer, results ...bus.Result) {
	f.Helper()
	require.NoError(f, c.Finish(f.Context(), f.lane.Group, results))
}

// attempts maps each delivery's index to its attempt.
func attempts(deliveries []bus.Delivery) map[int]int {
	m := make(map[int]int)
	for _, d := range deliveries {
		m[int(d.LSN-base)] = d.Attempt
	}
	return m
}

func fieldsArrive(f *fixture) {
	e := entry(0)
	e.Name, e.Key, e.Version = "a name\x00{with} 'text'", "key\r\n", branded.MustParse("VER0KHTOWnGLuC")
	e.Payload, e.NotBefore = []byte{0, 255, '\r', '\n'}, time.Unix(0, 1798761600000000001).UTC()
	e.Headers = map[string]string{"job": "not the id", "": "", "h:x": "\xff", "attempts": "9"}
	f.admit(e)
	require.Equal(f, []bus.Delivery{{Entry: e, Group: f.lane.Group, Attempt: 1}}, f.read(f.join("a", false), 10))
}

func admissionSkips(f *fixture) {
	require.Equal(f, 3, f.admit(entries(0, 3)...))
	require.Equal(f, 2, f.admit(entries(1, 5)...))
	refs, err := f.bus.Scan(f.Context(), f.lane, f.stamp, base, 3)
	require.NoError(f, err)
	require.Equal(f, []bus.Ref{ref(1), ref(2), ref(3)}, refs)
	require.Equal(f, bus.State{Top: base + 4, Length: 5}, f.inspect())
}

func admissionChecksTop(f *fixture) {
	f.admit(entries(0, 2)...)
	for _, top := range []bus.LSN{0, base, base + 2} {
		_, err := f.bus.Admit(f.Context(), f.lane, f.stamp, top, entries(5, 6))
		require.ErrorIs(f, err, bus.ErrLaneDamaged)
	}
	require.Equal(f, 2, f.inspect().Length)
}

func stampIsChecked(f *fixture) {
	f.admit(entry(0))
	ctx, other := f.Context(), bus.Stamp{Claim: 8, Nonce: record.NewNonce()}
	_, admit := f.bus.Admit(ctx, f.lane, other, f.top, entries(1, 2))
	_, inspect := f.bus.Inspect(ctx, f.lane, other)
	_, scan := f.bus.Scan(ctx, f.lane, other, 0, 1)
	_, remove := f.bus.Remove(ctx, f.lane, other, bus.Removal{Floor: base + 9})
	for _, err := range []error{admit, inspect, scan, remove, f.bus.Rebuild(ctx, f.lane, other), f.bus.Restamp(ctx, f.lane, other, other)} {
		require.Equal(f, &bus.StampError{Found: f.stamp, Top: base}, err)
	}
	require.NoError(f, f.bus.Restamp(ctx, f.lane, f.stamp, other))
	f.stamp = other
	require.Equal(f, 1, f.inspect().Length)

	f.lose(f.lane, busfault.Stamp)
	_, err := f.bus.Inspect(ctx, f.lane, f.stamp)
	require.Equal(f, &bus.StampError{Missing: true, Top: base}, err)
}

func reportsStay(f *fixture) {
	f.admit(entries(0, 3)...)
	notified := make(chan struct{}, 1)
	defer f.bus.Notify(f.lane, notified)()
	c := f.join("a", false)
	f.read(c, 3)
	f.finish(c, bus.Result{Ref: ref(0)}, bus.Result{Ref: ref(1), Outcome: bus.Dead, Attempts: 4, Reason: "two\nlines here"})
	require.Len(f, notified, 1)
	state := f.inspect()
	require.Equal(f, []bus.Report{{Ref: ref(0)}, {Ref: ref(1), Dead: true, Attempts: 4, Reason: "two\nlines here"}}, state.Reports)
	require.Equal(f, []int{3, 1}, []int{state.Length, state.Pending})

	f.finish(c, bus.Result{Ref: ref(2)})
	backlog, err := c.Backlog(f.Context())
	require.NoError(f, err)
	require.Equal(f, bus.Backlog{Unsettled: true}, backlog)
	more, err := f.bus.Remove(f.Context(), f.lane, f.stamp, bus.Removal{Settled: []bus.LSN{base, base + 1}, Floor: base + 2, Batches: state.Batches})
	require.NoError(f, err)
	require.True(f, more)
	require.Equal(f, []bus.Report{{Ref: ref(2)}}, f.inspect().Reports)

	_, err = f.bus.Remove(f.Context(), f.lane, f.stamp, bus.Removal{Settled: []bus.LSN{base + 2}, Floor: base + 3, Batches: 1})
	require.NoError(f, err)
	f.finish(c, bus.Result{Ref: ref(2)})
	require.Equal(f, bus.State{Top: base + 2, Delivered: base + 2}, f.inspect(), "a report that nobody would collect is dropped")
}

func removalSpares(f *fixture) {
	f.admit(entries(0, 6)...)
	c := f.join("a", false)
	f.read(c, 4)
	f.finish(c, bus.Result{Ref: ref(3), Outcome: bus.Delay, Attempts: 1, After: time.Hour})
	// Pending, pending, delayed and undelivered.
	_, err := f.bus.Remove(f.Context(), f.lane, f.stamp, bus.Removal{Settled: []bus.LSN{base, base + 2, base + 3, base + 5}, Floor: base + 1})
	require.NoError(f, err)
	refs, err := f.bus.Scan(f.Context(), f.lane, f.stamp, 0, 10)
	require.NoError(f, err)
	require.Equal(f, []bus.Ref{ref(1), ref(4)}, refs)
	state := f.inspect()
	require.Equal(f, []int{1, 0}, []int{state.Pending, state.Delayed})
}

func rebuildKeeps(f *fixture) {
	f.admit(entries(0, 4)...)
	c := f.join("a", false)
	f.read(c, 4)
	f.finish(c, bus.Result{Ref: ref(0)}, bus.Result{Ref: ref(1), Outcome: bus.Delay, Attempts: 3, After: time.Hour})
	f.rebuild()
	f.finish(c, bus.Result{Ref: ref(3)})
	state := f.inspect()
	require.Equal(f, bus.State{Reports: []bus.Report{{Ref: ref(0)}, {Ref: ref(3)}}, Batches: 2}, state)
	f.admit(entries(1, 3)...)
	require.Equal(f, map[int]int{1: 4, 2: 1}, attempts(f.read(c, 4)))
}

func lostPartIsDamage(f *fixture) {
	for _, part := range []busfault.Part{busfault.Stream, busfault.Group, busfault.Listing, busfault.Order} {
		first, second := entry(0), entry(1)
		first.Name, second.Name = "n", "n"
		f.admit(first, second)
		f.read(f.join("a", true), 2)
		f.lose(f.lane, part)
		_, err := f.bus.Inspect(f.Context(), f.lane, f.stamp)
		require.ErrorIs(f, err, bus.ErrLaneDamaged, part)
		f.rebuild()
		require.Zero(f, f.inspect())
	}
}

func delayedComesBack(f *fixture) {
	f.admit(entries(0, 2)...)
	a, b := f.join("a", false), f.join("b", false)
	f.read(a, 2)
	f.finish(a, bus.Result{Ref: ref(0), Outcome: bus.Delay, Attempts: 1}, bus.Result{Ref: ref(1), Outcome: bus.Delay, Attempts: 1, After: time.Hour})
	state := f.inspect()
	require.Equal(f, []int{0, 2, 1}, []int{state.Pending, state.Delayed, state.Due})
	claimed := f.claim(b, 0)
	require.Equal(f, []bus.Delivery{{Entry: entry(0), Group: f.lane.Group, Attempt: 2}}, claimed.Deliveries)
	require.InDelta(f, time.Hour, claimed.Next[f.lane.Group], float64(time.Minute))
	require.Empty(f, f.claim(a, 0).Deliveries)
}

func idleIsClaimed(f *fixture) {
	f.admit(entry(0))
	a, b := f.join("a", false), f.join("b", false)
	f.read(a, 1)
	require.Empty(f, f.claim(b, time.Hour).Deliveries)
	time.Sleep(30 * time.Millisecond)
	require.GreaterOrEqual(f, f.inspect().Quiet, 20*time.Millisecond)
	require.Empty(f, f.claim(a, time.Millisecond).Deliveries, "nobody claims from themselves")
	require.Equal(f, map[int]int{0: 2}, attempts(f.claim(b, 20*time.Millisecond).Deliveries))

	taken, err := a.Renew(f.Context(), f.lane.Group, []bus.LSN{base})
	require.NoError(f, err)
	require.Equal(f, []bus.LSN{base}, taken)
	f.finish(a, bus.Result{Ref: ref(0), Outcome: bus.Dead}, bus.Result{Ref: ref(0), Outcome: bus.Delay, Attempts: 9})
	state := f.inspect()
	require.Empty(f, state.Reports, "the late results count for nothing")
	require.Equal(f, 1, state.Pending)
}

func suspectsComeAlone(f *fixture) {
	f.admit(entries(0, 3)...)
	f.read(f.join("a", false), 3)
	time.Sleep(5 * time.Millisecond)
	require.Len(f, f.claim(f.join("b", false), time.Millisecond).Deliveries, 3)
	time.Sleep(5 * time.Millisecond)
	claimed := f.claim(f.join("c", false), time.Millisecond)
	require.Equal(f, map[int]int{0: 3}, attempts(claimed.Deliveries))
	require.Positive(f, claimed.Next[f.lane.Group])
}

func releaseIsFree(f *fixture) {
	f.admit(entries(0, 3)...)
	a := f.join("a", false)
	f.read(a, 3)
	require.NoError(f, a.Release(f.Context(), map[branded.ID][]bus.LSN{f.lane.Group: {base + 1}}))
	require.Equal(f, map[int]int{0: 1, 2: 1}, attempts(f.claim(f.join("b", false), 0).Deliveries))
	require.Equal(f, 3, f.inspect().Pending)
}

func lanesTakeTurns(f *fixture) {
	lanes := []*fixture{f, f.newLane(), f.newLane()}
	for _, lane := range lanes {
		lane.admit(entries(0, 50)...)
	}
	broken := f.newLane()
	f.lose(broken.lane, busfault.Stream)
	c, served := f.join("a", false), make(map[branded.ID]int)
	for range 6 {
		deliveries := f.read(c, 1)
		require.Len(f, deliveries, 1)
		served[deliveries[0].Group]++
	}
	for _, d := range f.read(c, 10) {
		served[d.Group]++
	}
	for _, lane := range lanes {
		require.Equal(f, 5, served[lane.lane.Group])
	}
	only := f.bus.Join(bus.Membership{Queue: f.lane.Queue, Group: f.lane.Group, Name: "b"})
	defer only.Close()
	require.Len(f, f.read(only, 1000), 45)
}

func namesRunInOrder(f *fixture) {
	list := entries(0, 6)
	for i, name := range []string{"x", "x", "y", "", "x", "x"} {
		list[i].Name = name
	}
	f.admit(list...)
	a, b := f.join("a", true), f.join("b", true)
	require.Equal(f, map[int]int{0: 1}, attempts(f.read(a, 1)))
	require.Equal(f, map[int]int{2: 1, 3: 1}, attempts(f.read(b, 10)))
	require.Empty(f, f.claim(b, 0).Deliveries)

	f.finish(a, bus.Result{Ref: ref(0), Outcome: bus.Delay, Attempts: 1})
	require.Equal(f, map[int]int{0: 2}, attempts(f.claim(b, 0).Deliveries), "a retry keeps its place")
	f.finish(a, bus.Result{Ref: ref(0)})
	require.Empty(f, f.claim(a, 0).Deliveries, "only the holder's report passes the turn on")
	f.finish(b, bus.Result{Ref: ref(0), Outcome: bus.Dead})
	require.Equal(f, map[int]int{1: 1}, attempts(f.claim(a, 0).Deliveries))

	_, err := f.bus.Remove(f.Context(), f.lane, f.stamp, bus.Removal{Settled: []bus.LSN{base + 1, base + 4}})
	require.NoError(f, err)
	require.Equal(f, map[int]int{5: 1}, attempts(f.claim(b, 0).Deliveries), "so does settling by other means")
}

func readWakes(f *fixture) {
	c := f.join("a", false)
	ctx, cancel := context.WithCancel(f.Context())
	got, ended := make(chan bus.Delivery, 1), make(chan error)
	go func() {
		for {
			deliveries, err := c.Read(ctx, 1)
			if err != nil {
				ended <- err
				return
			}
			for _, d := range deliveries {
				got <- d
			}
		}
	}()
	time.Sleep(20 * time.Millisecond)
	f.admit(entry(0))
	require.Equal(f, base, (<-got).LSN)
	cancel()
	require.ErrorIs(f, <-ended, context.Canceled)
}

func largeBatch(f *fixture) {
	const n = 9000
	f.admit(entries(0, n)...)
	c := f.join("a", false)
	results, removal := make([]bus.Result, n), bus.Removal{}
	for i := range f.read(c, n) {
		results[i].Ref = ref(i)
		removal.Settled = append(removal.Settled, ref(i).LSN)
	}
	f.finish(c, results...)
	state := f.inspect()
	require.Equal(f, []int{n, 0}, []int{len(state.Reports), state.Pending})
	removal.Batches = state.Batches
	_, err := f.bus.Remove(f.Context(), f.lane, f.stamp, removal)
	require.NoError(f, err)
	require.Zero(f, f.inspect().Length)
}

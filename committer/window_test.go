package committer

import (
	"testing"

	"github.com/graftbox/graftbox/bus"
	"github.com/graftbox/graftbox/volume"
	"github.com/stretchr/testify/require"
)

// The committer's dealings with volumes and buses are tested in package outbox.

func windowOf(lsns ...volume.LSN) *window {
	w := new(window)
	for _, lsn := range lsns {
		w.add(lsn, 10)
	}
	return w
}

func reportsOf(lsns ...volume.LSN) (reports []bus.Report) {
	for _, lsn := range lsns {
		reports = append(reports, bus.Report{Ref: bus.Ref{LSN: lsn}})
	}
	return reports
}

func TestTheAuditAccountsForEveryDeliveredEntry(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*bus.State)
		sound  bool
	}{
		"as expected":                      {func(*bus.State) {}, true},
		"reported and also pending":        {func(s *bus.State) { s.Pending++ }, true},
		"the reports are not all in sight": {func(s *bus.State) { s.Reports, s.More = nil, true }, true},
		"an entry is missing":              {func(s *bus.State) { s.Length-- }, false},
		"an entry too many":                {func(s *bus.State) { s.Length++ }, false},
		"rewound":                          {func(s *bus.State) { s.Top-- }, false},
		"acknowledged with no report":      {func(s *bus.State) { s.Pending-- }, false},
		"a delayed entry is lost":          {func(s *bus.State) { s.Delayed-- }, false},
		"the group has skipped an entry":   {func(s *bus.State) { s.Delivered = 9 }, false},
		"one report twice":                 {func(s *bus.State) { s.Reports = reportsOf(1, 1) }, false},
		"a report on a stranger":           {func(s *bus.State) { s.Reports = reportsOf(1, 2) }, false},
		"a report on an undelivered entry": {func(s *bus.State) { s.Reports = reportsOf(1, 9) }, false},
	} {
		state := bus.State{Top: 10, Delivered: 8, Length: 5, Pending: 1, Delayed: 1, Reports: reportsOf(5, 1)}
		c.change(&state)
		if err := windowOf(1, 3, 5, 7, 9).audit(state, 10); c.sound {
			require.NoError(t, err, name)
		} else {
			require.ErrorIs(t, err, bus.ErrLaneDamaged, name)
		}
	}
}

func TestRoomFollowsJobsBytesAndDelays(t *testing.T) {
	w := windowOf(1, 2, 3, 4)
	room := func(jobs int, bytes int64) [2]int64 {
		j, b := w.room(jobs, bytes)
		return [2]int64{int64(j), b}
	}
	require.Equal(t, [2]int64{1, 60}, room(5, 100))
	require.Zero(t, room(4, 100))
	require.Zero(t, room(5, 40))
	w.delayed = 2
	require.Equal(t, [2]int64{2, 20}, room(4, 40))
	w.drop([]volume.LSN{0, 2, 4, 9})
	require.Equal(t, []slot{{1, 10}, {3, 10}}, w.slots)
	require.Equal(t, [2]int64{4, 40}, room(4, 40))
	require.Zero(t, room(4, 2), "delayed jobs have a bound too")
}

package bus_test

import (
	"github.com/stretchr/testify/require"

	"github.com/graftbox/graftbox/bus"
	"github.com/graftbox/graftbox/internal/busfault"
)

// lineUp admits three entries of one name, and returns the consumer that holds the first.
func (f *fixture) lineUp() bus.Consumer {
	list := entries(0, 3)
	for i := range list {
		list[i].Name = "x"
	}
	f.admit(list...)
	c := f.join("a", true)
	require.Equal(f, map[int]int{0: 1}, attempts(f.read(c, 10)))
	return c
}

// The committer's counts miss this once the lost entry is gone from the stream, and settled.
func lostEntryInLineIsDamage(f *fixture) {
	f.lineUp()
	f.inspect()
	f.lose(f.lane, busfault.Consumers)
	_, err := f.bus.Inspect(f.Context(), f.lane, f.stamp)
	require.ErrorIs(f, err, bus.ErrLaneDamaged)
}

// A bus that goes back just before a removal has entries below the floor that the committer does not list.
func trimmedEntriesLeaveTheirLine(f *fixture) {
	c := f.lineUp()
	require.NoError(f, c.Release(f.Context(), nil))
	_, err := f.bus.Remove(f.Context(), f.lane, f.stamp, bus.Removal{Floor: base + 2})
	require.NoError(f, err)

	var claimed []bus.Delivery
	for range 3 {
		claimed = append(claimed, f.claim(c, 0).Deliveries...)
	}
	require.Equal(f, map[int]int{2: 1}, attempts(claimed))
}

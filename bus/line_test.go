package bus_test

import (
	"github.com/stretchr/testify/require"

	"github.com/graftbox/graftbox/bus"
)

// A bus that goes back just before a removal has entries below the floor that the committer does not list.
func trimmedEntriesLeaveTheirLine(f *fixture) {
	list := entries(0, 3)
	for i := range list {
		list[i].Name = "x"
	}
	f.admit(list...)
	c := f.join("a", true)
	require.Equal(f, map[int]int{0: 1}, attempts(f.read(c, 10)))
	require.NoError(f, c.Release(f.Context(), nil))
	_, err := f.bus.Remove(f.Context(), f.lane, f.stamp, bus.Removal{Floor: base + 2})
	require.NoError(f, err)

	var claimed []bus.Delivery
	for range list {
		claimed = append(claimed, f.claim(c, 0).Deliveries...)
	}
	require.Equal(f, map[int]int{2: 1}, attempts(claimed))
}

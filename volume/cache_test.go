package volume

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheCacheNeverShowsASnapshotAnotherVersionOfAPage(t *testing.T) {
	v := newVolume(t)
	snapshots := map[string]*Snapshot{}
	for _, text := range []string{strings.Repeat("a", 5000), "small", strings.Repeat("b", 5000), strings.Repeat("c", 5000)} {
		put(t, v, 1, text)
		require.NoError(t, v.checkpoint(background))
		s, err := v.Snapshot(background)
		require.NoError(t, err)
		snapshots[text] = s
		for range 4 { // a miss, the pointer, and then the body
			for want, s := range snapshots {
				page, err := s.AppendPage([]byte("before "), 1)
				require.NoError(t, err)
				require.Equal(t, "before "+want, string(page))
				clear(page)
			}
		}
	}
}

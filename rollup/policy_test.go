package rollup

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/graftbox/graftbox/internal/record"
)

// The worst case for merging: no byte is ever overwritten, and no table can be taken over.
func TestMergePolicyKeepsLayersAndRewritesLogarithmic(t *testing.T) {
	bulky(t)
	for _, rollupWeight := range []int{100, 20 << 10, 5 << 20} {
		var layers []*layer
		var rewritten int64
		most := 0
		merge := func(input []*layer) bool {
			if len(input) == 0 {
				return false
			}
			weight := totalWeight(input)
			if len(input) > 1 {
				rewritten += weight
			}
			layers = replaceLayers(layers, &layer{first: input[0].first, last: input[len(input)-1].last, merged: true, runs: []extent{{raw: int(weight)}}})
			return true
		}
		const rollups = 100_000
		for lsn := record.LSN(1); lsn <= rollups; lsn++ {
			layers = append(layers, &layer{first: lsn, last: lsn, runs: []extent{{raw: rollupWeight}}})
			for due := merge(planTail(layers, 0, tailSlots)); due; {
				due = merge(planTiers(layers[:tailStart(layers)]))
			}
			most = max(most, tailStart(layers))
			require.LessOrEqual(t, len(layers)-tailStart(layers), tailSlots)
		}
		amplification := float64(rewritten) / float64(rollups*rollupWeight)
		t.Logf("rollups of %d bytes: at most %d merged layers, each byte rewritten %.1f times", rollupWeight, most, amplification)
		require.Less(t, float64(most), 2*math.Log2(rollups))
		require.Less(t, amplification, math.Log2(rollups))
	}
}

package volume

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/graftbox/graftbox/internal/record"
)

func TestTheSettledSetAgreesWithTheUnionOfItsSpans(t *testing.T) {
	rng := rand.New(rand.NewPCG(11, 12))
	someSpan := func() record.Span {
		after := record.NoIntent + LSN(rng.IntN(200))
		return record.Span{After: after, Last: after + 1 + LSN(rng.IntN(1+rng.IntN(12)))}
	}
	for range 30 {
		var set settledSet
		var want record.Spans
		for range 100 {
			span, asked := someSpan(), someSpan()
			set.add(span)
			want = want.Union(record.Spans{span})
			require.Equal(t, want, set.appendOverlapping(nil, record.NoIntent, record.MaxIntentLSN))
			require.Equal(t, want.Floor(), set.floor())
			require.Equal(t, want.Covers(asked.After, asked.Last), set.covers(asked.After, asked.Last))
			part := set.appendOverlapping(nil, asked.After, asked.Last)
			for lsn := asked.After + 1; lsn <= asked.Last; lsn++ {
				require.True(t, want.Contains(lsn) == part.Contains(lsn) && want.Contains(lsn) == set.contains(lsn))
			}
		}
	}
}

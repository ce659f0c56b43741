package occ

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/graftbox/graftbox/internal/record"
)

func commit(lsn record.LSN, pages ...record.PageIdx) *record.Delta {
	d := &record.Delta{Head: record.Head{LSN: lsn}}
	for _, idx := range pages {
		d.Pages = append(d.Pages, record.Page{Idx: idx})
	}
	return d
}

func TestCheckAgreesWithLookingAtEveryCommit(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	history, written := NewHistory(0, 1<<20), []record.PageIdx{0}
	for lsn := record.LSN(1); lsn < 3000; lsn++ {
		written = append(written, record.PageIdx(rng.IntN(200)))
		history.Record(commit(lsn, written[lsn]))

		var reads Reads
		read := map[record.PageIdx]bool{}
		for range rng.IntN(5) {
			first := record.PageIdx(rng.IntN(200))
			last := first + record.PageIdx(rng.IntN(8))
			reads.Pages(first, last)
			for idx := first; idx <= last; idx++ {
				read[idx] = true
			}
		}
		base, want := lsn-min(lsn, record.LSN(rng.IntN(20))), record.LSN(0)
		for later := base + 1; later <= lsn; later++ {
			if read[written[later]] {
				want = later
			}
		}
		require.Equal(t, want, history.Check(base, &reads))
	}
}

func TestABaseOlderThanTheHistoryConflicts(t *testing.T) {
	history := NewHistory(0, 4)
	for lsn := range record.LSN(20) {
		history.Record(commit(lsn+1, 1))
	}
	var page, mark Reads
	page.Page(2)
	mark.Mark("m")
	require.NotZero(t, history.Check(1, &page))
	require.Zero(t, history.Check(16, &page))
	require.Zero(t, history.Check(1, &mark), "pages do not push marks out of the history")
	require.Zero(t, history.Check(0, &Reads{}), "no reads, no conflict")
}

func TestMarksAndPagesDoNotConflictWithEachOther(t *testing.T) {
	history := NewHistory(1, 100)
	history.Record(&record.Delta{Head: record.Head{LSN: 2}, Marks: []record.Mark{{Key: "m"}}})
	var everyPage, mark Reads
	everyPage.Pages(0, record.MaxPageIdx)
	mark.Mark("m")
	require.Zero(t, history.Check(1, &everyPage))
	require.EqualValues(t, 2, history.Check(1, &mark))
}

func TestRereadingDoesNotGrowTheSet(t *testing.T) {
	var reads Reads
	for i := range 100_000 {
		reads.Page(record.PageIdx(i % 10 * 2))
	}
	require.Less(t, len(reads.pages.list), 2000)
}

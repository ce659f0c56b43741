package record

import (
	"cmp"
	"slices"
)

// RunBytes is the size up to which runs are joined. It trades the memory that a
// backlog's index takes against the bytes that are read to find one intent.
const RunBytes = 32 << 10

// Merge returns the one Delta that has the effect of the given consecutive
// ones, oldest first. Its pages, marks and queues are sorted, and runs that the
// same deltas settle are left out. The result aliases the arguments.
func Merge(deltas []*Delta) *Delta {
	if len(deltas) == 0 {
		return &Delta{}
	}
	merged := &Delta{First: deltas[0].First, Head: deltas[len(deltas)-1].Head}
	position := map[string]int{}
	for _, d := range deltas {
		merged.Pages = append(merged.Pages, d.Pages...)
		merged.Marks = append(merged.Marks, d.Marks...)
		for _, q := range d.Queues {
			i, ok := position[q.Name]
			if !ok {
				i, position[q.Name] = len(merged.Queues), len(merged.Queues)
				merged.Queues = append(merged.Queues, Queue{Name: q.Name})
			}
			merged.Queues[i].Runs = append(merged.Queues[i].Runs, q.Runs...)
			merged.Queues[i].Tally.Add(q.Tally)
		}
	}
	merged.Pages = newest(merged.Pages, func(a, b Page) int { return cmp.Compare(a.Idx, b.Idx) })
	merged.Marks = newest(merged.Marks, func(a, b Mark) int { return cmp.Compare(a.Key, b.Key) })
	slices.SortFunc(merged.Queues, func(a, b Queue) int { return cmp.Compare(a.Name, b.Name) })
	for i := range merged.Queues {
		q := &merged.Queues[i]
		q.Runs = JoinRuns(q.Runs, q.Tally.Settled)
	}
	return merged
}

// newest sorts items, which come oldest first, and keeps the last of each key.
func newest[T any](items []T, compare func(a, b T) int) []T {
	slices.Reverse(items)
	slices.SortStableFunc(items, compare)
	return slices.CompactFunc(items, func(a, b T) bool { return compare(a, b) == 0 })
}

// JoinRuns drops the runs that are wholly settled, and joins adjacent small
// ones. It does not write to its arguments.
func JoinRuns(runs []Run, settled Spans) []Run {
	var joined []Run
	for _, run := range runs {
		if settled.Covers(run.After, run.Last) {
			continue
		}
		if n := len(joined); n > 0 && joined[n-1].CanJoin(run) {
			joined[n-1].Last, joined[n-1].Data = run.Last, append(joined[n-1].Data, run.Data...)
			continue
		}
		run.Data = slices.Clip(run.Data)
		joined = append(joined, run)
	}
	return joined
}

// CanJoin reports whether next follows r directly, and both fit in one run.
func (r Run) CanJoin(next Run) bool {
	return r.Last == next.After && len(r.Data)+len(next.Data) <= RunBytes
}

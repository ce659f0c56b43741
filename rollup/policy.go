package rollup

import (
	"slices"
	"time"
)

// This file decides what to merge and what to keep. It does no I/O.

const (
	// The tail is the rollups that no merge has taken yet. A reader fetches each,
	// so it is merged at either of these.
	tailSlots = 64
	tailBytes = 8 << 20
	// A merge of the tail takes up to this much, and is behind if the tail weighs more.
	maxTailBytes = 3 * tailBytes
	// A closing writer leaves a shorter tail, so that the next opening is quick.
	closingTailSlots = 4

	// A layer is merged with all above it once they weigh this many times as
	// much. A byte is then rewritten once each time its layer grows fourfold.
	tierRatio = 3
	// Below this weight, a layer costs a request whatever its size.
	minTierBytes = 64 << 10
	maxFanIn     = 4 * tailSlots

	// Clean-up can cut the log this many times in each retention period.
	floorsPerRetention = 16
)

// tailStart returns the position of the first layer of the tail.
func tailStart(layers []*layer) int {
	start := len(layers)
	for start > 0 && !layers[start-1].merged {
		start--
	}
	return start
}

// planTail returns the layers to merge so that the tail stays short, or nil.
// Layers before free are in another merge. The work is always small, so it is
// never far behind the writer.
func planTail(layers []*layer, free, dueSlots int) []*layer {
	from := max(tailStart(layers), free)
	to, weight := from, int64(0)
	for ; to < len(layers) && weight < maxTailBytes && to-from < maxFanIn; to++ {
		// A rollup that is large enough by itself is not worth rewriting.
		if weight >= tailBytes && max(layers[from].weight(), layers[to].weight()) >= tailBytes {
			break
		}
		weight += layers[to].weight()
	}
	if to-from < dueSlots && weight < tailBytes {
		return nil
	}
	// Small neighbours come along, which saves a merge of their own.
	for from > free && layers[from-1].weight() <= max(weight, minTierBytes) && weight+layers[from-1].weight() <= tailBytes {
		from, weight = from-1, weight+layers[from-1].weight()
	}
	return layers[from:to]
}

// planTiers returns the merged layers to merge further, or nil.
func planTiers(layers []*layer) []*layer {
	if len(layers) < 2 {
		return nil
	}
	if wasteful(layers[0], layers[1:]) {
		return layers[:min(len(layers), maxFanIn)]
	}
	from, above := -1, int64(0)
	for i, l := range slices.Backward(layers) {
		weight := max(l.weight(), minTierBytes)
		if above >= tierRatio*weight {
			from = i
		}
		above += weight
	}
	if from < 0 {
		return nil
	}
	return layers[from:min(len(layers), from+maxFanIn)]
}

// wasteful reports whether the upper layers may have made half of the bottom
// one garbage: by their own weight, or by light entries that displace heavy
// ones, as deletions and settlements do. Merging then keeps the stored bytes
// under 1.5 times the live ones, and 2.5 times while the merge runs.
func wasteful(bottom *layer, upper []*layer) bool {
	var pages, marks, backlog int64
	for _, l := range upper {
		entries, _ := l.pageTotals()
		pages, marks, backlog = pages+entries, marks+l.markCount, backlog+l.backlog
	}
	part := func(bytes, displaced, of int64) float64 {
		return float64(bytes) * min(max(float64(displaced), 0)/float64(max(of, 1)), 1)
	}
	bottomPages, pageBytes := bottom.pageTotals()
	displaced := part(pageBytes, pages, bottomPages) +
		part(rawBytes(bottom.marks), marks, bottom.markCount) +
		part(rawBytes(bottom.runs), -backlog, bottom.backlog)
	return 2*max(displaced, float64(totalWeight(upper))) >= float64(bottom.weight())
}

// replaceLayers returns layers with merged in place of those that it covers.
func replaceLayers(layers []*layer, merged *layer) []*layer {
	from := slices.IndexFunc(layers, func(l *layer) bool { return l.first == merged.first })
	to := slices.IndexFunc(layers, func(l *layer) bool { return l.last == merged.last })
	return slices.Concat(layers[:from], []*layer{merged}, layers[to+1:])
}

// lowestFloor returns the position of the newest floor that is at least the
// retention older than now, or -1. Cutting there keeps every restore point inside the retention.
func lowestFloor(floors []floor, now int64, retention time.Duration) int {
	for i, f := range slices.Backward(floors) {
		if now-f.time >= int64(retention) {
			return i
		}
	}
	return -1
}

// nextFloors returns the floors of a new checkpoint. It joins them if it is far
// enough from the last one, and those that clean-up is past are dropped.
func nextFloors(floors []floor, next floor, retention time.Duration) []floor {
	if n := len(floors); n == 0 || next.time-floors[n-1].time >= int64(retention/floorsPerRetention) {
		floors = append(slices.Clip(floors), next)
	}
	return floors[max(lowestFloor(floors, next.time, retention), 0):]
}

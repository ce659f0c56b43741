package rollup

import (
	"context"
	"time"

	"github.com/graftbox/graftbox/branded"
	"github.com/graftbox/graftbox/remote"
	"github.com/graftbox/graftbox/volume"
)

// Tigris's list prices for a single-region bucket, in US dollars.
const (
	dollarsPerPut      = 0.005 / 1000 // and for a LIST
	dollarsPerGet      = 0.0005 / 1000
	dollarsPerGiBMonth = 0.02
	month              = 30 * 24 * time.Hour
)

// monthlyCost returns what a month would cost in US dollars, at Tigris's
// single-region prices, if requests went on as they did during period.
func monthlyCost(usage remote.Usage, period time.Duration) float64 {
	return (float64(usage.Puts+usage.Lists)*dollarsPerPut + float64(usage.Gets)*dollarsPerGet) * float64(month) / float64(period)
}

// Summary describes a remote.
type Summary struct {
	Remote     string     `json:"remote"`
	Group      branded.ID `json:"group"`
	Oldest     Point      `json:"oldest"` // restore point
	Newest     Point      `json:"newest"`
	LastIntent volume.LSN `json:"last_intent"`
	Openings   int        `json:"openings"`
	// Retention is how long restore points are kept.
	Retention time.Duration `json:"retention_ns"`
	// Holder is nil if the last writer closed cleanly.
	Holder *Holder `json:"holder,omitempty"`

	Slots  int64 `json:"slots"`  // from the oldest restore point on
	Layers int   `json:"layers"` // that make up the newest one
	// LiveBytes is the uncompressed size of those layers.
	LiveBytes int64 `json:"live_bytes"`
	// Objects and StoredBytes cover all that the volume has in the store. For a
	// very long log, they are extrapolated from its newest slots, and Sampled is set.
	Objects     int64 `json:"objects"`
	StoredBytes int64 `json:"stored_bytes"`
	Sampled     bool  `json:"sampled"`

	// PutsPerDay is the writer's rate from the oldest restore point until now,
	// taken over an hour at the least.
	PutsPerDay float64 `json:"puts_per_day"`
	// The costs are estimates in US dollars a month, at Tigris's single-region prices.
	RequestCost float64 `json:"request_cost"`
	StorageCost float64 `json:"storage_cost"`
}

// sampledSlots bounds how much of a log Inspect lists.
const sampledSlots = 20 * remote.MaxBatch

// Inspect summarises a remote. It only reads, and fetches no page.
func Inspect(ctx context.Context, store remote.Store) (Summary, error) {
	return untilNotOvertaken(func() (Summary, error) { return newBucket(store).inspect(ctx) })
}

func (b *bucket) inspect(ctx context.Context) (Summary, error) {
	st, err := b.loadVolume(ctx)
	if err != nil {
		return Summary{}, err
	}
	summary := Summary{
		Remote: b.client.String(), Group: st.group, Newest: pointOf(st.head), LastIntent: st.head.LastIntent,
		Openings: len(st.claims), Retention: st.retention, Layers: len(st.layers), LiveBytes: totalWeight(st.layers),
	}
	if st.held() {
		if summary.Holder, err = b.readHolder(ctx, st); err != nil {
			return Summary{}, err
		}
	}
	oldest, err := b.oldestCheckpoint(ctx, st)
	if err != nil {
		return Summary{}, err
	}
	summary.Oldest, summary.Slots = pointOf(oldest.head), int64(st.slot-oldest.number+1)
	if err := b.measure(ctx, &summary); err != nil {
		return Summary{}, err
	}
	period := max(time.Since(time.Unix(0, oldest.time)), time.Hour)
	puts := summary.Slots + summary.Slots/tailSlots // with the merges' segments
	summary.PutsPerDay = float64(puts) * float64(24*time.Hour) / float64(period)
	summary.RequestCost = monthlyCost(remote.Usage{Puts: puts}, period)
	summary.StorageCost = float64(summary.StoredBytes) / (1 << 30) * dollarsPerGiBMonth
	return summary, nil
}

func (b *bucket) oldestCheckpoint(ctx context.Context, st *state) (*slot, error) {
	boundary, err := b.boundary(ctx)
	if err != nil {
		return nil, err
	}
	for number := max(boundary, 1); number <= st.base; number++ {
		if s, err := b.readSlot(ctx, number); err != nil || s.checkpoint != nil {
			return s, b.confirm(ctx, number, err)
		}
	}
	return nil, errOvertaken
}

func (b *bucket) measure(ctx context.Context, summary *Summary) error {
	for _, prefix := range []string{slotPrefix, segmentPrefix} {
		var objects, bytes int64
		for entry, err := range b.client.List(ctx, prefix, "", remote.MaxBatch) {
			if err != nil {
				return err
			}
			objects, bytes = objects+1, bytes+entry.Size
			if prefix == slotPrefix && objects == sampledSlots && summary.Slots > objects {
				objects, bytes, summary.Sampled = summary.Slots, bytes/objects*summary.Slots, true
				break
			}
		}
		summary.Objects, summary.StoredBytes = summary.Objects+objects, summary.StoredBytes+bytes
	}
	return nil
}

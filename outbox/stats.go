package outbox

import (
	"context"
	"time"

	"github.com/graftbox/graftbox/committer"
	"github.com/graftbox/graftbox/volume"
)

// QueueStats describes one queue.
type QueueStats struct {
	// QueueStatus is what the volume knows: the Name, the depth (Ready, Scheduled, Dead and
	// Bytes), and the frontiers Published and Settled.
	volume.QueueStatus
	// OldestAge is how long the first ready job has been ready, or 0 if there is none.
	OldestAge time.Duration
	// Lane is what this opening's committer has done and last saw on the bus. It is
	// zero on a read-only volume.
	Lane LaneStats
	// Compacted counts the intents that compaction has retired in this opening.
	Compacted uint64
}

// LaneStats is the bus's side of QueueStats.
type LaneStats = committer.Stats

// Stats describes every queue, by name. It asks the bus nothing.
func (o *Outbox) Stats(ctx context.Context) ([]QueueStats, error) {
	var all []QueueStats
	for _, queue := range o.vol.Queues() {
		stats, err := o.QueueStats(ctx, queue)
		if err != nil {
			return nil, err
		}
		all = append(all, stats)
	}
	return all, nil
}

// QueueStats describes one queue. One that has never been used is empty.
func (o *Outbox) QueueStats(ctx context.Context, queue string) (QueueStats, error) {
	stats := QueueStats{QueueStatus: o.vol.Queue(queue), Compacted: o.compactor.count(queue, 0)}
	if o.committer != nil {
		stats.Lane = o.committer.Stats(queue)
	}
	for oldest, err := range o.intents(ctx, queue, volume.Ready) {
		if err != nil {
			return QueueStats{}, err
		}
		since := oldest.RecordedAt
		if oldest.NotBefore.After(since) {
			since = oldest.NotBefore
		}
		stats.OldestAge = max(o.vol.Now().Sub(since), 0)
		break
	}
	return stats, nil
}

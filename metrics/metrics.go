package metrics

import (
	"context"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/graftbox/graftbox"
	"github.com/graftbox/graftbox/outbox"
	"github.com/graftbox/graftbox/volume"
)

// NewCollector returns a collector for one box. After the box has stopped, it
// goes on reporting that, until it is unregistered.
func NewCollector(box *graftbox.Box) prometheus.Collector {
	return collector{box: box, labels: prometheus.Labels{"group": box.Volume().Group().String()}}
}

type collector struct {
	box    *graftbox.Box
	labels prometheus.Labels
}

// sample is one value. A name that ends in _total is a counter's.
type sample struct {
	name, help string
	value      float64
}

// Describe lists every series, also those that the box has no use for yet.
func (c collector) Describe(out chan<- *prometheus.Desc) {
	for _, s := range append(volumeSamples(volume.Status{}, nil), remoteSamples(volume.Status{Shadow: new(volume.ShadowStatus)})...) {
		out <- c.describe(s)
	}
	for _, s := range queueSamples(outbox.QueueStats{}) {
		out <- c.describe(s, "queue")
	}
}

func (c collector) Collect(out chan<- prometheus.Metric) {
	status, err := c.box.Status(context.Background())
	if err == nil {
		err = c.box.Health()
	}
	for _, s := range append(volumeSamples(status.Status, err), remoteSamples(status.Status)...) {
		out <- prometheus.MustNewConstMetric(c.describe(s), s.kind(), s.value)
	}
	for _, queue := range status.Queues {
		for _, s := range queueSamples(queue) {
			out <- prometheus.MustNewConstMetric(c.describe(s, "queue"), s.kind(), s.value, queue.Name)
		}
	}
}

func (c collector) describe(s sample, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("graftbox_"+s.name, s.help, labels, c.labels)
}

func (s sample) kind() prometheus.ValueType {
	if strings.HasSuffix(s.name, "_total") {
		return prometheus.CounterValue
	}
	return prometheus.GaugeValue
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}

func volumeSamples(s volume.Status, health error) []sample {
	var intents volume.LSN
	if s.LastIntent != 0 {
		intents = s.LastIntent - volume.OutboxBase + 1
	}
	return []sample{
		{"up", "1 until the volume is closed or fenced, or its disk fails.", oneIf(s.Err == nil)},
		{"healthy", "1 while commits and jobs make progress.", oneIf(health == nil)},
		{"commits_total", "Acknowledged commits in the volume's history, which is its head LSN.", float64(s.Head)},
		{"intents_total", "Intents in the volume's history, requeued ones included.", float64(intents)},
		{"log_bytes", "Size of the log on disk.", float64(s.LogBytes)},
		{"store_bytes", "Size of the checkpoint on disk.", float64(s.StoreBytes)},
		{"disk_full", "1 while commits are refused for lack of space.", oneIf(s.DiskFull)},
		{"hydrated", "0 while some pages are only in the remote.", oneIf(s.Hydrated)},
	}
}

func remoteSamples(s volume.Status) []sample {
	remote := s.Shadow
	if remote == nil {
		return nil
	}
	return []sample{
		{"replication_lag_seconds", "Age of the oldest commit that the remote lacks.", s.Lag.Seconds()},
		{"replication_lag_commits", "Commits that the remote lacks.", float64(max(s.Synced, s.Fenced) - s.Fenced)},
		{"replication_lag_bytes", "Size of the commits that the remote lacks.", float64(s.LagBytes)},
		{"remote_failing", "1 while replication or the remote's upkeep fails.", oneIf(remote.Err != nil)},
		{"remote_gets_total", "GET requests since opening.", float64(remote.Gets)},
		{"remote_puts_total", "PUT requests since opening.", float64(remote.Puts)},
		{"remote_lists_total", "LIST requests since opening.", float64(remote.Lists)},
		{"remote_deletes_total", "DELETE requests since opening.", float64(remote.Deletes)},
		{"remote_read_bytes_total", "Bytes downloaded since opening.", float64(remote.BytesRead)},
		{"remote_written_bytes_total", "Bytes uploaded since opening.", float64(remote.BytesWritten)},
	}
}

func queueSamples(q outbox.QueueStats) []sample {
	return []sample{
		{"queue_ready_jobs", "Jobs that wait for a worker, run or back off.", float64(q.Ready)},
		{"queue_running_jobs", "Jobs that workers held at the last audit.", float64(q.Lane.Running)},
		{"queue_retrying_jobs", "Jobs that were backing off at the last audit.", float64(q.Lane.Delayed)},
		{"queue_scheduled_jobs", "Jobs that wait for their due time.", float64(q.Scheduled)},
		{"queue_dead_jobs", "Dead letters.", float64(q.Dead)},
		{"queue_backlog_bytes", "What the queue counts for against the backlog limit.", float64(q.Bytes)},
		{"queue_oldest_age_seconds", "How long the first ready job has been ready.", q.OldestAge.Seconds()},
		{"queue_paused", "1 while the queue is paused.", oneIf(q.Paused)},
		{"queue_published_total", "Jobs put on the bus since opening, repeats included.", float64(q.Lane.Published)},
		{"queue_settled_total", "Jobs that left the bus settled since opening.", float64(q.Lane.Settled)},
		{"queue_parked_total", "Jobs that became dead letters since opening.", float64(q.Lane.Parked)},
		{"queue_rebuilds_total", "Times since opening that the lane was found lost or damaged.", float64(q.Lane.Rebuilds)},
	}
}

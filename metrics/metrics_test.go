package metrics_test

import (
	"context"
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	"github.com/stretchr/testify/require"

	"github.com/graftbox/graftbox"
	"github.com/graftbox/graftbox/metrics"
	"github.com/graftbox/graftbox/volume"
	"github.com/graftbox/graftbox/worker"
)

func register(t *testing.T, registry *prometheus.Registry, remote string) *graftbox.Box {
	box, err := graftbox.Open(t.Context(), graftbox.Options{Dir: t.TempDir(), Remote: remote})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, box.Close()) })
	require.NoError(t, registry.Register(metrics.NewCollector(box)))
	return box
}

// scrape returns one box's values, for a box with at most one queue.
func scrape(t *testing.T, registry *prometheus.Registry, box *graftbox.Box) map[string]float64 {
	families, err := registry.Gather()
	require.NoError(t, err)
	problems, err := promlint.NewWithMetricFamilies(families).Lint()
	require.NoError(t, err)
	require.Empty(t, problems)
	values := map[string]float64{}
	for _, family := range families {
		for _, m := range family.Metric {
			if m.Label[0].GetValue() == box.Volume().Group().String() {
				values[strings.TrimPrefix(family.GetName(), "graftbox_")] = m.GetGauge().GetValue() + m.GetCounter().GetValue()
			}
		}
	}
	return values
}

func TestSeriesFollowTheBoxAndAreAllDocumented(t *testing.T) {
	registry := prometheus.NewPedanticRegistry()
	box, idle := register(t, registry, "file://"+t.TempDir()), register(t, registry, "")
	_, err := box.Outbox().RecordMany(t.Context(), []volume.Intent{{Queue: "q"}, {Queue: "q"}, {Queue: "q", Name: "bad"}})
	require.NoError(t, err)

	values := scrape(t, registry, box)
	require.Subset(t, values, map[string]float64{"up": 1, "healthy": 1, "commits_total": 2, "intents_total": 3, "queue_ready_jobs": 3, "replication_lag_commits": 0})
	require.Positive(t, values["remote_puts_total"])
	require.NotContains(t, scrape(t, registry, idle), "remote_puts_total")
	manual, err := os.ReadFile("../docs/configuration.md")
	require.NoError(t, err)
	for name := range values {
		require.Contains(t, string(manual), "`graftbox_"+name+"`")
	}

	require.NoError(t, box.Drain(t.Context(), "q", func(_ context.Context, job worker.Job) error {
		if job.Name == "bad" {
			return worker.Permanent(errors.New("no"))
		}
		return nil
	}))
	require.Subset(t, scrape(t, registry, box), map[string]float64{"queue_ready_jobs": 0, "queue_dead_jobs": 1})

	require.NoError(t, box.Close())
	require.Subset(t, scrape(t, registry, box), map[string]float64{"up": 0, "healthy": 0})
	require.Subset(t, scrape(t, registry, idle), map[string]float64{"up": 1, "healthy": 1})
}

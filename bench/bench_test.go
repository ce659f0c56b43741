package main

import (
	"bytes"
	"encoding/json"
	"encoding/xml"
	"io"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestMain(m *testing.M) {
	serveParent()
	os.Exit(m.Run())
}

func runBriefly(t *testing.T, args ...string) (rep report) {
	t.Helper()
	var stdout bytes.Buffer
	args = append([]string{"-duration=20ms", "-rounds=1", "-scale=0.01", "-json=-", "-dir", t.TempDir()}, args...)
	require.NoError(t, run(t.Context(), args, &stdout, io.Discard))
	require.NoError(t, json.Unmarshal(stdout.Bytes(), &rep))
	return rep
}

func TestCheapRowsRunAndAreReportedInEveryForm(t *testing.T) {
	out := t.TempDir()
	rep := runBriefly(t, "-rows=enqueue-1,4-6,boot,sql-*", "-only=graftbox,pebble,bbolt,sqlite,jetstream,disk,tenth-history",
		"-markdown", filepath.Join(out, "table.md"), "-svg", filepath.Join(out, "chart.svg"), "-profile", out)

	require.Len(t, rep.Rows, 8)
	for _, r := range rep.Rows {
		for _, c := range r.Contenders {
			assert.Positive(t, c.Median[r.Headline], "%s, %s", r.Name, c.Name)
			assert.Positive(t, c.Median[peakMemory], "%s, %s", r.Name, c.Name)
		}
		assert.NotEqual(t, unjudged, r.Verdicts[0].Status, r.Name)
	}
	table, err := os.ReadFile(filepath.Join(out, "table.md"))
	require.NoError(t, err)
	assert.Contains(t, string(table), "| 6 | Point reads, warm |")
	chart, err := os.ReadFile(filepath.Join(out, "chart.svg"))
	require.NoError(t, err)
	var drawn struct {
		Texts []string `xml:"text"`
	}
	require.NoError(t, xml.Unmarshal(chart, &drawn))
	assert.Contains(t, drawn.Texts, "jetstream")
	assert.FileExists(t, filepath.Join(out, "hot-page.cpu.prof"))
	assert.FileExists(t, filepath.Join(out, "hot-page.heap.prof"))
}

func TestWideShapesRunAtBothSizes(t *testing.T) {
	rep := runBriefly(t, "-wide", "-rows=go-enqueue-keys,sql-enqueue-due,go-compact,sql-export")
	require.Len(t, rep.Rows, 4)
	for _, r := range rep.Rows {
		assert.Positive(t, r.Verdicts[0].Value, r.Name)
	}
}

func TestUnknownRowsAndContendersAreRefused(t *testing.T) {
	for _, args := range [][]string{{"-rows=1,99"}, {"-rows=6", "-only=river"}} {
		assert.ErrorContains(t, run(t.Context(), args, io.Discard, io.Discard), "-list shows them")
	}
}

func inProcess(t *testing.T, body func(*trial)) outcome {
	tr := newTrial()
	tr.Scratch, tr.Duration, tr.Scale = t.TempDir(), 10*time.Millisecond, 0.01
	require.NoError(t, os.Mkdir(tr.dir(), 0o700))
	tr.run(func() { body(tr) })
	return tr.outcome
}

// forgetful acknowledges its first commit without making it.
type forgetful struct{ store }

func (s forgetful) writer() func(*write) error {
	commit, forgot := s.store.writer(), false
	return func(w *write) error {
		if !forgot {
			forgot = true
			return nil
		}
		return commit(w)
	}
}

func TestAContenderThatLosesAJobFails(t *testing.T) {
	out := inProcess(t, func(tr *trial) { commits{writers: 1, batch: 1}.run(tr, forgetful{openBox(tr, 1)}) })
	assert.Contains(t, out.Failed, "jobs, expected")
}

func TestAMissingProgramIsSkipped(t *testing.T) {
	out := inProcess(t, func(tr *trial) { peerProgram(tr, "no-such-program") })
	assert.Contains(t, out.Skipped, "no-such-program")
	assert.Empty(t, out.Failed)
}

func TestTargetsAreJudgedOnMediansAgainstTheBestPeer(t *testing.T) {
	var r rowResult
	for name, rounds := range map[string][]float64{subject: {90, 400, 100}, "slow": {10}, "fast": {50}} {
		c := contenderResult{Name: name}
		for _, value := range rounds {
			c.add(outcome{Sample: sample{rate: value, p50: 1 / value}})
		}
		r.Contenders = append(r.Contenders, c)
	}
	r.judge([]target{
		versus(rate, 2, "", "slow", "fast"), versus(rate, 3, "", "slow", "fast"),
		versus(p50, 0.4, "", "slow", "fast"), versus(p50, 0.4, "", "slow"),
		versus(rate, 2, "", "slow", "absent"), limit(p50, 0.02),
	})
	var statuses []status
	for _, v := range r.Verdicts {
		statuses = append(statuses, v.Status)
	}
	assert.Equal(t, []status{met, missed, missed, met, unjudged, met}, statuses)
}

func TestHistogramQuantilesAreClose(t *testing.T) {
	h := new(histogram)
	for i := range 1000 {
		h.add(time.Duration(i+1) * time.Microsecond)
	}
	assert.InEpsilon(t, 500e-6, h.quantile(0.5), 0.004)
	assert.InEpsilon(t, 990e-6, h.quantile(0.99), 0.004)
}

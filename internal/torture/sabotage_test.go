package torture

import (
	"encoding/json"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/graftbox/graftbox/internal/testserver"
)

var sabotaging = flag.Bool("sabotage", false, "check that the simulation catches each sabotage, as under GRAFTBOX_TORTURE")

// sabotages each remove one safeguard, by replacing text in a file of the module.
var sabotages = []struct{ name, file, sound, broken string }{
	{"skipping the sync", "internal/disk/blockfile.go",
		"return n, f.SyncData()",
		"if offset > 0 && len(b) < 8*BlockBytes { return n, nil }; return n, f.SyncData()"}, // frames only
	{"dropping the PUT's condition", "rollup/bucket.go",
		"b.client.Create(ctx, id.key(), data)",
		"b.client.Put(ctx, id.key(), data, remote.Condition{})"},
	{"deleting claims", "rollup/cleanup.go",
		"&& !isClaim &&",
		"&& (!isClaim || true) &&"},
	{"skipping the boundary re-read", "rollup/claim.go",
		"return claimed, s.bucket.confirm(ctx, st.base, err)",
		"return claimed, err"},
	{"publishing before the fence", "volume/intents.go",
		"v.ready(ctx, queue, after, v.fenced)",
		"v.ready(ctx, queue, after, v.synced)"},
	{"settling without a report", "committer/settle.go",
		"if err := l.window.audit(state, l.top); err != nil {",
		`if state.Pending+state.Delayed+state.Batches == 0 {
			for e, err := range l.vol.Publishable(ctx, l.id.Queue, 0) {
				if err == nil && e.LSN <= state.Delivered {
					l.covered = append(l.covered, e.Settlement(volume.Done))
				}
			}
		} else if err := l.window.audit(state, l.top); err != nil {`},
	{"skipping the base check", "volume/commit.go",
		"v.history.Check(d.base, &d.reads)",
		"LSN(0)"},
}

// verdict finds the first failure in a simulation's output.
var verdict = regexp.MustCompile(`(seed \d+); replay it.*\n\s*(.*)`)

func TestTheSimulationCatchesEachSabotage(t *testing.T) {
	if !*sabotaging && !testserver.Torture() {
		t.Skip("builds the module seven times; pass -sabotage or set GRAFTBOX_TORTURE=1")
	}
	for _, sabotage := range sabotages {
		t.Run(sabotage.name, func(t *testing.T) {
			path, err := filepath.Abs(filepath.Join("..", "..", sabotage.file))
			require.NoError(t, err)
			source, err := os.ReadFile(path)
			require.NoError(t, err)
			require.Equal(t, 1, strings.Count(string(source), sabotage.sound), "%s has changed: bring this sabotage up to date", sabotage.file)

			broken, overlay := filepath.Join(t.TempDir(), "broken.go"), filepath.Join(t.TempDir(), "overlay.json")
			require.NoError(t, os.WriteFile(broken, []byte(strings.Replace(string(source), sabotage.sound, sabotage.broken, 1)), 0o600))
			replacements, err := json.Marshal(map[string]map[string]string{"Replace": {path: broken}})
			require.NoError(t, err)
			require.NoError(t, os.WriteFile(overlay, replacements, 0o600))

			output, err := exec.CommandContext(t.Context(), "go", "test", "-overlay", overlay, "-vet=off", "-failfast", "-run", "Simulated", ".", "-seeds", "3000").CombinedOutput()
			require.Error(t, err, "no seed noticed")
			found := verdict.FindSubmatch(output)
			require.NotNil(t, found, "it failed for another reason:\n%.4000s", output)
			t.Logf("%s: %.200s", found[1], found[2])
		})
	}
}

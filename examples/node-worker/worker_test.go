// Package nodeworker_test runs the Node.js worker against a real volume and Valkey.
package nodeworker_test

import (
	"bytes"
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/graftbox/graftbox/branded"
	"github.com/graftbox/graftbox/bus"
	"github.com/graftbox/graftbox/internal/testserver"
	"github.com/graftbox/graftbox/outbox"
	"github.com/graftbox/graftbox/volume"
	"github.com/stretchr/testify/require"
)

// install copies the example to a temporary directory, and installs its packages there.
func install(t *testing.T) (dir string) {
	unavailable := t.Skipf
	if os.Getenv("CI") != "" {
		unavailable = t.Fatalf
	}
	dir = t.TempDir()
	for _, name := range []string{"package.json", "package-lock.json", "main.js", "worker.js"} {
		source, err := os.ReadFile(name)
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), source, 0o600))
	}
	npm := exec.Command("npm", "ci", "--prefer-offline", "--engine-strict", "--ignore-scripts", "--no-audit", "--no-fund", "--fetch-retries=0")
	npm.Dir = dir
	if output, err := npm.CombinedOutput(); err != nil {
		unavailable("the Node.js worker needs Node.js 20, npm and its registry: %v\n%s", err, output)
	}
	return dir
}

type printedJob struct {
	ID, Group, Name, Version, Key string
	Payload                       []byte
	Headers                       map[string]string
	Attempt                       int
}

func TestTheNodeWorkerSettlesRetriesParksAndReclaims(t *testing.T) {
	server, dir, ctx := testserver.Valkey(t), install(t), t.Context()
	b, err := bus.Open(server.URL)
	require.NoError(t, err)
	defer b.Close()
	vol, err := volume.Open(ctx, volume.Options{Dir: t.TempDir()})
	require.NoError(t, err)
	defer vol.Close()
	ob, err := outbox.Open(vol, b, outbox.Options{})
	require.NoError(t, err)
	defer func() { require.NoError(t, ob.Shutdown(context.Background())) }()

	enqueue := func(in volume.Intent) string {
		in.Queue = "email"
		id, err := ob.IntendAndEnqueue(ctx, in)
		require.NoError(t, err)
		return id.String()
	}
	abandoned := enqueue(volume.Intent{})
	lost := b.Join(bus.Membership{Queue: "email", Name: "a worker that dies"})
	defer lost.Close()
	held, err := lost.Read(ctx, 1)
	require.NoError(t, err)
	require.Len(t, held, 1)
	full := volume.Intent{
		Name: "adá", Version: branded.MustParse("VER0KHTOWnGLuC"), Key: "k", Payload: []byte{0, 255, '\n'},
		Headers: map[string]string{"traceparent": "00-ab"},
	}
	good, bad := enqueue(full), enqueue(volume.Intent{Payload: []byte("fail")})

	var stdout bytes.Buffer
	node := exec.Command("node", "main.js", "redis://"+server.Addr, "email", "--attempts=2", "--claim-ms=300")
	node.Dir, node.Stdout, node.Stderr = dir, &stdout, os.Stderr
	process, err := testserver.Spawn(node)
	require.NoError(t, err)
	defer process.Kill()
	require.Eventually(t, func() bool { return vol.Queue("email").Ready == 0 }, time.Minute, 10*time.Millisecond)
	require.NoError(t, node.Process.Signal(syscall.SIGTERM))
	<-process.Exited()
	require.True(t, node.ProcessState.Success())

	attempts := make(map[string][]int)
	for lines := json.NewDecoder(&stdout); lines.More(); {
		var job printedJob
		require.NoError(t, lines.Decode(&job))
		attempts[job.ID] = append(attempts[job.ID], job.Attempt)
		if job.ID == good {
			require.Equal(t, printedJob{good, vol.Group().String(), full.Name, full.Version.String(), full.Key, full.Payload, full.Headers, 1}, job)
		}
	}
	require.Equal(t, map[string][]int{abandoned: {2}, good: {1}, bad: {1, 2}}, attempts)
	stats, err := ob.QueueStats(ctx, "email")
	require.NoError(t, err)
	require.EqualValues(t, 1, stats.Dead)
	require.Zero(t, stats.Lane.Rebuilds, "every step kept the lane's books")
	for dead, err := range ob.Dead(ctx, "email") {
		require.NoError(t, err)
		require.Equal(t, []any{bad, 2, "Error: asked to fail"}, []any{dead.JobID.String(), dead.Attempts, dead.Reason})
	}
}

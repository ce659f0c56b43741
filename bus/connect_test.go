package bus_test

import (
	"net/url"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/graftbox/graftbox/branded"
	"github.com/graftbox/graftbox/bus"
	"github.com/graftbox/graftbox/internal/testserver"
	"github.com/stretchr/testify/require"
)

var someLane = bus.Lane{Queue: "q", Group: branded.MustParse("VOL0KHTOWnGLuC")}

func TestBadURLsAreRefusedWithoutShowingThePassword(t *testing.T) {
	for raw, want := range map[string]string{
		"http://:hunter2@127.0.0.1":                         "scheme",
		"127.0.0.1:6379":                                    "form",
		"valkey://:hunter2@":                                "no host",
		"valkey://:hunter2%zz@127.0.0.1":                    "percent-encode",
		"valkey://u:1/hunter2@127.0.0.1":                    "percent-encode",
		"valkey://u:1?hunter2@127.0.0.1":                    "percent-encode",
		"valkey://u:1#hunter2@127.0.0.1":                    "percent-encode",
		"valkey://:a@b?hunter2@127.0.0.1":                   "percent-encode",
		"valkey+cluster://u:p@[::1]?addr=u:hunter2@[::1]:2": "percent-encode",
		"valkey+sentinel://127.0.0.1?password=a&hunter2":    "percent-encode",
		"valkey://:hunter2@127.0.0.1?colour=red":            "colour",
		"valkey://:hunter2@127.0.0.1?ca_file=x":             "ca_file",
		"valkeys://:hunter2@127.0.0.1?ca_file=missing.pem":  "missing.pem",
		"valkey://:hunter2@127.0.0.1/first":                 "database",
		"valkey+ring://:hunter2@127.0.0.1":                  "+cluster",
		"valkey+sentinel://127.0.0.1?password=hunter2":      "master_name",
	} {
		_, err := bus.Open(raw)
		require.ErrorContains(t, err, want, raw)
		require.NotContains(t, err.Error(), "hunter2")
	}
}

func TestTLSWithAPasswordAndAClientCertificate(t *testing.T) {
	t.Parallel()
	server := testserver.ValkeyTLS(t, "--requirepass", "p@ss/word")
	withPassword := func(password string) string {
		return "valkeys://" + url.UserPassword("", password).String() + "@" + server.Addr + "/3"
	}
	trust := "?" + url.Values{
		"ca_file": {server.TLS.CertFile}, "cert_file": {server.TLS.CertFile}, "key_file": {server.TLS.KeyFile},
	}.Encode()

	f := fixture{T: t, bus: open(t, withPassword("p@ss/word")+trust), lane: someLane, stamp: bus.Stamp{Claim: 1}}.newLane()
	f.admit(entry(0))
	require.Len(t, f.read(f.join("a", false), 1), 1)

	err := open(t, withPassword("hunter2")+trust).Rebuild(t.Context(), someLane, bus.Stamp{})
	require.ErrorContains(t, err, "WRONGPASS")
	require.NotContains(t, err.Error(), "hunter2")
	require.ErrorContains(t, open(t, withPassword("p@ss/word")).Rebuild(t.Context(), someLane, bus.Stamp{}), "certificate")
}

func TestTLSWithAClusterAndWithSentinel(t *testing.T) {
	t.Parallel()
	for _, raw := range []string{testserver.ValkeyClusterTLS(t).URL, testserver.ValkeySentinelsTLS(t).URL} {
		f := fixture{T: t, bus: open(t, raw), lane: someLane, stamp: bus.Stamp{Claim: 1}}.newLane()
		f.admit(entry(0))
		require.Len(t, f.read(f.join("a", false), 1), 1)

		untrusting, _, _ := strings.Cut(raw, "&ca_file")
		require.ErrorContains(t, open(t, untrusting).Rebuild(t.Context(), someLane, bus.Stamp{}), "certificate")
	}
}

func TestAWriterWithNoWorkerFollowsAClusterFailover(t *testing.T) {
	t.Parallel()
	cluster := testserver.ValkeyCluster(t)
	b := open(t, cluster.URL)
	require.NoError(t, b.Rebuild(t.Context(), someLane, bus.Stamp{}))
	cluster.FailOver(cluster.Nodes[slices.IndexFunc(cluster.Nodes, func(node *testserver.ValkeyServer) bool {
		return node.Client().DBSize(t.Context()).Val() > 0
	})])
	// Left alone, go-redis reads the slots again after a minute.
	require.Eventually(t, func() bool { return b.Rebuild(t.Context(), someLane, bus.Stamp{}) == nil }, 30*time.Second, 50*time.Millisecond)
}

func TestAClosedBusSaysSo(t *testing.T) {
	for _, raw := range []string{"", "valkey://" + testserver.FreeAddr(t)} {
		b := open(t, raw)
		require.NoError(t, b.Close())
		require.ErrorIs(t, b.Rebuild(t.Context(), someLane, bus.Stamp{}), bus.ErrClosed)
		_, err := b.Join(bus.Membership{Queue: "q", Name: "a"}).Read(t.Context(), 1)
		require.ErrorIs(t, err, bus.ErrClosed)
	}
}

func TestAServerThatIsDownLeavesStandardErrorAlone(t *testing.T) {
	t.Parallel()
	if os.Getenv("GRAFTBOX_TEST_CHILD") == "" {
		child := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
		child.Env = append(os.Environ(), "GRAFTBOX_TEST_CHILD=1")
		var stderr strings.Builder
		child.Stderr = &stderr
		out, err := child.Output()
		require.NoError(t, err, "%s", out)
		require.Empty(t, stderr.String())
		return
	}
	server := testserver.Valkey(t)
	server.Kill()
	for _, raw := range []string{server.URL, "valkey+cluster://" + server.Addr, "valkey+sentinel://" + server.Addr + "?master_name=m"} {
		b := open(t, raw)
		require.ErrorContains(t, b.Rebuild(t.Context(), someLane, bus.Stamp{}), "connection refused", raw)
		_, err := b.Join(bus.Membership{Queue: "q", Name: "a"}).Read(t.Context(), 1)
		require.ErrorContains(t, err, "connection refused", raw)
	}
}

func TestAWorkerRefusesALaneOfAnotherProtocol(t *testing.T) {
	t.Parallel()
	server := testserver.Valkey(t)
	f := fixture{T: t, bus: open(t, server.URL), lane: someLane, stamp: bus.Stamp{Claim: 1}}.newLane()
	f.admit(entry(0))
	require.NoError(t, server.Client().Set(t.Context(), f.lane.StampKey(), "2 of the future", 0).Err())
	_, err := f.join("a", false).Read(t.Context(), 1)
	require.ErrorContains(t, err, "upgrade the worker")
}

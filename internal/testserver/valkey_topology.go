package testserver

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"
)

// Client returns a plain client of the server, which is closed when the test ends.
func (s *ValkeyServer) Client() *redis.Client {
	client := redis.NewClient(clientOptions(s.Addr, s.TLS))
	s.t.Cleanup(func() { _ = client.Close() })
	return client
}

func clientOptions(addr string, cert *Certificate) *redis.Options {
	options := &redis.Options{Addr: addr, Protocol: 2}
	if cert != nil {
		options.TLSConfig = cert.ClientConfig()
	}
	return options
}

// topologyURL completes a bus URL from what follows "valkey", which must end in a parameter.
func topologyURL(rest string, cert *Certificate) string {
	if cert == nil {
		return "valkey" + rest
	}
	return "valkeys" + rest + "&ca_file=" + url.QueryEscape(cert.CertFile)
}

// Cluster is three Valkey primaries that share the slots.
type Cluster struct {
	URL   string
	Nodes []*ValkeyServer
}

// ValkeyCluster starts a cluster and waits until it serves every slot.
func ValkeyCluster(t T) *Cluster {
	t.Helper()
	return startCluster(t, nil)
}

// ValkeyClusterTLS is ValkeyCluster with nodes that speak only TLS.
func ValkeyClusterTLS(t T) *Cluster {
	t.Helper()
	return startCluster(t, newCertificate(t))
}

func startCluster(t T, cert *Certificate) *Cluster {
	t.Helper()
	const nodes, slots = 3, 16384
	c, ctx := new(Cluster), context.Background()
	var clients []*redis.Client
	for i := range nodes {
		node, gossipPort := startNode(t, cert)
		client := node.Client()
		must(t, client.ClusterAddSlotsRange(ctx, i*slots/nodes, (i+1)*slots/nodes-1).Err())
		must(t, client.Do(ctx, "CLUSTER", "SET-CONFIG-EPOCH", i+1).Err())
		host, port, _ := net.SplitHostPort(node.Addr)
		for _, earlier := range clients {
			must(t, earlier.Do(ctx, "CLUSTER", "MEET", host, port, gossipPort).Err())
		}
		c.Nodes, clients = append(c.Nodes, node), append(clients, client)
	}
	for i, node := range c.Nodes {
		must(t, node.process.await(func() bool {
			return strings.Contains(clients[i].ClusterInfo(ctx).Val(), "cluster_state:ok")
		}))
	}
	c.URL = topologyURL("+cluster://"+c.Nodes[0].Addr+"?addr="+c.Nodes[1].Addr, cert)
	return c
}

func startNode(t T, cert *Certificate) (node *ValkeyServer, gossipPort string) {
	t.Helper()
	_, gossipPort, _ = net.SplitHostPort(FreeAddr(t))
	return startValkey(t, cert, []string{
		"--cluster-enabled", "yes", "--cluster-port", gossipPort, "--repl-diskless-sync-delay", "0",
	}), gossipPort
}

// FailOver kills a node, and gives its slots and its keys to a new one.
func (c *Cluster) FailOver(node *ValkeyServer) {
	t, ctx := node.t, context.Background()
	t.Helper()
	heir, gossipPort := startNode(t, node.TLS)
	host, port, _ := net.SplitHostPort(heir.Addr)
	for _, other := range c.Nodes {
		must(t, other.Client().Do(ctx, "CLUSTER", "MEET", host, port, gossipPort).Err())
	}
	client, id := heir.Client(), node.Client().ClusterMyID(ctx).Val()
	must(t, heir.process.await(func() bool { return client.ClusterReplicate(ctx, id).Err() == nil }))
	must(t, heir.process.await(func() bool {
		return strings.Contains(client.Info(ctx, "replication").Val(), "master_link_status:up")
	}))
	node.Kill()
	must(t, client.Do(ctx, "CLUSTER", "FAILOVER", "TAKEOVER").Err())
	c.Nodes[slices.Index(c.Nodes, node)] = heir
}

// Sentinels is a Valkey primary and its replica, watched by three sentinels.
type Sentinels struct {
	URL              string
	Primary, Replica *ValkeyServer
}

// ValkeySentinels starts them all, and waits until killing the primary would
// promote the replica.
func ValkeySentinels(t T) *Sentinels {
	t.Helper()
	return startSentinels(t, nil)
}

// ValkeySentinelsTLS is ValkeySentinels with servers and sentinels that speak only TLS.
func ValkeySentinelsTLS(t T) *Sentinels {
	t.Helper()
	return startSentinels(t, newCertificate(t))
}

func startSentinels(t T, cert *Certificate) *Sentinels {
	t.Helper()
	const name, sentinels = "main", 3
	ctx := context.Background()
	s := &Sentinels{Primary: startValkey(t, cert, []string{"--repl-diskless-sync-delay", "0"})}
	host, port, _ := net.SplitHostPort(s.Primary.Addr)
	s.Replica = startValkey(t, cert, []string{"--replicaof", host, port})
	replica := s.Replica.Client()
	must(t, s.Replica.process.await(func() bool {
		return strings.Contains(replica.Info(ctx, "replication").Val(), "master_link_status:up")
	}))
	watch := fmt.Sprintf("sentinel monitor %[1]s %[2]s %[3]s 2\nsentinel down-after-milliseconds %[1]s 1000\n"+
		"sentinel failover-timeout %[1]s 2000\n", name, host, port)
	var addrs []string
	var processes []*Process
	for range sentinels {
		addr, process := startSentinel(t, cert, watch)
		addrs, processes = append(addrs, addr), append(processes, process)
	}
	for i, addr := range addrs {
		client := redis.NewSentinelClient(clientOptions(addr, cert))
		err := processes[i].await(func() bool {
			state := client.Master(ctx, name).Val()
			return state["num-slaves"] == "1" && state["num-other-sentinels"] == fmt.Sprint(sentinels-1)
		})
		_ = client.Close()
		must(t, err)
	}
	s.URL = topologyURL("+sentinel://"+addrs[0]+"?master_name="+name+"&addr="+strings.Join(addrs[1:], "&addr="), cert)
	return s
}

func startSentinel(t T, cert *Certificate, watch string) (addr string, process *Process) {
	t.Helper()
	program, dir := Program(t, "valkey-server"), t.TempDir()
	configPath, logPath := filepath.Join(dir, "sentinel.conf"), filepath.Join(dir, "sentinel.log")
	onFreePort(t, func(free string) (err error) {
		addr = free
		if err := os.WriteFile(configPath, []byte(watch), 0o600); err != nil {
			return err
		}
		args := append([]string{configPath, "--sentinel"}, listenArgs(addr, cert)...)
		process, err = spawnServer(exec.Command(program, args...), logPath, func() bool {
			log, _ := os.ReadFile(logPath)
			return bytes.Contains(log, []byte("+monitor"))
		})
		return err
	})
	t.Cleanup(process.Kill)
	return addr, process
}

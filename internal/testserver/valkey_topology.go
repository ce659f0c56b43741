package testserver

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// Client returns a plain client of the server, which is closed when the test ends.
func (s *ValkeyServer) Client() *redis.Client {
	options := &redis.Options{Addr: s.Addr, Protocol: 2}
	if s.TLS != nil {
		options.TLSConfig = s.TLS.ClientConfig()
	}
	client := redis.NewClient(options)
	s.t.Cleanup(func() { _ = client.Close() })
	return client
}

// Cluster is three Valkey primaries that share the slots.
type Cluster struct {
	URL   string
	Nodes []*ValkeyServer
}

// ValkeyCluster starts a cluster and waits until it serves every slot.
func ValkeyCluster(t T) *Cluster {
	t.Helper()
	const nodes, slots = 3, 16384
	c, ctx := new(Cluster), context.Background()
	var clients []*redis.Client
	for i := range nodes {
		_, gossipPort, _ := net.SplitHostPort(FreeAddr(t))
		node := Valkey(t, "--cluster-enabled", "yes", "--cluster-port", gossipPort)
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
	c.URL = "valkey+cluster://" + c.Nodes[0].Addr + "?addr=" + c.Nodes[1].Addr
	return c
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
	const name, sentinels = "main", 3
	ctx := context.Background()
	s := &Sentinels{Primary: Valkey(t, "--repl-diskless-sync-delay", "0")}
	host, port, _ := net.SplitHostPort(s.Primary.Addr)
	s.Replica = Valkey(t, "--replicaof", host, port)
	replica := s.Replica.Client()
	must(t, s.Replica.process.await(func() bool {
		return strings.Contains(replica.Info(ctx, "replication").Val(), "master_link_status:up")
	}))
	watch := fmt.Sprintf("sentinel monitor %[1]s %[2]s %[3]s 2\nsentinel down-after-milliseconds %[1]s 1000\n"+
		"sentinel failover-timeout %[1]s 2000\n", name, host, port)
	var addrs []string
	var processes []*Process
	for range sentinels {
		addr, process := startSentinel(t, watch)
		addrs, processes = append(addrs, addr), append(processes, process)
	}
	for i, addr := range addrs {
		client := redis.NewSentinelClient(&redis.Options{Addr: addr, Protocol: 2, ReadTimeout: time.Second})
		err := processes[i].await(func() bool {
			state := client.Master(ctx, name).Val()
			return state["num-slaves"] == "1" && state["num-other-sentinels"] == fmt.Sprint(sentinels-1)
		})
		_ = client.Close()
		must(t, err)
	}
	s.URL = "valkey+sentinel://" + addrs[0] + "?master_name=" + name + "&addr=" + strings.Join(addrs[1:], "&addr=")
	return s
}

func startSentinel(t T, watch string) (addr string, process *Process) {
	t.Helper()
	program, dir := Program(t, "valkey-server"), t.TempDir()
	configPath, logPath := filepath.Join(dir, "sentinel.conf"), filepath.Join(dir, "sentinel.log")
	onFreePort(t, func(free string) (err error) {
		addr = free
		host, port, _ := net.SplitHostPort(addr)
		if err := os.WriteFile(configPath, fmt.Appendf(nil, "bind %s\nport %s\n%s", host, port, watch), 0o600); err != nil {
			return err
		}
		process, err = spawnServer(exec.Command(program, configPath, "--sentinel"), logPath, func() bool {
			log, _ := os.ReadFile(logPath)
			return bytes.Contains(log, []byte("+monitor"))
		})
		return err
	})
	t.Cleanup(process.Kill)
	return addr, process
}

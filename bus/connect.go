package bus

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
)

const dialTimeout = 5 * time.Second

type dialFunc = func(ctx context.Context, network, addr string) (net.Conn, error)

// target is a bus URL, taken apart.
type target struct {
	topology string // "", "cluster" or "sentinel"
	url      string // as go-redis reads it
	address  string

	caFile, certFile, keyFile string
}

// parseTarget never quotes the URL, which may hold a password.
func parseTarget(raw string) (target, error) {
	u, err := url.Parse(raw)
	if err != nil || u.Opaque != "" || u.Fragment != "" || strings.Contains(u.Path+u.RawQuery, "@") {
		return target{}, errors.New("it is not of the form valkey://[user:password@]host:port; percent-encode a password's special characters")
	}
	query, err := url.ParseQuery(u.RawQuery)
	if err != nil {
		return target{}, errors.New("its parameters are malformed; percent-encode their special characters")
	}
	scheme, topology, _ := strings.Cut(u.Scheme, "+")
	t := target{topology: topology, address: u.Host}
	switch scheme {
	case "valkey", "redis":
		u.Scheme = "redis"
	case "valkeys", "rediss":
		u.Scheme = "rediss"
		t.caFile, t.certFile, t.keyFile = query.Get("ca_file"), query.Get("cert_file"), query.Get("key_file")
		query.Del("ca_file")
		query.Del("cert_file")
		query.Del("key_file")
	default:
		return target{}, errors.New("its scheme must be valkey, valkeys, redis or rediss, with +cluster or +sentinel if need be")
	}
	if u.Hostname() == "" {
		return target{}, errors.New("it names no host")
	}
	if topology == "" && query.Has("master_name") {
		t.topology = "sentinel"
	}
	u.RawQuery = query.Encode()
	t.url = u.String()
	return t, nil
}

func openValkey(raw string) (Bus, error) {
	v := new(valkey)
	t, err := parseTarget(raw)
	if err == nil {
		v.address = t.address
		switch t.topology {
		case "":
			v.client, err = t.server()
		case "cluster":
			v.client, err = t.cluster()
		case "sentinel":
			v.client, v.sentinel, err = t.sentinel()
		default:
			err = errors.New("its scheme may end in +cluster or +sentinel only")
		}
	}
	if err != nil {
		return nil, fmt.Errorf("bus URL: %w", err)
	}
	return v, nil
}

func (t target) server() (redis.UniversalClient, error) {
	options, err := redis.ParseURL(t.url)
	if err != nil {
		return nil, err
	}
	if options.Dialer, err = t.dialer(options.TLSConfig); err != nil {
		return nil, err
	}
	return newClient(options), nil
}

func (t target) cluster() (redis.UniversalClient, error) {
	options, err := redis.ParseClusterURL(t.url)
	if err != nil {
		return nil, err
	}
	if options.Dialer, err = t.dialer(options.TLSConfig); err != nil {
		return nil, err
	}
	options.NewClient = newClient
	options.ContextTimeoutEnabled = true
	options.MaintNotificationsConfig = &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}
	return redis.NewClusterClient(options), nil
}

// newClient returns a client of one server that never sends a command twice.
func newClient(options *redis.Options) *redis.Client {
	options.Protocol = 2
	options.MaxRetries = -1
	options.ContextTimeoutEnabled = true
	options.DisableIdentity = true
	options.PipelinePoolSize = -1
	options.MaintNotificationsConfig = &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}
	return redis.NewClient(options)
}

// newBlockingClient returns a client with one connection to the same server as
// node. That is cut when line ends: closing a client in use can make it log.
func newBlockingClient(line context.Context, node *redis.Options) *redis.Client {
	dial := func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := node.Dialer(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		return closedWith(line, conn), nil
	}
	return newClient(&redis.Options{
		Addr: node.Addr, Dialer: dial, DB: node.DB, ClientName: node.ClientName,
		Username: node.Username, Password: node.Password,
		ReadTimeout: readBlock + max(node.ReadTimeout, time.Second), WriteTimeout: node.WriteTimeout,
		PoolSize: 1, ReadBufferSize: 16 << 10, WriteBufferSize: 1 << 10,
	})
}

// nodeOf returns a client of the server that holds the queue.
func (v *valkey) nodeOf(ctx context.Context, queue string) (*redis.Client, error) {
	if cluster, ok := v.client.(*redis.ClusterClient); ok {
		return cluster.MasterForKey(ctx, lanesKey(queue))
	}
	return v.client.(*redis.Client), nil
}

// dialer connects with the URL's certificates, if config asks for TLS.
func (t target) dialer(config *tls.Config) (dialFunc, error) {
	if t.caFile != "" {
		pem, err := os.ReadFile(t.caFile)
		if err != nil {
			return nil, fmt.Errorf("ca_file: %w", err)
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("ca_file %s holds no PEM certificate", t.caFile)
		}
	}
	if t.certFile != "" || t.keyFile != "" {
		certificate, err := tls.LoadX509KeyPair(t.certFile, t.keyFile)
		if err != nil {
			return nil, fmt.Errorf("cert_file and key_file: %w", err)
		}
		config.Certificates = []tls.Certificate{certificate}
	}
	return quietly(redis.NewDialer(&redis.Options{DialTimeout: dialTimeout, TLSConfig: config})), nil
}

// quietly moves a failure to dial onto the connection's first use. go-redis
// writes failed dials to standard error, through a logger that belongs to the
// whole process, but it only returns failed writes.
func quietly(dial dialFunc) dialFunc {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := dial(ctx, network, addr)
		if err != nil {
			return failedConn{err}, nil
		}
		return conn, nil
	}
}

// closedWith returns conn, and closes it when ctx ends.
func closedWith(ctx context.Context, conn net.Conn) net.Conn {
	return boundConn{conn, context.AfterFunc(ctx, func() { _ = conn.Close() })}
}

type boundConn struct {
	net.Conn
	unbind func() bool
}

func (c boundConn) Close() error {
	c.unbind()
	return c.Conn.Close()
}

type failedConn struct{ err error }

func (c failedConn) Read([]byte) (int, error)       { return 0, c.err }
func (c failedConn) Write([]byte) (int, error)      { return 0, c.err }
func (failedConn) Close() error                     { return nil }
func (failedConn) LocalAddr() net.Addr              { return &net.TCPAddr{} }
func (failedConn) RemoteAddr() net.Addr             { return &net.TCPAddr{} }
func (failedConn) SetDeadline(time.Time) error      { return nil }
func (failedConn) SetReadDeadline(time.Time) error  { return nil }
func (failedConn) SetWriteDeadline(time.Time) error { return nil }

package bus

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// sentinelPoll is how often the sentinels are asked for the primary, and how
// long each has to answer.
const sentinelPoll = time.Second

// sentinel connects to whichever server the sentinels name, and cuts its
// connections when they name another. go-redis's failover client would do the
// same, but writes to standard error as it goes, even when all is well.
type sentinel struct {
	name      string
	sentinels []*redis.Client
	connect   dialFunc
	stop      context.CancelFunc
	polling   sync.WaitGroup

	mu      sync.Mutex
	first   int // the sentinel that answered last
	primary string
	reign   context.Context // ends when primary changes
	depose  context.CancelFunc
}

func (t target) sentinel() (redis.UniversalClient, *sentinel, error) {
	options, err := redis.ParseFailoverURL(t.url)
	if err != nil && strings.Contains(t.url, "password=") {
		// go-redis quotes a parameter that it does not know, which may be the rest of the password.
		err = errors.New("its database or a parameter is not valid; percent-encode a password's special characters")
	}
	if err != nil {
		return nil, nil, err
	}
	if options.MasterName == "" {
		return nil, nil, errors.New("it needs the parameter master_name")
	}
	s := &sentinel{name: options.MasterName}
	if s.connect, err = t.dialer(options.TLSConfig); err != nil {
		return nil, nil, err
	}
	for _, addr := range options.SentinelAddrs {
		s.sentinels = append(s.sentinels, newClient(&redis.Options{
			Addr: addr, Dialer: s.connect, Username: options.SentinelUsername, Password: options.SentinelPassword,
		}))
	}
	var ctx context.Context
	ctx, s.stop = context.WithCancel(context.Background())
	s.reign, s.depose = context.WithCancel(context.Background())
	s.polling.Go(func() { s.poll(ctx) })
	return newClient(&redis.Options{
		Addr: t.address, Dialer: quietly(s.dial), DB: options.DB, ClientName: options.ClientName,
		Username: options.Username, Password: options.Password,
		ReadTimeout: options.ReadTimeout, WriteTimeout: options.WriteTimeout, PoolSize: options.PoolSize,
	}), s, nil
}

func (s *sentinel) poll(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(sentinelPoll):
			// With no sentinel in reach, the connections that work are kept.
			_, _, _ = s.resolve(ctx)
		}
	}
}

// resolve asks the sentinels in turn until one names the primary.
func (s *sentinel) resolve(ctx context.Context) (primary string, reign context.Context, err error) {
	s.mu.Lock()
	first := s.first
	s.mu.Unlock()
	for n := range s.sentinels {
		i := (first + n) % len(s.sentinels)
		asking, cancel := context.WithTimeout(ctx, sentinelPoll)
		var reply any
		reply, err = s.sentinels[i].Do(asking, "SENTINEL", "get-master-addr-by-name", s.name).Result()
		cancel()
		if err == nil {
			primary = net.JoinHostPort(text(at(reply, 0)), text(at(reply, 1)))
			return primary, s.follow(i, primary), nil
		}
	}
	if errors.Is(err, redis.Nil) {
		return "", nil, fmt.Errorf("the sentinels do not know %q: check master_name", s.name)
	}
	return "", nil, fmt.Errorf("no sentinel names the primary of %q: %w", s.name, err)
}

func (s *sentinel) follow(source int, primary string) context.Context {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.first = source
	if primary != s.primary {
		s.depose()
		s.primary = primary
		s.reign, s.depose = context.WithCancel(context.Background())
	}
	return s.reign
}

func (s *sentinel) dial(ctx context.Context, network, _ string) (net.Conn, error) {
	primary, reign, err := s.resolve(ctx)
	if err != nil {
		return nil, err
	}
	conn, err := s.connect(ctx, network, primary)
	if err != nil {
		return nil, err
	}
	return closedWith(reign, conn), nil
}

func (s *sentinel) close() {
	s.stop()
	for _, client := range s.sentinels {
		_ = client.Close() // fails only if it is closed already
	}
	s.polling.Wait()
}

package bus

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/graftbox/graftbox/branded"
	"github.com/redis/go-redis/v9"
)

// lanesPerScript bounds how long one script over many lanes holds the server.
const lanesPerScript = 64

// valkeyConsumer is the worker's side of the Valkey bus. Read is in valkey_read.go.
type valkeyConsumer struct {
	Membership
	bus        *valkey
	rebuilt    chan struct{} // a committer in this process has made a lane
	stopNotify func()

	// Only Read uses these.
	blocking *redis.Client // its own connection, so that cutting it ends a wait
	cut      context.CancelFunc
	cursors  map[branded.ID]LSN // the readable lanes, and how far each is delivered
	surveyed time.Time          // when cursors was made; zero if it is out of date
	ready    []branded.ID       // lanes whose turn is still to come in this round
	pause    time.Duration      // the last wait for a lane to appear

	mu     sync.Mutex
	listed []branded.ID // every lane of the queue that it has seen
}

func (v *valkey) Join(m Membership) Consumer {
	c := &valkeyConsumer{Membership: m, bus: v, rebuilt: make(chan struct{}, 1)}
	c.stopNotify = v.consumers.add(Lane{m.Queue, m.Group}, c.rebuilt)
	return c
}

func (c *valkeyConsumer) Close() error {
	c.stopNotify()
	c.hangUp()
	return nil
}

// groups lists the consumer's lanes. If the server has lost the listing, they
// are the ones listed last, on which the consumer may still hold entries.
func (c *valkeyConsumer) groups(ctx context.Context) ([]branded.ID, error) {
	if !c.Group.IsZero() {
		return []branded.ID{c.Group}, nil
	}
	members, err := c.bus.client.SMembers(ctx, lanesKey(c.Queue)).Result()
	if err = c.bus.explain(ctx, err); err != nil && !errors.Is(err, ErrLaneDamaged) {
		return nil, err
	}
	var groups []branded.ID
	for _, member := range members {
		if group, err := branded.Parse(member); err == nil {
			groups = append(groups, group)
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(groups) > 0 {
		c.listed = groups
	}
	return slices.Clone(c.listed), nil
}

func (c *valkeyConsumer) run(ctx context.Context, script *redis.Script, groups []branded.ID, args ...any) (any, error) {
	var keys []string
	for _, group := range groups {
		keys = Lane{c.Queue, group}.appendKeys(keys)
	}
	return c.bus.run(ctx, script, keys, args...)
}

// eachLane runs a script over all the consumer's lanes, and visits each one's reply.
func (c *valkeyConsumer) eachLane(ctx context.Context, script *redis.Script, args []any, visit func(branded.ID, any)) error {
	groups, err := c.groups(ctx)
	if err != nil {
		return err
	}
	for some := range slices.Chunk(groups, lanesPerScript) {
		reply, err := c.run(ctx, script, some, args...)
		if err != nil {
			return err
		}
		for i, group := range some {
			visit(group, at(reply, i))
		}
	}
	return nil
}

// survey finds the lanes that can be read.
func (c *valkeyConsumer) survey(ctx context.Context) error {
	cursors := make(map[branded.ID]LSN)
	var foreign error
	err := c.eachLane(ctx, surveyScript, nil, func(group branded.ID, reply any) {
		if protocol := text(at(reply, 0)); protocol != "" && protocol != strconv.Itoa(Protocol) {
			foreign = fmt.Errorf("lane %s of queue %s speaks protocol %.9s, and this worker %d: upgrade the worker",
				group, c.Queue, protocol, Protocol)
		} else if delivered := at(reply, 1); delivered != nil {
			cursors[group] = parseStreamID(text(delivered))
		}
	})
	if err != nil {
		return err
	}
	if len(cursors) == 0 && foreign != nil {
		return foreign
	}
	c.cursors, c.surveyed = cursors, time.Now()
	return nil
}

func (c *valkeyConsumer) Claim(ctx context.Context, request ClaimRequest) (Claimed, error) {
	groups := slices.Clone(request.Groups)
	if groups == nil {
		var err error
		if groups, err = c.groups(ctx); err != nil {
			return Claimed{}, err
		}
	}
	rand.Shuffle(len(groups), func(i, j int) { groups[i], groups[j] = groups[j], groups[i] })
	claimed := Claimed{Next: make(map[branded.ID]time.Duration)}
	for some := range slices.Chunk(groups, lanesPerScript) {
		reply, err := c.run(ctx, claimScript, some, c.Name, request.Limit-len(claimed.Deliveries),
			ceilMillis(request.Idle), suspectAttempts, ceilMillis(suspectPause))
		if err != nil {
			return Claimed{}, err
		}
		for i, group := range some {
			if next := millis(at(at(reply, i), 0)); next >= 0 {
				claimed.Next[group] = next
			}
			claimed.Deliveries = appendDeliveries(claimed.Deliveries, group, at(at(reply, i), 1))
		}
	}
	return claimed, nil
}

func (c *valkeyConsumer) Renew(ctx context.Context, group branded.ID, lsns []LSN) ([]LSN, error) {
	reply, err := c.run(ctx, renewScript, []branded.ID{group}, appendLSNs([]any{c.Name}, lsns)...)
	var taken []LSN
	for _, lsn := range list(reply) {
		taken = append(taken, parseStreamID(text(lsn)))
	}
	return taken, err
}

func (c *valkeyConsumer) Finish(ctx context.Context, group branded.ID, results []Result) error {
	done, lsns := make([]Ref, 0, len(results)), make([]LSN, 0, len(results))
	var others []any
	for _, r := range results {
		switch {
		case r.Outcome == Delay:
			others = append(others, uint64(r.LSN), "", r.Attempts, ceilMillis(r.After))
		case r.Outcome == Dead || c.Ordered:
			others = append(others, uint64(r.LSN), r.report(), 0, 0)
		default:
			done, lsns = append(done, r.Ref), append(lsns, r.LSN)
		}
	}
	slices.Sort(lsns)
	args := append(make([]any, 0, 3+len(lsns)+len(others)), c.Name, len(done), doneReport(done...))
	_, err := c.run(ctx, finishScript, []branded.ID{group}, append(appendLSNs(args, lsns), others...)...)
	c.bus.committers.ring(Lane{c.Queue, group})
	return err
}

func (c *valkeyConsumer) Release(ctx context.Context, keep map[branded.ID][]LSN) error {
	args := []any{c.Name}
	for group, lsns := range keep {
		for _, lsn := range lsns {
			args = append(args, group.String()+":"+formatLSN(lsn))
		}
	}
	return c.eachLane(ctx, releaseScript, args, func(branded.ID, any) {})
}

func (c *valkeyConsumer) Backlog(ctx context.Context) (backlog Backlog, err error) {
	err = c.eachLane(ctx, backlogScript, nil, func(_ branded.ID, reply any) {
		backlog.Unfinished = backlog.Unfinished || integer(at(reply, 0)) > 0
		backlog.Unsettled = backlog.Unsettled || integer(at(reply, 1)) > 0
	})
	return backlog, err
}

func ceilMillis(d time.Duration) int64 {
	ms := d.Milliseconds()
	if d%time.Millisecond > 0 {
		ms++
	}
	return ms
}

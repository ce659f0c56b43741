package bus

import (
	"context"
	"errors"
	"time"

	"github.com/graftbox/graftbox/branded"
	"github.com/redis/go-redis/v9"
)

// firstLanePause is the first wait for a lane to appear. It doubles up to readBlock.
const firstLanePause = 10 * time.Millisecond

func (c *valkeyConsumer) Read(ctx context.Context, limit int) ([]Delivery, error) {
	deliveries, err := c.read(ctx, limit)
	if err == nil {
		return deliveries, nil
	}
	c.surveyed, c.ready = time.Time{}, nil
	c.hangUp()
	switch {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case errors.Is(err, ErrLaneDamaged):
		// The committer will mend it.
		return nil, c.awaitLane(ctx)
	}
	return nil, err
}

func (c *valkeyConsumer) read(ctx context.Context, limit int) ([]Delivery, error) {
	if c.needsSurvey() {
		if err := c.survey(ctx); err != nil {
			return nil, err
		}
	}
	if len(c.cursors) == 0 {
		c.surveyed = time.Time{}
		return nil, c.awaitLane(ctx)
	}
	if len(c.cursors) == 1 && !c.Ordered {
		for group := range c.cursors {
			return c.readOneLane(ctx, group, limit)
		}
	}
	if len(c.ready) == 0 {
		if err := c.startRound(ctx); err != nil || len(c.ready) == 0 {
			return nil, err
		}
	}
	return c.takeTurns(ctx, limit)
}

func (c *valkeyConsumer) needsSurvey() bool {
	select {
	case <-c.rebuilt:
		return true
	default:
	}
	// With one fixed lane and no cursor to go stale, only an error calls for it.
	fixed := !c.Group.IsZero() && !c.Ordered
	return c.surveyed.IsZero() || !fixed && time.Since(c.surveyed) >= readBlock
}

func (c *valkeyConsumer) awaitLane(ctx context.Context) error {
	c.pause = min(max(2*c.pause, firstLanePause), readBlock)
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-c.rebuilt:
	case <-time.After(c.pause):
	}
	return nil
}

// readOneLane is the short way: the server answers the waiting read with the entry itself.
func (c *valkeyConsumer) readOneLane(ctx context.Context, group branded.ID, limit int) ([]Delivery, error) {
	reply, err := c.block(ctx, "XREADGROUP", "GROUP", "workers", c.Name, "COUNT", limit,
		"BLOCK", readBlock.Milliseconds(), "STREAMS", Lane{c.Queue, group}.streamKey(), ">")
	return appendDeliveries(nil, group, at(at(reply, 0), 1)), err
}

// startRound waits until some lanes have undelivered entries. It takes none:
// XREADGROUP over many streams could neither keep to a limit nor survive one
// missing stream.
func (c *valkeyConsumer) startRound(ctx context.Context) error {
	args := []any{"XREAD", "COUNT", 1, "BLOCK", readBlock.Milliseconds(), "STREAMS"}
	var ids []any
	for group, delivered := range c.cursors {
		args, ids = append(args, Lane{c.Queue, group}.streamKey()), append(ids, uint64(delivered))
	}
	reply, err := c.block(ctx, append(args, ids...)...)
	for _, stream := range list(reply) {
		key := text(at(stream, 0))
		if group, err := branded.Parse(key[max(len(key)-branded.Len, 0):]); err == nil {
			c.ready = append(c.ready, group)
		}
	}
	return err
}

// takeTurns shares limit among the next lanes of the round.
func (c *valkeyConsumer) takeTurns(ctx context.Context, limit int) ([]Delivery, error) {
	n := min(len(c.ready), limit, lanesPerScript)
	turn, share := c.ready[:n], limit/n
	c.ready = c.ready[n:]
	reply, err := c.run(ctx, takeScript, turn, c.Name, share, c.Ordered)
	if err != nil {
		return nil, err
	}
	var deliveries []Delivery
	for i, group := range turn {
		lane := at(reply, i)
		if at(lane, 0) == nil {
			delete(c.cursors, group)
			continue
		}
		c.cursors[group] = parseStreamID(text(at(lane, 0)))
		deliveries = appendDeliveries(deliveries, group, at(lane, 2))
		if len(c.cursors) == 1 && integer(at(lane, 1)) == share {
			c.ready = append(c.ready, group) // it has no rival, and likely more
		}
	}
	return deliveries, nil
}

// block runs a waiting read. go-redis does not end one when ctx is cancelled, so
// it runs on a connection that can be closed, which also keeps any number of
// idle consumers from exhausting the shared pool.
func (c *valkeyConsumer) block(ctx context.Context, args ...any) (any, error) {
	if c.blocking == nil {
		node, err := c.bus.nodeOf(ctx, c.Queue)
		if err != nil {
			return nil, c.bus.explain(ctx, err)
		}
		line, cut := context.WithCancel(context.Background())
		c.blocking, c.cut = newBlockingClient(line, node.Options()), cut
	}
	stop := context.AfterFunc(ctx, c.cut)
	defer func() {
		if !stop() {
			c.hangUp()
		}
	}()
	reply, err := c.blocking.Do(ctx, args...).Result()
	if err == nil || errors.Is(err, redis.Nil) {
		c.pause = 0
		return reply, nil
	}
	return nil, c.bus.explain(ctx, err)
}

func (c *valkeyConsumer) hangUp() {
	if c.blocking != nil {
		_ = c.blocking.Close() // its connection may be cut already
		c.cut()
		c.blocking = nil
	}
}

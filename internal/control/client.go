package control

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"

	"github.com/graftbox/graftbox/volume"
)

// ErrNotServed means that no process answers on a directory's socket. Nothing was asked.
var ErrNotServed = errors.New("no process answers on the control socket")

// Client asks the process that has a directory open.
type Client struct{ Dir string }

// Reachable returns nil if a process is listening, and ErrNotServed otherwise.
func (c Client) Reachable(ctx context.Context) error {
	conn, err := c.dial(ctx)
	if err != nil {
		return err
	}
	return conn.Close()
}

func (c Client) dial(ctx context.Context) (conn net.Conn, err error) {
	err = withSocketPath(c.Dir, func(path string) (err error) {
		conn, err = new(net.Dialer).DialContext(ctx, "unix", path)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNotServed, err)
	}
	return conn, nil
}

// Do implements [Operator].
func (c Client) Do(ctx context.Context, request Request, emit func(Reply) error) error {
	conn, err := c.dial(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()

	request.Protocol = Protocol
	err = json.NewEncoder(conn).Encode(request)
	for decoder := json.NewDecoder(conn); err == nil; {
		var reply Reply
		if err = decoder.Decode(&reply); err != nil {
			break
		}
		if reply.End {
			return reply.Failure.err()
		}
		if err := emit(reply); err != nil {
			return err
		}
	}
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	err = fmt.Errorf("the process that has %s open did not finish its answer: %w", c.Dir, err)
	if request.Op.Writes() {
		err = fmt.Errorf("%w: %w", volume.ErrOutcomeUnknown, err)
	}
	return err
}

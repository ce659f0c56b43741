package control

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/graftbox/graftbox/internal/pace"
)

const (
	maxConnections = 32
	// requestTimeout frees the place of a client that connects and says nothing.
	requestTimeout = 30 * time.Second
	acceptPause    = 100 * time.Millisecond
)

// Server answers on a directory's socket. Idle, it costs one goroutine and one descriptor.
type Server struct {
	path     string
	listener net.Listener
	stop     context.CancelFunc
	running  errgroup.Group
}

// Serve starts to answer for target. The caller must hold dir's lock until after Close.
func Serve(dir string, target Operator) (*Server, error) {
	dir, err := filepath.Abs(dir) // the process may change its directory before Close
	if err != nil {
		return nil, err
	}
	s := &Server{path: filepath.Join(dir, SocketName)}
	err = withSocketPath(dir, func(path string) (err error) {
		s.listener, err = listen(path)
		return err
	})
	if err != nil {
		return nil, err
	}
	var ctx context.Context
	ctx, s.stop = context.WithCancel(context.Background())
	s.running.SetLimit(1 + maxConnections)
	s.running.Go(func() error {
		s.accept(ctx, target)
		return nil
	})
	return s, nil
}

// Close ends every request and removes the socket.
func (s *Server) Close() error {
	s.stop()
	err := errors.Join(s.listener.Close(), s.running.Wait())
	if gone := os.Remove(s.path); !errors.Is(gone, fs.ErrNotExist) {
		err = errors.Join(err, gone)
	}
	return err
}

func (s *Server) accept(ctx context.Context, target Operator) {
	for ctx.Err() == nil {
		conn, err := s.listener.Accept()
		if err != nil { // closed, or out of descriptors for now
			pace.Sleep(ctx, acceptPause)
			continue
		}
		s.running.Go(func() error {
			answer(ctx, conn, target)
			return nil
		})
	}
}

func answer(ctx context.Context, conn net.Conn, target Operator) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = conn.Close() })

	out := bufio.NewWriter(conn)
	encoder := json.NewEncoder(out)
	_ = conn.SetReadDeadline(time.Now().Add(requestTimeout))
	request, err := readRequest(conn)
	_ = conn.SetReadDeadline(time.Time{})
	hungUp := make(chan struct{})
	go func() {
		_, _ = io.Copy(io.Discard, conn)
		cancel()
		close(hungUp)
	}()
	if err == nil {
		err = target.Do(ctx, request, func(reply Reply) error {
			if err := encoder.Encode(reply); err != nil || reply.Job != nil {
				return err // a listing may be long, and nobody waits for one line of it
			}
			return out.Flush()
		})
	}
	if encoder.Encode(Reply{End: true, Failure: failureOf(err)}) == nil {
		_ = out.Flush() // a client that is gone needs no answer
	}
	cancel()
	<-hungUp
}

package faultstore

import (
	"context"
	"errors"
	"io"
	"sync"
	"testing/iotest"
	"time"

	"github.com/graftbox/graftbox/remote"
)

// Op is a kind of request.
type Op string

// The requests of a remote.Store.
const (
	Get    Op = "GET"
	Put    Op = "PUT"
	List   Op = "LIST"
	Delete Op = "DELETE"
)

// ErrInjected is a passing fault, like a 503 or a reset connection.
var ErrInjected = errors.New("injected fault")

// Request describes a request that is about to be made.
type Request struct {
	Op        Op
	Key       string // a List's prefix, or a Delete's first key
	Keys      []string
	Data      []byte
	Condition remote.Condition
}

// Fault says what happens to one request, in the order of its fields. The zero
// value lets it through.
type Fault struct {
	Delay time.Duration   // before the request reaches the store
	Hold  <-chan struct{} // the request waits until this is closed, whatever its deadline, like a paused process
	Hang  bool            // no answer until the request's context ends
	Err   error           // returned in place of making the request

	IgnoreCondition bool // a Put is made without its condition
	Duplicate       bool // a Put is delivered twice, and the second answer is returned

	After     func() // runs once the store has answered
	LoseReply bool   // the request is made, and ErrInjected is returned
	CutBody   bool   // a Get's body ends halfway with an error
}

// Store is a remote.Store with faults. Several may wrap one inner store, one
// for each process that a test pretends to have.
type Store struct {
	remote.Store
	mu     sync.Mutex
	rule   func(Request) Fault
	counts map[Op]int
}

// Wrap returns inner with no faults yet.
func Wrap(inner remote.Store) *Store { return &Store{Store: inner, counts: map[Op]int{}} }

// SetRule sets the function that picks each request's fault; nil heals the
// store. Calls of rule never overlap, so it may keep state, and must not block.
func (s *Store) SetRule(rule func(Request) Fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.rule = rule
}

// SetFault gives every request the same fault.
func (s *Store) SetFault(fault Fault) { s.SetRule(func(Request) Fault { return fault }) }

// Count returns how many requests of the given kinds were made, or of all kinds.
func (s *Store) Count(ops ...Op) (total int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(ops) == 0 {
		ops = []Op{Get, Put, List, Delete}
	}
	for _, op := range ops {
		total += s.counts[op]
	}
	return total
}

func (s *Store) pick(request Request) Fault {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.counts[request.Op]++
	if s.rule == nil {
		return Fault{}
	}
	return s.rule(request)
}

func (s *Store) do(ctx context.Context, request Request, send func(context.Context, Fault) error) error {
	fault := s.pick(request)
	if fault.Delay > 0 {
		select {
		case <-time.After(fault.Delay):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	if fault.Hold != nil {
		<-fault.Hold
		ctx = context.WithoutCancel(ctx)
	} else if fault.Hang {
		<-ctx.Done()
		return ctx.Err()
	}
	if fault.Err != nil {
		return fault.Err
	}
	err := send(ctx, fault)
	if fault.After != nil {
		fault.After()
	}
	if fault.LoseReply {
		return ErrInjected
	}
	return err
}

// Get implements remote.Store.
func (s *Store) Get(ctx context.Context, key string, part remote.Range) (object remote.Object, err error) {
	err = s.do(ctx, Request{Op: Get, Key: key}, func(ctx context.Context, fault Fault) (err error) {
		if object, err = s.Store.Get(ctx, key, part); err == nil && fault.CutBody {
			object.Body = struct {
				io.Reader
				io.Closer
			}{io.MultiReader(io.LimitReader(object.Body, object.Length/2), iotest.ErrReader(io.ErrUnexpectedEOF)), object.Body}
		}
		return err
	})
	if err != nil && object.Body != nil {
		object.Body.Close()
		object = remote.Object{}
	}
	return object, err
}

// Put implements remote.Store.
func (s *Store) Put(ctx context.Context, key string, data []byte, condition remote.Condition) error {
	return s.do(ctx, Request{Op: Put, Key: key, Data: data, Condition: condition}, func(ctx context.Context, fault Fault) error {
		if fault.IgnoreCondition {
			condition = remote.Condition{}
		}
		if fault.Duplicate {
			_ = s.Store.Put(ctx, key, data, condition) // this answer is the one that gets lost
		}
		return s.Store.Put(ctx, key, data, condition)
	})
}

// List implements remote.Store.
func (s *Store) List(ctx context.Context, prefix, after string, limit int) (entries []remote.Entry, err error) {
	err = s.do(ctx, Request{Op: List, Key: prefix}, func(ctx context.Context, _ Fault) (err error) {
		entries, err = s.Store.List(ctx, prefix, after, limit)
		return err
	})
	return entries, err
}

// Delete implements remote.Store.
func (s *Store) Delete(ctx context.Context, keys []string) error {
	if len(keys) == 0 {
		return nil
	}
	return s.do(ctx, Request{Op: Delete, Key: keys[0], Keys: keys}, func(ctx context.Context, _ Fault) error {
		return s.Store.Delete(ctx, keys)
	})
}

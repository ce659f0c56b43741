package remote

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"
)

const (
	// An attempt gets attemptTimeout, and more for its bytes at a slow link's rate.
	attemptTimeout     = 10 * time.Second
	slowBytesPerSecond = 64 << 10
	maxAttempts        = 8
	// No new attempt starts this long after the first.
	retryWindow = 30 * time.Second
)

// ErrUnreachable means that a Client gave up on failures that may pass.
var ErrUnreachable = errors.New("no attempt succeeded")

// Client makes a Store's requests dependable, and counts them. A call gives up
// after about three seconds of quick failures, or about half a minute of silence.
type Client struct {
	store                      Store
	gets, puts, lists, deletes atomic.Int64
	bytesRead, bytesWritten    atomic.Int64
	lastContact                atomic.Pointer[time.Time]
}

// Usage counts a Client's requests, failed attempts included.
type Usage struct {
	Gets, Puts, Lists, Deletes int64
	BytesRead, BytesWritten    int64
}

// NewClient wraps store. The caller still closes the store.
func NewClient(store Store) *Client { return &Client{store: store} }

// String names the store.
func (c *Client) String() string { return c.store.String() }

// Address is String with the endpoint, if one is set: two servers may have buckets of one name.
func (c *Client) Address() string {
	if s, ok := c.store.(*s3Store); ok && s.api.Options().BaseEndpoint != nil {
		return s.String() + " at " + *s.api.Options().BaseEndpoint
	}
	return c.String()
}

// Usage returns the counts so far.
func (c *Client) Usage() Usage {
	return Usage{c.gets.Load(), c.puts.Load(), c.lists.Load(), c.deletes.Load(), c.bytesRead.Load(), c.bytesWritten.Load()}
}

// LastContact returns when the store last did as it was asked, or the zero time.
func (c *Client) LastContact() time.Time {
	if at := c.lastContact.Load(); at != nil {
		return *at
	}
	return time.Time{}
}

// NewBackOff returns the pauses between attempts, for callers that never give up.
func NewBackOff() backoff.BackOff {
	return &backoff.ExponentialBackOff{InitialInterval: 25 * time.Millisecond, Multiplier: 2, RandomizationFactor: 0.3, MaxInterval: 2 * time.Second}
}

// retry runs attempt until it succeeds or fails for good.
func (c *Client) retry(ctx context.Context, verb, key string, size int64, attempt func(context.Context) error) error {
	var last error
	_, err := backoff.Retry(ctx, func() (struct{}, error) {
		limited, cancel := context.WithTimeout(ctx, attemptTimeout+time.Duration(size/slowBytesPerSecond)*time.Second)
		defer cancel()
		err := attempt(limited)
		switch {
		case err == nil, errors.Is(err, ErrNotFound), errors.Is(err, ErrPrecondition):
			c.lastContact.Store(new(time.Now()))
			return struct{}{}, backoff.Permanent(err)
		case errors.Is(err, ErrRefused), ctx.Err() != nil:
			return struct{}{}, backoff.Permanent(err)
		}
		// An attempt's own deadline must not pass for the caller's.
		last = fmt.Errorf("%w: %v", ErrUnreachable, err) //nolint:errorlint // see above
		return struct{}{}, last
	}, backoff.WithBackOff(NewBackOff()), backoff.WithMaxTries(maxAttempts), backoff.WithMaxElapsedTime(retryWindow))
	if err == nil {
		return nil
	}
	if ctx.Err() != nil && last != nil {
		err = fmt.Errorf("%w, after: %w", ctx.Err(), last)
	}
	return fmt.Errorf("%s %s/%s: %w", verb, c.store, key, err)
}

// Read returns a part of an object; it is short only where the object ends.
// part.Length must be positive, and bounds the memory used. A download that is
// cut short goes on from where it stopped.
func (c *Client) Read(ctx context.Context, key string, part Range) ([]byte, Version, error) {
	var got download
	for {
		before := len(got.data)
		err := c.retry(ctx, "get", key, part.Length, func(ctx context.Context) error { return c.resume(ctx, key, part, &got) })
		if err == nil {
			return got.data, got.version, nil
		}
		// Attempts that brought bytes do not count against the limit.
		if len(got.data) <= before || ctx.Err() != nil {
			return nil, "", err
		}
	}
}

type download struct {
	data    []byte
	version Version
}

func (c *Client) resume(ctx context.Context, key string, part Range, got *download) error {
	have := len(got.data)
	c.gets.Add(1)
	object, err := c.store.Get(ctx, key, Range{part.Offset + int64(have), part.Length - int64(have)})
	if err != nil {
		return err
	}
	defer object.Body.Close()
	if have > 0 && object.Version != got.version {
		got.data = nil
		return errors.New("the object changed during the download")
	}
	got.version = object.Version
	got.data = slices.Grow(got.data, int(object.Length))
	n, err := io.ReadFull(object.Body, got.data[have:have+int(object.Length)])
	got.data = got.data[:have+n]
	c.bytesRead.Add(int64(n))
	return err
}

// Create writes an object that must not exist yet. It returns nil if the key
// now holds data, whichever attempt put it there, and ErrPrecondition only once
// it has seen other bytes there. After any other error, the outcome is unknown
// and the same call may be made again.
func (c *Client) Create(ctx context.Context, key string, data []byte) error {
	for range maxAttempts {
		err := c.Put(ctx, key, data, Condition{Absent: true})
		if !errors.Is(err, ErrPrecondition) {
			return err
		}
		found, _, readErr := c.Read(ctx, key, Range{Length: int64(len(data)) + 1})
		switch {
		case errors.Is(readErr, ErrNotFound):
			// Deleted in between, or a rival's write that is not visible yet.
			select {
			case <-ctx.Done():
				return ctx.Err()
			case <-time.After(100 * time.Millisecond):
			}
		case readErr != nil:
			return readErr
		case bytes.Equal(found, data):
			return nil
		default:
			return err
		}
	}
	return fmt.Errorf("put %s/%s: %w: the store says that the object exists, and then that it does not", c.store, key, ErrUnreachable)
}

// Put writes an object. After a lost reply its condition can fail against its
// own earlier attempt, so read the object before drawing a conclusion.
func (c *Client) Put(ctx context.Context, key string, data []byte, condition Condition) error {
	return c.retry(ctx, "put", key, int64(len(data)), func(ctx context.Context) error {
		c.puts.Add(1)
		c.bytesWritten.Add(int64(len(data)))
		return c.store.Put(ctx, key, data, condition)
	})
}

// List yields the keys that start with prefix and sort after the key after,
// asking for pageSize of them at a time.
func (c *Client) List(ctx context.Context, prefix, after string, pageSize int) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		for after := after; ; {
			var page []Entry
			err := c.retry(ctx, "list", prefix, 0, func(ctx context.Context) (err error) {
				c.lists.Add(1)
				page, err = c.store.List(ctx, prefix, after, pageSize)
				return err
			})
			if err != nil {
				yield(Entry{}, err)
				return
			}
			for _, entry := range page {
				if !yield(entry, nil) {
					return
				}
				after = entry.Key
			}
			if len(page) < pageSize {
				return
			}
		}
	}
}

// Delete removes any number of objects.
func (c *Client) Delete(ctx context.Context, keys []string) error {
	for batch := range slices.Chunk(keys, MaxBatch) {
		err := c.retry(ctx, "delete", batch[0], 0, func(ctx context.Context) error {
			c.deletes.Add(1)
			return c.store.Delete(ctx, batch)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// Ping makes one attempt to read key, and returns nil if the store answered.
func (c *Client) Ping(ctx context.Context, key string) error {
	err := c.resume(ctx, key, Range{Length: 1}, &download{})
	if err != nil && !errors.Is(err, ErrNotFound) {
		return fmt.Errorf("get %s/%s: %w", c.store, key, err)
	}
	return nil
}

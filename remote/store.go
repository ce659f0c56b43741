package remote

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
)

var (
	// ErrNotFound means that the store works and has no such object.
	ErrNotFound = errors.New("object not found")
	// ErrPrecondition means that a Put's condition did not hold, and nothing was written.
	ErrPrecondition = errors.New("precondition failed")
	// ErrRefused marks an answer that asking again will not change, such as
	// denied access or a missing bucket. Every other error is worth a retry.
	ErrRefused = errors.New("refused")
)

// MaxBatch is the most keys that one List returns or one Delete takes.
const MaxBatch = 1000

// Store holds the objects of one volume. Keys are relative, slash-separated
// paths, and no key is a directory of another.
type Store interface {
	// Get starts to read part of an object. The caller closes the body.
	Get(ctx context.Context, key string, part Range) (Object, error)
	// Put writes an object if the condition holds. It does not keep data.
	Put(ctx context.Context, key string, data []byte, condition Condition) error
	// List returns, in byte order, the keys that start with prefix and sort
	// after the key after. Fewer than limit entries means that there are no more.
	List(ctx context.Context, prefix, after string, limit int) ([]Entry, error)
	// Delete removes objects. A key that is absent is no error.
	Delete(ctx context.Context, keys []string) error
	// String names the store for people. It holds no credentials.
	String() string
	// Close releases connections.
	Close() error
}

// Range selects bytes of an object. What lies past the object's end is left
// out. A zero Length means all that follows Offset.
type Range struct{ Offset, Length int64 }

// within returns the bounds of the range in an object of the given size.
func (r Range) within(size int64) (start, end int64) {
	start = min(r.Offset, size)
	if r.Length == 0 || r.Length > size-start {
		return start, size
	}
	return start, start + r.Length
}

// Version identifies the content of an object, as an ETag does.
type Version string

// Object is the answer to a Get.
type Object struct {
	Body    io.ReadCloser
	Length  int64 // of Body
	Version Version
}

// Condition guards a Put. The zero value always holds.
type Condition struct {
	Absent  bool    // If-None-Match: *
	Matches Version // If-Match; use it only on a key that is never deleted
}

// Entry is one object of a listing.
type Entry struct {
	Key  string
	Size int64
}

// checkKey refuses what a file system or a URL would read as another path.
func checkKey(key string) error {
	for element := range strings.SplitSeq(key, "/") {
		if element == "" || element[0] == '.' {
			return fmt.Errorf("key %q %w: an element is empty or starts with a dot", key, ErrRefused)
		}
	}
	return nil
}

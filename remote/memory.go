package remote

import (
	"bytes"
	"context"
	"io"
	"strconv"
	"strings"
	"sync"

	"github.com/tidwall/btree"
)

// NewMemory returns an empty store that lives in this process, for tests. It
// starts no goroutine, and its objects outlive Close.
func NewMemory() Store { return &memoryStore{} }

type memoryStore struct {
	mu      sync.Mutex
	objects btree.Map[string, memoryObject]
	puts    int
}

type memoryObject struct {
	data    []byte
	version Version
}

func (m *memoryStore) String() string { return "memory" }
func (m *memoryStore) Close() error   { return nil }

func (m *memoryStore) Get(ctx context.Context, key string, part Range) (Object, error) {
	if err := ctx.Err(); err != nil {
		return Object{}, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	object, ok := m.objects.Get(key)
	if !ok {
		return Object{}, ErrNotFound
	}
	start, end := part.within(int64(len(object.data)))
	return Object{Body: io.NopCloser(bytes.NewReader(object.data[start:end])), Length: end - start, Version: object.version}, nil
}

func (m *memoryStore) Put(ctx context.Context, key string, data []byte, condition Condition) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := checkKey(key); err != nil {
		return err
	}
	data = bytes.Clone(data)
	m.mu.Lock()
	defer m.mu.Unlock()
	old, exists := m.objects.Get(key)
	if condition.Absent && exists || condition.Matches != "" && condition.Matches != old.version {
		return ErrPrecondition
	}
	m.puts++
	m.objects.Set(key, memoryObject{data, Version(strconv.Itoa(m.puts))})
	return nil
}

func (m *memoryStore) List(ctx context.Context, prefix, after string, limit int) ([]Entry, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	var entries []Entry
	m.objects.Ascend(max(prefix, after), func(key string, object memoryObject) bool {
		if !strings.HasPrefix(key, prefix) {
			return false
		}
		if key > after {
			entries = append(entries, Entry{key, int64(len(object.data))})
		}
		return len(entries) < limit
	})
	return entries, nil
}

func (m *memoryStore) Delete(ctx context.Context, keys []string) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, key := range keys {
		m.objects.Delete(key)
	}
	return nil
}

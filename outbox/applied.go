package outbox

import (
	"context"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/graftbox/graftbox/branded"
	"github.com/graftbox/graftbox/internal/record"
	"github.com/graftbox/graftbox/volume"
)

const (
	appliedFormat = 1
	appliedBytes  = 1 + branded.Len + 8
)

// Applied is the applied memory's word on a name.
type Applied struct {
	// Version is the newest that a Handler has applied.
	Version branded.ID
	// LSN is that of its intent, in the log of the volume that recorded it.
	LSN volume.LSN
}

func (a Applied) encode() []byte {
	b := a.Version.Append(append(make([]byte, 0, appliedBytes), appliedFormat))
	return binary.BigEndian.AppendUint64(b, uint64(a.LSN))
}

func decodeApplied(b []byte) (Applied, error) {
	if len(b) != appliedBytes || b[0] != appliedFormat {
		return Applied{}, record.Corruptf("an entry of the applied memory is not of format %d", appliedFormat)
	}
	version, err := branded.Parse(string(b[1 : 1+branded.Len]))
	if err != nil {
		return Applied{}, record.Corruptf("an entry of the applied memory: %w", err)
	}
	return Applied{Version: version, LSN: volume.LSN(binary.BigEndian.Uint64(b[1+branded.Len:]))}, nil
}

// A queue's name holds no '/', so no two of these keys can be alike.

func appliedKey(queue, name string) string { return "outbox/applied/" + queue + "/" + name }

func eventKey(queue string, group, job branded.ID) string {
	return "outbox/event/" + queue + "/" + group.String() + "/" + job.String()
}

func versioned(name string, version branded.ID) bool { return name != "" && !version.IsZero() }

// marks is a snapshot or a transaction.
type marks interface {
	Mark(key string) (value []byte, ok bool, err error)
}

func lastApplied(m marks, queue, name string) (Applied, bool, error) {
	value, ok, err := m.Mark(appliedKey(queue, name))
	if !ok || err != nil {
		return Applied{}, false, err
	}
	applied, err := decodeApplied(value)
	if err != nil {
		return Applied{}, false, fmt.Errorf("queue %s, name %.80q: %w", queue, name, err)
	}
	return applied, true, nil
}

func isStale(m marks, queue, name string, version branded.ID) (bool, error) {
	applied, ok, err := lastApplied(m, queue, name)
	return ok && !version.NewerThan(applied.Version), err
}

// LastApplied returns the newest version of a name that a Handler has applied
// from the queue, and whether there is one.
func (o *Outbox) LastApplied(ctx context.Context, queue, name string) (applied Applied, ok bool, err error) {
	if err := record.CheckQueueName(queue); err != nil {
		return Applied{}, false, err
	}
	err = o.vol.View(ctx, func(s *volume.Snapshot) (err error) {
		applied, ok, err = lastApplied(s, queue, name)
		return err
	})
	return applied, ok, err
}

// covered says which entries are stale. It is nil for a batch of events.
func (o *Outbox) covered(ctx context.Context, entries []volume.Entry) (covered []bool, err error) {
	if !slices.ContainsFunc(entries, func(e volume.Entry) bool { return versioned(e.Name, e.Version) }) {
		return nil, nil
	}
	covered = make([]bool, len(entries))
	err = o.vol.View(ctx, func(s *volume.Snapshot) (err error) {
		for i := 0; i < len(entries) && err == nil; i++ {
			if e := &entries[i]; versioned(e.Name, e.Version) {
				covered[i], err = isStale(s, e.Queue, e.Name, e.Version)
			}
		}
		return err
	})
	return covered, err
}

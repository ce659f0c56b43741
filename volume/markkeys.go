package volume

import (
	"encoding/binary"
	"strings"
	"time"

	"github.com/graftbox/graftbox/branded"
	"github.com/graftbox/graftbox/internal/record"
)

// The first byte of a stored mark's key says whose it is. Keeping the volume's
// own records in marks gets them checked, logged and replicated for nothing.
const (
	deadMark      = "d" // + queue + 0 + LSN: a held intent
	jobIDMark     = "j" // + queue + 0 + job id: that id
	keyMark       = "k" // + queue + 0 + idempotency key: the job's id
	scheduledMark = "s" // + queue + 0 + due time + LSN: a held intent
	userMark      = "u" // + the key given to SetMark

	lastMarkKey = "\xff"
)

// readableMark reports whether a transaction can depend on a write: it reads users'
// marks, and held intents that are there. Keys are checked apart, at ordering.
func readableMark(m *record.Mark) bool { return m.Deleted || strings.HasPrefix(m.Key, userMark) }

func queueMarkKey(kind, queue, rest string) string { return kind + queue + "\x00" + rest }

// queueMarkRange returns inclusive bounds around one kind of a queue's marks.
func queueMarkRange(kind, queue string) (first, last string) {
	return queueMarkKey(kind, queue, ""), kind + queue + "\x01"
}

// queueOfMark returns the queue of a key that queueMarkKey made.
func queueOfMark(key string) string {
	queue, _, _ := strings.Cut(key[1:], "\x00")
	return queue
}

func deadKey(queue string, lsn LSN) string {
	return queueMarkKey(deadMark, queue, string(binary.BigEndian.AppendUint64(nil, uint64(lsn))))
}

func scheduledKey(queue string, due time.Time, lsn LSN) string {
	order := binary.BigEndian.AppendUint64(make([]byte, 0, 16), uint64(due.UnixNano()))
	return queueMarkKey(scheduledMark, queue, string(binary.BigEndian.AppendUint64(order, uint64(lsn))))
}

// dueOf returns the due time in a scheduled key, and the zero time for a mere prefix of one.
func dueOf(key string) time.Time {
	if _, order, _ := strings.Cut(key, "\x00"); len(order) == 16 {
		return time.Unix(0, int64(binary.BigEndian.Uint64([]byte(order[:8]))))
	}
	return time.Time{}
}

// appendHeld encodes an intent that is held in a mark: attempts, reason, and a run of one.
// The run is returned too, to be stamped.
func appendHeld(in *Intent, attempts int, reason string) (value, run []byte) {
	value = record.AppendBytes(binary.AppendUvarint(make([]byte, 0, in.stored().Weight()+len(reason)+32), uint64(max(attempts, 0))), reason)
	header := len(value)
	value = record.AppendIntent(value, in.stored(), 0)
	return value, value[header:]
}

// decodeHeld reads a scheduled intent or a dead letter. The result aliases value.
func decodeHeld(key string, value []byte) (Entry, error) {
	r := record.NewReader(value)
	attempts, reason := int(r.Uvarint()), string(r.Bytes())
	run := record.NewRunReader(r.Rest())
	if !run.Next() {
		return Entry{}, record.Corruptf("malformed held intent %q", key)
	}
	entry := entryAt(&run, queueOfMark(key))
	entry.State, entry.Attempts, entry.Reason = Scheduled, attempts, reason
	if strings.HasPrefix(key, deadMark) {
		entry.State = Dead
	}
	return entry, nil
}

func decodeJobID(value []byte) (branded.ID, error) {
	r := record.NewReader(value)
	id := record.ReadID(&r)
	return id, r.Finish("idempotency record")
}

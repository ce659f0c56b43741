package bus

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/graftbox/graftbox/branded"
)

// headerPrefix keeps a header's field apart from the entry's own.
const headerPrefix = "h:"

// wireEntry holds what an entry's arguments point to. Pointers, unlike values,
// go into an any without allocating.
type wireEntry struct {
	job idArg
	at  int64
}

type (
	idArg    [branded.Len]byte
	bytesArg []byte
)

func (a *idArg) MarshalBinary() ([]byte, error)    { return a[:], nil }
func (a *bytesArg) MarshalBinary() ([]byte, error) { return *a, nil }

// appendEntry appends e to the arguments of admit.lua: the values of the fields
// that every entry has, then a count, then the other fields with their names.
func appendEntry(args []any, e *Entry, w *wireEntry) []any {
	w.at = e.RecordedAt.UnixNano()
	e.Job.Append(w.job[:0])
	args = append(args, (*uint64)(&e.LSN), &w.job, &w.at, (*bytesArg)(&e.Payload), 0)
	optional := len(args)
	if e.Name != "" {
		args = append(args, "name", &e.Name)
	}
	if !e.Version.IsZero() {
		args = append(args, "version", e.Version.String())
	}
	if e.Key != "" {
		args = append(args, "key", &e.Key)
	}
	if !e.NotBefore.IsZero() {
		args = append(args, "not_before", e.NotBefore.UnixNano())
	}
	if len(e.Headers) > 0 {
		for _, name := range slices.Sorted(maps.Keys(e.Headers)) {
			args = append(args, headerPrefix+name, e.Headers[name])
		}
	}
	args[optional-1] = len(args) - optional
	return args
}

// appendDeliveries decodes a list of stream entries. One that no committer wrote
// is left out; the audit will find it and rebuild the lane.
func appendDeliveries(deliveries []Delivery, group branded.ID, entries any) []Delivery {
	deliveries = slices.Grow(deliveries, len(list(entries)))
	for _, entry := range list(entries) {
		if d, ok := decodeDelivery(group, entry); ok {
			deliveries = append(deliveries, d)
		}
	}
	return deliveries
}

func decodeDelivery(group branded.ID, entry any) (Delivery, bool) {
	id := text(at(entry, 0))
	d := Delivery{Entry: Entry{LSN: parseStreamID(id)}, Group: group, Attempt: 1}
	var err error
	for fields := list(at(entry, 1)); len(fields) >= 2 && err == nil; fields = fields[2:] {
		switch name, value := text(fields[0]), text(fields[1]); name {
		case "job":
			d.Job, err = branded.Parse(value)
		case "at":
			d.RecordedAt, err = parseTime(value)
		case "payload":
			d.Payload = []byte(value)
		case "name":
			d.Name = value
		case "version":
			d.Version, err = branded.Parse(value)
		case "key":
			d.Key = value
		case "not_before":
			d.NotBefore, err = parseTime(value)
		case "attempts":
			d.Attempt = parseCount(value) + 1
		default:
			if header, ok := strings.CutPrefix(name, headerPrefix); ok {
				if d.Headers == nil {
					d.Headers = make(map[string]string)
				}
				d.Headers[header] = value
			}
		}
	}
	return d, err == nil && !d.Job.IsZero() && strings.HasSuffix(id, "-0")
}

func parseTime(text string) (time.Time, error) {
	nanos, err := strconv.ParseInt(text, 10, 64)
	return time.Unix(0, nanos).UTC(), err
}

// parseStreamID returns the LSN in a stream id, or 0.
func parseStreamID(id string) LSN {
	number, _, _ := strings.Cut(id, "-")
	lsn, _ := strconv.ParseUint(number, 10, 64)
	return LSN(lsn)
}

// These read a server's reply. A part of the wrong shape reads as zero.

func list(reply any) []any {
	items, _ := reply.([]any)
	return items
}

func at(reply any, i int) any {
	if items := list(reply); i < len(items) {
		return items[i]
	}
	return nil
}

func text(reply any) string {
	s, _ := reply.(string)
	return s
}

func integer(reply any) int {
	n, _ := reply.(int64)
	return int(n)
}

func millis(reply any) time.Duration {
	n, _ := reply.(int64)
	return time.Duration(n) * time.Millisecond
}

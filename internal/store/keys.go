package store

import (
	"bytes"
	"encoding/binary"

	"github.com/graftbox/graftbox/internal/record"
)

// The first byte of a Pebble key says what it holds. Numbers in keys are big-endian.
const (
	markPrefix      = 'm' // + key
	pagePrefix      = 'p' // + index
	tallyPrefix     = 'q' // + queue
	runPrefix       = 'r' // + queue + 0 + last + after
	directoryPrefix = 'x' // + body file + offset: the keys whose bodies one batch put there
	metaKey         = "z"
)

func pageKey(idx record.PageIdx) []byte {
	return binary.BigEndian.AppendUint64(append(make([]byte, 0, 9), pagePrefix), uint64(idx))
}

func markKey(key string) []byte    { return append([]byte{markPrefix}, key...) }
func tallyKey(queue string) []byte { return append([]byte{tallyPrefix}, queue...) }

func runKey(queue string, span record.Span) []byte {
	key := append(append(append(make([]byte, 0, len(queue)+18), runPrefix), queue...), 0)
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(key, uint64(span.Last)), uint64(span.After))
}

func parseRunKey(key []byte) (queue string, span record.Span, err error) {
	name, numbers, _ := bytes.Cut(key[1:], []byte{0})
	if len(numbers) != 16 {
		return "", span, record.Corruptf("malformed run key %q", key)
	}
	be := binary.BigEndian
	return string(name), record.Span{Last: record.LSN(be.Uint64(numbers)), After: record.LSN(be.Uint64(numbers[8:]))}, nil
}

func directoryKey(file fileID, offset int64) []byte {
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64([]byte{directoryPrefix}, uint64(file)), uint64(offset))
}

// successor returns the first key after key.
func successor(key []byte) []byte { return append(key[:len(key):len(key)], 0) }

// The first byte of a page's, a mark's or a run's value says what follows.
const (
	kindInline    = iota // the bytes
	kindExpiring         // the expiry, then the bytes
	kindPointer          // where the bytes are in a body file
	kindTombstone        // nothing: the page is deleted, whatever the bucket's copy says
)

// value is a decoded Pebble value.
type value struct {
	kind    byte
	inline  []byte
	expires int64
	pointer pointer
}

type pointer struct {
	file           fileID
	offset, length int64
	sum            uint64
}

func (p pointer) append(b []byte) []byte {
	b = binary.AppendUvarint(append(b, kindPointer), uint64(p.file))
	b = binary.AppendUvarint(binary.AppendUvarint(b, uint64(p.offset)), uint64(p.length))
	return binary.LittleEndian.AppendUint64(b, p.sum)
}

// maxBodyBytes is far above any page or run, and bounds what a bad pointer can allocate.
const maxBodyBytes = 16 << 20

func parseValue(raw []byte) (value, error) {
	r := record.NewReader(raw)
	v := value{kind: r.Byte()}
	switch v.kind {
	case kindExpiring:
		v.expires = int64(r.Uint64())
		v.inline = r.Rest()
	case kindInline:
		v.inline = r.Rest()
	case kindPointer:
		v.pointer = pointer{file: fileID(r.Uvarint()), offset: int64(r.Uvarint()), length: int64(r.Uvarint()), sum: r.Uint64()}
		if v.pointer.offset < 0 || v.pointer.length < 0 || v.pointer.length > maxBodyBytes {
			r.Fail()
		}
	case kindTombstone:
	default:
		r.Fail()
	}
	return v, r.Err("stored value")
}

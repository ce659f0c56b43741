package record

import "encoding/binary"

// AppendBytes appends s with its length before it.
func AppendBytes[T string | []byte](b []byte, s T) []byte {
	return append(binary.AppendUvarint(b, uint64(len(s))), s...)
}

// AppendBool appends one byte, 0 or 1.
func AppendBool(b []byte, v bool) []byte {
	if v {
		return append(b, 1)
	}
	return append(b, 0)
}

// Reader decodes fields from a buffer. After the first field that does not fit
// it returns zeros, and Err reports the failure.
type Reader struct {
	buf    []byte
	failed bool
}

// NewReader returns a Reader of b.
func NewReader(b []byte) Reader { return Reader{buf: b} }

// Fail records that a field was out of range.
func (r *Reader) Fail() { r.buf, r.failed = nil, true }

// Failed reports whether any field was malformed.
func (r *Reader) Failed() bool { return r.failed }

// Err returns an ErrCorrupt that names what was being read, if any field was malformed.
func (r *Reader) Err(what string) error {
	if r.failed {
		return Corruptf("malformed %s", what)
	}
	return nil
}

// Finish is Err for a buffer that must have been read to its end.
func (r *Reader) Finish(what string) error {
	if len(r.buf) > 0 {
		r.Fail()
	}
	return r.Err(what)
}

// Rest returns the bytes that have not been read.
func (r *Reader) Rest() []byte { return r.buf }

// Take returns the next n bytes, or nil if there are fewer.
func (r *Reader) Take(n uint64) []byte {
	if n > uint64(len(r.buf)) {
		r.Fail()
		return nil
	}
	taken := r.buf[:n:n]
	r.buf = r.buf[n:]
	return taken
}

// Byte reads one byte.
func (r *Reader) Byte() byte {
	if b := r.Take(1); len(b) == 1 {
		return b[0]
	}
	return 0
}

// Bool reads what AppendBool wrote.
func (r *Reader) Bool() bool {
	b := r.Byte()
	if b > 1 {
		r.Fail()
	}
	return b == 1
}

// Uint64 reads eight little-endian bytes.
func (r *Reader) Uint64() uint64 {
	if b := r.Take(8); len(b) == 8 {
		return binary.LittleEndian.Uint64(b)
	}
	return 0
}

// Uvarint reads an unsigned LEB128 number.
func (r *Reader) Uvarint() uint64 {
	v, n := binary.Uvarint(r.buf)
	if n <= 0 {
		r.Fail()
		return 0
	}
	r.buf = r.buf[n:]
	return v
}

// Varint reads a zigzag LEB128 number.
func (r *Reader) Varint() int64 {
	v := r.Uvarint()
	return int64(v>>1) ^ -int64(v&1)
}

// Bytes reads what AppendBytes wrote.
func (r *Reader) Bytes() []byte { return r.Take(r.Uvarint()) }

// Count reads the length of a list whose items take at least minItemBytes each,
// and refuses one that the rest of the buffer could not hold.
func (r *Reader) Count(minItemBytes int) int {
	n := r.Uvarint()
	if n > uint64(len(r.buf)/minItemBytes) {
		r.Fail()
		return 0
	}
	return int(n)
}

// ReadList reads a count and then that many items. An empty list is nil.
func ReadList[T any](r *Reader, minItemBytes int, read func(*Reader) T) []T {
	n := r.Count(minItemBytes)
	if n == 0 {
		return nil
	}
	items := make([]T, n)
	for i := range items {
		items[i] = read(r)
	}
	return items
}

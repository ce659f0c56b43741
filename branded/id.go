package branded

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"
)

const (
	// Len is the length of an id's text.
	Len = 14
	// MaxSnowflake is the largest number that an id can hold.
	MaxSnowflake = math.MaxInt64

	brandLen = 3
	alphabet = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
	base     = uint64(len(alphabet))
)

// digitValues has each digit's value, and -1 for any other byte.
var digitValues = func() (values [256]int8) {
	for c := range values {
		values[c] = int8(strings.IndexByte(alphabet, byte(c)))
	}
	return values
}()

// ErrInvalid is matched by every error about text or parts that make no id.
var ErrInvalid = errors.New("not a branded id")

// ID is a branded id. It is comparable, and its zero value means "none".
type ID struct {
	snowflake uint64
	brand     [8]byte // with no padding, an ID is hashed and compared as plain memory
}

// New builds an id from a brand of three letters A-Z and a 63-bit snowflake.
func New(brand string, snowflake uint64) (ID, error) {
	if !validBrand(brand) {
		return ID{}, fmt.Errorf("%w: the brand %.20q must be three letters A-Z", ErrInvalid, strings.Clone(brand))
	}
	if snowflake > MaxSnowflake {
		return ID{}, fmt.Errorf("%w: %d does not fit in 63 bits", ErrInvalid, snowflake)
	}
	return ID{snowflake: snowflake, brand: [8]byte{brand[0], brand[1], brand[2]}}, nil
}

func validBrand(s string) bool {
	upper := func(c byte) bool { return 'A' <= c && c <= 'Z' }
	return len(s) == brandLen && upper(s[0]) && upper(s[1]) && upper(s[2])
}

// Parse reads an id from its text.
func Parse(s string) (ID, error) {
	if len(s) != Len || !validBrand(s[:brandLen]) {
		return ID{}, malformed(s)
	}
	var n uint64
	for _, c := range []byte(s[brandLen:]) {
		digit := digitValues[c]
		if digit < 0 {
			return ID{}, malformed(s)
		}
		if n > (MaxSnowflake-uint64(digit))/base {
			return ID{}, fmt.Errorf("%q is %w: its digits do not fit in 63 bits", s, ErrInvalid)
		}
		n = n*base + uint64(digit)
	}
	return New(s[:brandLen], n)
}

func malformed(s string) error {
	return fmt.Errorf("%.40q is %w: want three letters A-Z and 11 digits 0-9A-Za-z, such as USR0KHTOWnGLuC", s, ErrInvalid)
}

// MustParse is [Parse] for constants in a program. It panics on invalid text.
func MustParse(s string) ID {
	id, err := Parse(s)
	if err != nil {
		panic(err)
	}
	return id
}

// IsZero reports whether id is the zero value.
func (id ID) IsZero() bool { return id.brand[0] == 0 }

// Brand returns the three letters, or "" for the zero value.
func (id ID) Brand() string {
	if id.IsZero() {
		return ""
	}
	return string(id.brand[:brandLen])
}

// Snowflake returns the number that the digits spell.
func (id ID) Snowflake() uint64 { return id.snowflake }

// Time returns when the id was minted, to the millisecond.
func (id ID) Time() time.Time {
	return time.UnixMilli(epochMillis + int64(id.snowflake>>timeShift)).UTC()
}

// Compare orders ids by their digits and ignores their letters.
func (id ID) Compare(other ID) int { return cmp.Compare(id.snowflake, other.snowflake) }

// NewerThan reports whether id's digits are greater than other's.
func (id ID) NewerThan(other ID) bool { return id.Compare(other) > 0 }

// String returns the id's text, or "" for the zero value.
func (id ID) String() string {
	var buf [Len]byte
	return string(id.Append(buf[:0]))
}

// Append appends the id's text to b.
func (id ID) Append(b []byte) []byte {
	if id.IsZero() {
		return b
	}
	var text [Len]byte
	copy(text[:], id.brand[:brandLen])
	for i, n := Len-1, id.snowflake; i >= brandLen; i, n = i-1, n/base {
		text[i] = alphabet[n%base]
	}
	return append(b, text[:]...)
}

// AppendText implements [encoding.TextAppender]. It never fails.
func (id ID) AppendText(b []byte) ([]byte, error) { return id.Append(b), nil }

// MarshalText implements [encoding.TextMarshaler].
func (id ID) MarshalText() ([]byte, error) { return id.AppendText(nil) }

// UnmarshalText implements [encoding.TextUnmarshaler]. Empty text is the zero value.
func (id *ID) UnmarshalText(text []byte) (err error) {
	if len(text) == 0 {
		*id = ID{}
		return nil
	}
	*id, err = Parse(string(text))
	return err
}

package bus

import (
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"

	"github.com/graftbox/graftbox/internal/record"
)

// Stamp names the opening of a volume whose committer owns a lane.
type Stamp struct {
	Claim uint64
	Nonce record.Nonce
}

// String returns the stamp as the bus stores it.
func (s Stamp) String() string {
	return strconv.Itoa(Protocol) + " " + strconv.FormatUint(s.Claim, 10) + " " + s.Nonce.String()
}

func parseStamp(text string) (s Stamp, ok bool) {
	fields := strings.SplitN(text, " ", 3)
	if len(fields) != 3 {
		return Stamp{}, false
	}
	// Whatever fails to parse also fails the comparison below.
	s.Claim, _ = strconv.ParseUint(fields[1], 10, 64)
	nonce, _ := hex.DecodeString(fields[2])
	copy(s.Nonce[:], nonce)
	if s.String() != text {
		return Stamp{}, false
	}
	return s, true
}

// StampError says that a lane does not carry the caller's stamp.
type StampError struct {
	// Missing says that it carries none.
	Missing bool
	// Found is the one that it carries, or zero if that is not of this Protocol.
	Found Stamp
	// Top is the last LSN that the lane was given.
	Top LSN
}

func (e *StampError) Error() string {
	switch {
	case e.Missing:
		return "the lane has no stamp"
	case e.Found == Stamp{}:
		return fmt.Sprintf("the lane's stamp is not one of protocol %d", Protocol)
	}
	return fmt.Sprintf("the lane is stamped by claim %d with nonce %s", e.Found.Claim, e.Found.Nonce)
}

// StampKey returns the Valkey key of the lane's stamp. Deleting it makes the
// committer rebuild the lane.
func (l Lane) StampKey() string { return l.key("stamp") }

func (l Lane) key(kind string) string {
	return "gb:{" + l.Queue + "}:" + kind + ":" + l.Group.String()
}

package rollup

import (
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"

	"github.com/graftbox/graftbox/internal/record"
)

const (
	slotPrefix    = "slots/"
	segmentPrefix = "segments/"
	boundaryKey   = "boundary"
	yieldKey      = "yield"
)

// slotNumber is a position in a remote's log. The first slot is 1.
type slotNumber uint64

// key inverts the number, so that a listing starts with the newest slot. The
// slashes keep directories small in stores that have them.
func (n slotNumber) key() string {
	digits := fmt.Sprintf("%016x", ^uint64(n))
	return slotPrefix + digits[:11] + "/" + digits[11:14] + "/" + digits[14:]
}

// objectID names an object that holds extents: a slot, or a segment. The zero
// value stands for the slot that is being built.
type objectID struct {
	slot  slotNumber // for a segment, the claim of the opening that wrote it
	seq   uint64     // zero for a slot
	nonce record.Nonce
}

func (id objectID) key() string {
	if id.seq == 0 {
		return id.slot.key()
	}
	return fmt.Sprintf("%s%016x-%016x-%s", segmentPrefix, uint64(id.slot), id.seq, id.nonce)
}

// before orders segments as their keys sort, by claim and then by sequence.
func (id objectID) before(other objectID) bool {
	return id.slot < other.slot || id.slot == other.slot && id.seq < other.seq
}

// parseKey is the inverse of key. Anything else under a volume's prefix is
// somebody else's, and is left alone.
func parseKey(key string) (id objectID, ok bool) {
	// Parse errors need no check: only a key that prints back as itself is accepted.
	if digits, isSlot := strings.CutPrefix(key, slotPrefix); isSlot {
		inverted, _ := strconv.ParseUint(strings.ReplaceAll(digits, "/", ""), 16, 64)
		id.slot = slotNumber(^inverted)
	} else if fields := strings.Split(strings.TrimPrefix(key, segmentPrefix), "-"); len(fields) == 3 {
		claim, _ := strconv.ParseUint(fields[0], 16, 64)
		id.slot = slotNumber(claim)
		id.seq, _ = strconv.ParseUint(fields[1], 16, 64)
		nonce, _ := hex.DecodeString(fields[2])
		copy(id.nonce[:], nonce)
	}
	return id, id.slot != 0 && id.key() == key
}

package record

import (
	"crypto/rand"
	"encoding/binary"
	"encoding/hex"
	"slices"
)

// Nonce tells one opening for writing from every other.
type Nonce [16]byte

// NewNonce returns a random Nonce.
func NewNonce() Nonce {
	var n Nonce
	rand.Read(n[:])
	return n
}

func (n Nonce) String() string { return hex.EncodeToString(n[:]) }

// MarshalText implements encoding.TextMarshaler.
func (n Nonce) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, n[:]), nil }

// Opening is one opening of a volume for writing.
type Opening struct {
	Nonce Nonce
	// Claim is the slot that it claimed, or with no remote its place in the lineage.
	Claim uint64
	// Start and StartIntent are the last commit and the last intent that it found.
	Start, StartIntent LSN
	// Local says that it acknowledged commits before they were fenced.
	Local bool
}

// Lineage is a volume's openings, oldest first. Start may fall from one to the
// next, where commits that never reached the bucket were lost with their machine.
type Lineage []Opening

// Index returns the position of the opening with the given nonce, or -1.
func (l Lineage) Index(nonce Nonce) int {
	return slices.IndexFunc(l, func(o Opening) bool { return o.Nonce == nonce })
}

// Owner returns the opening that made commit lsn: the last that started below
// it. Commits that no opening made, such as a volume's first, have the zero Opening.
func (l Lineage) Owner(lsn LSN) Opening {
	for _, o := range slices.Backward(l) {
		if o.Start < lsn {
			return o
		}
	}
	return Opening{}
}

// LastIntent returns the last intent that this history shares with the opening
// at position i, given the history's own last intent.
func (l Lineage) LastIntent(i int, head LSN) LSN {
	for _, later := range l[i+1:] {
		head = min(head, later.StartIntent)
	}
	return head
}

// CommonLSN returns the last commit that two histories of one group share.
func CommonLSN(a Lineage, aHead LSN, b Lineage, bHead LSN) LSN {
	lsn := min(aHead, bHead)
	for lsn > 0 {
		ours, theirs := a.Owner(lsn), b.Owner(lsn)
		if ours.Nonce == theirs.Nonce {
			break
		}
		lsn = max(ours.Start, theirs.Start)
	}
	return lsn
}

// Append appends l's binary form.
func (l Lineage) Append(b []byte) []byte {
	b = binary.AppendUvarint(b, uint64(len(l)))
	for _, o := range l {
		b = binary.AppendUvarint(append(b, o.Nonce[:]...), o.Claim)
		b = appendIntentLSN(binary.AppendUvarint(b, uint64(o.Start)), o.StartIntent)
		b = AppendBool(b, o.Local)
	}
	return b
}

// ReadLineage reads what Lineage.Append wrote.
func ReadLineage(r *Reader) Lineage {
	return ReadList(r, len(Nonce{})+4, func(r *Reader) (o Opening) {
		copy(o.Nonce[:], r.Take(uint64(len(o.Nonce))))
		o.Claim, o.Start, o.StartIntent, o.Local = r.Uvarint(), LSN(r.Uvarint()), readIntentLSN(r), r.Bool()
		return o
	})
}

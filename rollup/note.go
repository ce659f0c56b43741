package rollup

import (
	"slices"

	"github.com/graftbox/graftbox/internal/record"
)

// note is what a directory remembers of its remote.
type note struct {
	// claims are the nonces that this directory has tried to claim with, oldest first.
	claims []record.Nonce
	// trusted names the store that has passed the probe.
	trusted string
}

// A claim's PUT can land after its process has died, so several are remembered.
const notedClaims = 16

// withClaim returns the note with one more nonce. The holder's is never forgotten.
func (n note) withClaim(nonce, holder record.Nonce) note {
	n.claims = append(slices.Clone(n.claims), nonce)
	if len(n.claims) > notedClaims {
		oldest := slices.IndexFunc(n.claims, func(c record.Nonce) bool { return c != holder })
		n.claims = slices.Delete(n.claims, oldest, oldest+1)
	}
	return n
}

func (c *codec) encodeNote(n note) []byte {
	b := appendList(nil, n.claims, func(b []byte, nonce record.Nonce) []byte { return append(b, nonce[:]...) })
	return c.seal(noteMagic, record.AppendBytes(b, n.trusted))
}

func (c *codec) decodeNote(data []byte) (note, error) {
	if len(data) == 0 {
		return note{}, nil
	}
	r, err := c.unseal(noteMagic, data)
	if err != nil {
		return note{}, err
	}
	n := note{claims: record.ReadList(r, len(record.Nonce{}), readNonce), trusted: string(r.Bytes())}
	return n, r.Finish("note of claims")
}

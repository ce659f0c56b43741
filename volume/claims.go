package volume

import (
	"github.com/graftbox/graftbox/internal/record"
	"github.com/graftbox/graftbox/internal/store"
)

// storedClaims is what one checkpoint says of a draft's idempotency keys.
type storedClaims struct {
	version   *store.Version
	duplicate error
}

// searchStoredClaims does the part of the duplicate check that may read the disk, before the lock is taken.
func (v *Volume) searchStoredClaims(d *draft) (storedClaims, error) {
	if len(d.claims) == 0 {
		return storedClaims{}, nil
	}
	layers, _ := v.pin(&v.orderedLSN)
	defer layers.stored.Release()
	return searchClaims(layers.stored, d.claims, v.clock())
}

func searchClaims(version *store.Version, claims []claim, now int64) (storedClaims, error) {
	for _, c := range claims {
		mark, err := version.Mark(c.markKey)
		if err != nil {
			return storedClaims{}, err
		}
		if !mark.Deleted && !record.Expired(mark.Expires, now) {
			return storedClaims{version, c.duplicateOf(mark.Value)}, nil
		}
	}
	return storedClaims{version: version}, nil
}

// findDuplicate finishes the duplicate check. The caller holds mu.
func (v *Volume) findDuplicate(d *draft, stored storedClaims) (cause LSN, err error) {
	if len(d.claims) == 0 {
		return 0, nil
	}
	now := v.clock()
	for _, c := range d.claims {
		if rev := v.layers.recentMark(c.markKey, v.head.LSN); rev != nil && !record.Expired(rev.expires, now) {
			return rev.lsn, c.duplicateOf(rev.value)
		}
	}
	if stored.version != v.layers.stored { // a checkpoint came in between
		if stored, err = searchClaims(v.layers.stored, d.claims, now); err != nil {
			return 0, err
		}
	}
	return 0, stored.duplicate
}

func (c claim) duplicateOf(markValue []byte) error {
	id, err := decodeJobID(markValue)
	if err != nil {
		return err
	}
	return &DuplicateJobError{Queue: c.queue, Key: c.key, JobID: id}
}

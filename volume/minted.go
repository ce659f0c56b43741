package volume

import "github.com/graftbox/graftbox/branded"

// EnqueueMinted is [Tx.Enqueue] for a caller that took the job id from
// [Volume.Mint] beforehand. Unlike an intent's own JobID, which wins, that id is
// not remembered as a key. If it is zero too, the commit mints one.
func (tx *Tx) EnqueueMinted(in Intent, minted branded.ID) error {
	if tx.d == nil {
		return errTxEnded
	}
	return tx.d.enqueue(tx.snapshot.ctx, tx.snapshot.v, &in, minted)
}

package rollup

import (
	"fmt"
	"slices"

	"github.com/graftbox/graftbox/internal/record"
	"github.com/graftbox/graftbox/volume"
)

// relation says how a directory's history stands to the remote's.
type relation int

const (
	// current: the directory holds all that the remote does, and perhaps more.
	current relation = iota
	// behind: the remote has moved on, and holds all that the directory does.
	behind
	// diverged: each has gone its own way.
	diverged
	// unborn: the directory has lost a race to create the volume, and holds nothing.
	unborn
)

// compare relates two histories, and returns the last commit that they share.
func compare(local volume.LocalState, st *state) (relation, record.LSN, error) {
	if !st.hasVolume() {
		return current, 0, nil
	}
	if local.Head.LSN <= 1 && len(local.Lineage) == 0 {
		return unborn, 0, nil
	}
	if local.Group != st.group {
		return 0, 0, fmt.Errorf("the remote holds the volume %s and the directory holds %s: give each volume its own remote URL", st.group, local.Group)
	}
	common := record.CommonLSN(local.Lineage, local.Head.LSN, st.lineage, st.head.LSN)
	// An opening counts as moving on even if it committed nothing: it may have
	// told the bus where the history ends.
	switch movedOn := st.head.LSN > common || !includes(local.Lineage, st.lineage); {
	case !movedOn:
		return current, common, nil
	case local.Head.LSN == common:
		return behind, common, nil
	}
	return diverged, common, nil
}

// includes reports whether ours has the newest opening of a remote's lineage, and so all before it.
func includes(ours, theirs record.Lineage) bool {
	return ours.Index(theirs[len(theirs)-1].Nonce) >= 0
}

// tailAcknowledged reports whether a caller may have been told that a local
// commit above common succeeded.
func tailAcknowledged(local volume.LocalState, st *state, common record.LSN) bool {
	first := max(local.Lineage.Index(local.Lineage.Owner(common+1).Nonce), 0)
	if max(local.Checkpoint, local.FencedAtClose) > common || slices.ContainsFunc(local.Lineage[first:], func(o record.Opening) bool { return o.Local }) {
		return true
	}
	// An opening that waits for the fence is in the remote's lineage before it
	// commits. If it is missing, it was fenced by some other copy of the bucket.
	for lsn := local.Head.LSN; lsn > common; {
		owner := local.Lineage.Owner(lsn)
		if st.lineage.Index(owner.Nonce) < 0 {
			return true
		}
		lsn = owner.Start
	}
	return false
}

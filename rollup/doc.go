// Package rollup keeps a volume in an object store. It is the volume's shadow:
// it uploads commits behind a fence, restores an empty directory, follows the
// writer as a replica, and keeps the bucket small.
//
// A remote's log is a run of numbered slots, each created at most once at a
// time. The content of a volume is a stack of layers: each rollup adds one, and
// merges replace adjacent ones with their net effect. A checkpoint lists the
// stack, so a reader needs only the newest checkpoint and the slots after it.
// docs/bucket-format.md has the bytes.
//
// The invariants:
//
//   - A commit is fenced only once the store has accepted its slot, or holds the
//     very same bytes there. No other answer decides anything.
//   - A writer's next slot is free, or holds its successor's claim. Claims are
//     never deleted, so no clean-up can reopen a fence.
//   - Clean-up raises the boundary before it deletes. Whoever has read or
//     claimed a slot reads the boundary afterwards, and trusts nothing below it.
//   - An opening's first slot after its claim is a checkpoint with its lineage.
//     Histories are compared by lineage, never by LSN alone.
//   - What clean-up deletes follows from one fenced checkpoint, so a deposed
//     writer's clean-up is as safe as the holder's.
//   - Every block is checked against a checksum that the log vouches for.
//   - Only a commit, an opening, a close or Compact makes a writer send a request.
package rollup

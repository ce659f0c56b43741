// Package volume is the storage engine: pages, marks and intents in one log.
//
// [Volume.Commit] is the one write. [Volume.Update] and [Volume.View] put
// transactions and snapshots on top of it. A commit takes the next ordinary LSN,
// and each of its intents the next LSN from [OutboxBase].
//
// # Stages
//
// A commit is ordered, then synced to the log, then fenced in the bucket by the
// [Shadow]. It is acknowledged when fenced; under [Local], or with no shadow,
// when synced. Before ordering, a failure means that nothing happened. After it,
// every failure also matches [ErrOutcomeUnknown].
//
// # Invariants
//
//   - One lock orders commits. Under it a commit is checked, numbered, added to
//     the open group and applied in memory, and none of that can fail halfway.
//   - Snapshots show only acknowledged commits. Transactions read ordered ones,
//     and wait for those to be acknowledged before they report anything.
//   - Only fenced commits reach [Volume.Subscribe] and [Volume.Publishable].
//   - A checkpoint never passes the acknowledged head of an open volume, and the
//     log is trimmed only behind both a checkpoint and the fenced head.
//   - A failed write stops the volume for good, and leaves the process alive.
//
// A Volume and a Snapshot are safe for concurrent use; a Tx is not. Every slice
// that is passed in is copied, and every slice that is returned is the caller's.
package volume

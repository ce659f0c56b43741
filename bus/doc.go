// Package bus carries jobs from volumes to workers, through Valkey or inside
// one process. docs/bus-protocol.md specifies what it keeps in Valkey.
//
// A bus is volatile: it may forget anything at any time, or go back to an
// earlier state. Each volume has one lane for each queue, which is only a
// projection of the volume's log. The committer checks it and rebuilds it.
//
// Invariants of an undamaged lane:
//
//   - Entries are admitted in LSN order, and only by the holder of its stamp.
//   - An entry is in exactly one state: undelivered, pending with one consumer,
//     delayed, or reported. Each change of state is one atomic step.
//   - Only the committer removes an entry, and only once it is settled.
//
// No call is retried here. After an error the caller cannot tell whether the
// step took effect, and finds out by looking.
//
// Applications call Open and hand the result to outbox.Open or worker.Run. The
// other methods are for those two packages. A Bus is safe for concurrent use,
// and is meant to be shared by every volume and worker in a process.
package bus

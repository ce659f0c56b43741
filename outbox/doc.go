// Package outbox has the verbs of a volume's job journal, and the applied memory.
// docs/outbox.md is its manual.
//
// An intent with a name and a version says "this name reached this version". For
// each queue and name the applied memory keeps the newest version that a Handler
// has applied. An equal or older one is stale, and its intent is covered. An
// intent without a version is an event, which nothing supersedes.
//
// Invariants:
//
//   - The memory, a handler's effect on the volume and the settlement of its job
//     are one commit, so that effect happens exactly once.
//   - The memory lives in the volume's marks. It survives the bus, the process and,
//     with a remote, the machine.
//   - A Handler returns only once all that it read or wrote is fenced.
//
// An Outbox is safe for concurrent use.
package outbox

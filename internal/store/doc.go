// Package store holds a volume's last checkpoint: what is derived from the log.
//
// Pebble, with its own WAL off, holds the keys and the small values. Large page
// bodies and runs of intents go into append-only body files, with a checksummed
// pointer in Pebble, so that compactions never copy them.
//
// Invariants:
//   - A [Batch] is atomic and durable. Its bodies are synced before Pebble hears of them.
//   - A [Version] never changes. A body file is deleted only once the durable
//     version and every version in use have let go of it.
//   - Body files hold at most about twice their live bytes.
//   - Nothing that Pebble does ends the process: a fatal error parks the
//     goroutine that met it, and fails the store. Whatever else is running then
//     is parked before it next changes the directory.
//
// One goroutine at a time may write or collect. Reads are safe at any time,
// also during and after Close.
package store

// Package torture holds only tests: those that put the whole of graftbox under
// faults and check its promises from outside. docs/testing.md describes them.
//
//   - The simulation runs the real code on a simulated disk, bucket, bus and clock.
//   - The histories check concurrent calls for linearizability.
//   - The soak kills real processes that use MinIO and Valkey.
//   - The full-disk test fills a real filesystem.
//
// All but the histories run one workload, a bank whose every transfer enqueues
// jobs. A check believes only what the public API returned and what the bus was
// sent, never what the engine says of its own progress.
package torture

// Package worker runs handlers for the jobs on a bus, in the writer's process or
// any other.
//
// Every job runs at least once, and may run more than once: use Job.ID as an
// idempotency key, or outbox.Handler for effects on a volume.
//
// One Run has four loops around a pool of runners. The reader takes new jobs, the
// sweeper takes jobs that are due again or whose worker is gone, the keeper renews
// the leases on what the worker holds, and the reporter sends results in batches.
// They share the hand, which has one entry for each job from delivery until the
// bus has its result.
//
// Invariants:
//
//   - No more handlers run at once than Concurrency allows, and a worker never
//     runs one job twice at once.
//   - A job uses an attempt when its handler fails or its worker is lost, and for
//     no other reason: not for a snooze, a stop or an outage of the bus.
//   - A worker takes no more jobs ahead than it has lately shown that it can
//     start within moments, and hands back those that it could not.
package worker

// Bench measures graftbox beside its peers. It runs on Linux.
//
// A row is one kind of work, with its contenders and its targets. A trial is one
// contender doing one row once, in a process and a directory of its own. The
// contenders of a row take turns, and each figure is the median of the rounds.
// Targets are ratios within one run, since a machine's speed drifts.
//
// Invariants:
//
//   - graftbox is used through its public API with default settings, unless the
//     row's method says otherwise.
//   - Every write is durable before it counts, for every contender.
//   - The contenders of a row get the same bytes from the same driver.
//   - A trial fails unless what it counted can be read back afterwards.
//
// With -wide it runs graftbox alone on many shapes of work, each at its usual
// size and at ten times that, and flags those whose cost for each operation grows.
package main

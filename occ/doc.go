// Package occ is the base-LSN check: it decides whether a commit may follow
// the ones that were ordered after the snapshot that its writer read.
//
// A [History] lists recent writes in LSN order, and a [Reads] says what a writer
// depends on. A commit conflicts when a write above its base touches its reads.
// The check may report a conflict that is not one (marks are compared by hash,
// and a base older than the history always conflicts), and never misses one.
//
// The package is pure: no I/O, no clock, no locks. Its caller serialises calls.
package occ

// Package remote puts object stores behind one small interface: S3, a
// directory, and memory.
//
// A [Store] makes one attempt at each request and says whether a failure is
// final. A [Client] adds what every caller needs on top: a deadline for each
// attempt, retries with back-off, resumed downloads, request counts, and a
// create that recognises its own object after a lost reply.
//
// Every Store keeps these rules, which the fence depends on:
//
//   - An object appears whole or not at all, and is durable once Put returns nil.
//   - Of any number of concurrent conditional puts, at most one succeeds.
//   - Get and List see every Put that has returned.
//   - After any error but ErrPrecondition, a Put may have happened or may yet happen.
//
// Stores and Clients are safe for concurrent use.
package remote

// Package sqlite is database/sql on a volume, with an outbox table.
//
// [Open] returns a *sql.DB whose transactions are volume commits, so rows and
// the jobs inserted into the table outbox are durable, replicated and fenced
// together. [Handler] runs a job's SQL exactly once. [Import] and [Export] move
// a database from and to an ordinary SQLite file.
//
// # Layers
//
// A session is a database/sql connection. It costs nothing, and leases an engine
// (a real SQLite connection with its page and statement caches) for a statement
// or a transaction. An engine's database file is an image: a run of bytes kept
// in the volume's pages from [FirstPage] on.
//
// # Invariants
//
//   - Only the holder of a volume's turn writes. It starts from the last ordered
//     commit, and passes the turn and the warm write engine on before it waits
//     for its own commit, which is how writers share syncs and PUTs.
//   - No transaction ends, well or badly, before what it read is acknowledged.
//   - Everybody else reads one acknowledged snapshot for each lease, and blocks nobody.
//   - An engine that has been given state of its own, such as a pragma or a
//     temporary table, stays with its session and is never shared again.
//   - A panic inside SQLite costs that engine and its transaction, never the process.
package sqlite

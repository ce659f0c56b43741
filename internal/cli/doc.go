// Package cli is the graftbox command, one file for each subcommand.
//
// Invariants:
//
//   - Results go to standard output, as text or JSON. Progress, notices and errors
//     go to standard error.
//   - The exit status is 0 for success, 1 for failure and 2 for wrong usage.
//   - A command that only reads creates nothing, changes nothing and claims nothing.
//     Only a takeover, asked for by that name, fences a writer.
//   - No text from a job reaches the terminal unescaped.
package cli

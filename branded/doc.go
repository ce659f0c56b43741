// Package branded parses, mints and compares branded ids.
//
// A branded id is 14 bytes of text: a brand of three letters A-Z that says what
// the id names, and 11 base-62 digits (0-9, A-Z, a-z) of a 63-bit snowflake. The
// snowflake holds 41 bits of milliseconds since 2024-01-01 UTC, 10 bits of node
// and 12 bits of sequence.
//
// An [ID] is either the zero value, which means "none", or valid: there is no
// way to build an invalid one. Ids are ordered by their digits alone.
package branded

// Package testserver starts the real servers that tests and benchmarks run
// against: valkey-server, minio, and gofakes3 in process.
//
// Every server listens on a free loopback port, keeps its files in a temporary
// directory and ends with its test. Programs are looked up in PATH and then in
// .tools/servers/bin of the repository. A missing program skips the test, or
// fails it when CI is set.
package testserver

package main

import (
	"bytes"
	"io"
	"path/filepath"

	"github.com/graftbox/graftbox"
)

// lineCounter counts the lines that are written to it.
type lineCounter int

func (c *lineCounter) Write(b []byte) (int, error) {
	*c += lineCounter(bytes.Count(b, []byte{'\n'}))
	return len(b), nil
}

// costOfListing measures a command that must print at least a line for each of n things.
func (t *trial) costOfListing(n int, args ...string) {
	var lines lineCounter
	t.costOfCommand(n, &lines, args...)
	t.expect("lines", min(int(lines), n), n)
}

func workByCommand(t *trial, n int) {
	s := openBox(t, 1)
	s.record(plainJobs(), n)
	s.close()
	t.costOfCommand(n, io.Discard, "work", s.options.Dir, "--queue", queueName, "--until-empty", "--", "true")
	t.expect("unsettled jobs", s.jobs(), 0)
}

func verifyByCommand(s *boxStore, n int) {
	s.close()
	s.t.costOfCommand(n, io.Discard, "verify", s.options.Dir)
}

func listByCommand(s *boxStore, n int) {
	s.close()
	s.t.costOfListing(n, "jobs", s.options.Dir, "--limit", "0")
}

func scanByCommand(t *trial, n int) {
	s := boxOfOrders(t, n)
	s.close()
	t.costOfListing(n, "sql", s.options.Dir, "SELECT * FROM orders")
}

func importByCommand(t *trial, n int) {
	dir := t.TempDir()
	t.costOfCommand(n, io.Discard, "import", dir, fileOfOrders(t, n))
	t.open(graftbox.Options{Dir: dir}).database().expectOrders(n)
}

func exportByCommand(t *trial, n int) {
	s, path := boxOfOrders(t, n), filepath.Join(t.TempDir(), "exported.db")
	s.close()
	t.costOfCommand(n, io.Discard, "export", s.options.Dir, path)
	openFileDatabase(t, path, 1).expectOrders(n)
}

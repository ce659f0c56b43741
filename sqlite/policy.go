package sqlite

import (
	"regexp"
	"strings"

	"github.com/ncruces/go-sqlite3"
)

// traits is what compiling a statement showed that SQLite does not report.
type traits struct {
	// pragma: it may act while it is compiled, so it is compiled each time.
	pragma bool
	writes bool
}

// The authorizer is told neither a table's new name nor that an ATTACH is VACUUM's own.
var (
	renamesToOutbox = regexp.MustCompile("(?i)\\brename\\s+to\\s*[\"'`\\[]?" + outboxTable + `\b`)
	mentionsVacuum  = regexp.MustCompile(`(?i)\bvacuum\b`)
)

// authorize sees each part of a statement as it is compiled. It refuses what
// would break a promise, and notes what ties the engine to its session.
func (e *engine) authorize(action sqlite3.AuthorizerActionCode, name, argument, schema, _ string) sqlite3.AuthorizerReturnCode {
	var err error
	switch action {
	case sqlite3.AUTH_PRAGMA:
		err = e.checkPragma(strings.ToLower(name), strings.ToLower(argument))
	case sqlite3.AUTH_ATTACH:
		err = e.checkAttach(name)
	case sqlite3.AUTH_CREATE_TABLE, sqlite3.AUTH_CREATE_VIEW, sqlite3.AUTH_CREATE_VTABLE,
		sqlite3.AUTH_CREATE_TEMP_TABLE, sqlite3.AUTH_CREATE_TEMP_VIEW:
		if e.schemaChanged = true; strings.EqualFold(name, outboxTable) {
			err = errOutboxNameTaken
		}
	case sqlite3.AUTH_INSERT:
		// Whatever is created there is first inserted into its schema table.
		e.private = e.private || schema == "temp"
	case sqlite3.AUTH_ALTER_TABLE:
		if e.schemaChanged = true; renamesToOutbox.MatchString(e.query) {
			err = errOutboxNameTaken
		}
	case sqlite3.AUTH_DROP_TABLE, sqlite3.AUTH_DROP_VIEW, sqlite3.AUTH_DROP_VTABLE,
		sqlite3.AUTH_DROP_TEMP_TABLE, sqlite3.AUTH_DROP_TEMP_VIEW:
		e.schemaChanged = true
	}
	if err != nil {
		e.file.cause = err
		return sqlite3.AUTH_DENY
	}
	return sqlite3.AUTH_OK
}

var errOutboxNameTaken = refused("a table or view named "+outboxTable,
	"it would hide the built-in one, and jobs inserted into it would never run; use the built-in table, or another name")

func (e *engine) checkAttach(path string) error {
	if path != "" || !mentionsVacuum.MatchString(e.query) {
		return refused("ATTACH or VACUUM INTO", "another file would be neither committed nor replicated with this one; copy a database with sqlite.Import or sqlite.Export")
	}
	e.file.vacuuming = true
	return nil
}

func (e *engine) checkPragma(name, value string) error {
	e.traits.pragma = true
	switch name {
	case "journal_mode":
		if value != "" && value != "memory" {
			return refused("PRAGMA journal_mode="+value, "the volume's log already makes commits atomic and keeps readers and writers apart; leave the pragma out")
		}
	case "locking_mode":
		if value != "" && value != "normal" {
			return refused("PRAGMA locking_mode="+value, "the connection would not see the commits of others; leave the pragma out")
		}
	case "optimize":
		e.traits.writes = true
	case "data_version":
		// Only one connection's answers can be compared. Full-text search asks for itself too.
		e.private = e.private || strings.Contains(strings.ToLower(e.query), name)
	case "application_id", "user_version", "schema_version", "incremental_vacuum", "wal_checkpoint",
		"foreign_key_check", "foreign_key_list", "index_info", "index_list", "index_xinfo",
		"integrity_check", "quick_check", "table_info", "table_list", "table_xinfo":
		// Their arguments leave nothing behind in the connection.
	default:
		e.private = e.private || value != ""
	}
	return nil
}

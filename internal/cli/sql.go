package cli

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/graftbox/graftbox/sqlite"
	"github.com/graftbox/graftbox/volume"
)

func (a *app) sqlCommand() *cobra.Command {
	var write bool
	var remoteURL string
	cmd := &cobra.Command{
		Use:   "sql VOLUME [QUERY]",
		Short: "Run SQL on a volume's database",
		Long: `Run the statements in QUERY, or on standard input, and stop at the first error.

Without --write the volume is only read. With it, a directory is created if need be, and
rows inserted into the table outbox become jobs of the same commit.`,
		Example: `  graftbox sql s3://bucket/orders 'SELECT count(*) FROM orders'
  graftbox sql data/orders --write < schema.sql`,
		Args: takes(1, 2),
		RunE: a.runs(func(ctx context.Context, args []string) (err error) {
			opts := reading(args[0])
			if write {
				if opts, err = writing(args[0], remoteURL); err != nil {
					return err
				}
				opts.MustExist = isRemote(args[0])
			} else if remoteURL != "" {
				return usagef("--remote goes with --write; to read a remote, give its URL as VOLUME")
			}
			script := a.stdin
			if len(args) == 2 {
				script = strings.NewReader(args[1])
			}
			return a.withDatabase(ctx, opts, func(vol *volume.Volume) error { return a.runSQL(ctx, vol, script) })
		}),
	}
	cmd.Flags().BoolVarP(&write, "write", "w", false, "allow statements that change the database")
	remoteFlag(cmd, &remoteURL)
	return cmd
}

func (a *app) runSQL(ctx context.Context, vol *volume.Volume, script io.Reader) error {
	db, err := sqlite.Open(vol)
	if err != nil {
		return err
	}
	defer db.Close()
	conn, err := db.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()

	interactive := isTerminal(script)
	if interactive {
		a.notef("End each statement with a semicolon, and the session with Ctrl-D.")
	}
	for statements := (splitter{input: bufio.NewReader(decodeText(interruptible(ctx, script)))}); ; {
		if interactive {
			fmt.Fprint(a.stderr, "sql> ")
		}
		statement, line, err := statements.next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		if err = a.runStatement(ctx, conn, statement); errors.Is(err, volume.ErrReadOnly) {
			err = errors.New("the statement would change the database: add --write")
		}
		if err != nil && !interactive {
			return fmt.Errorf("line %d: %w", line, err)
		} else if err != nil {
			a.notef("%v", err)
		}
	}
	if _, err := conn.ExecContext(ctx, "ROLLBACK"); err == nil {
		return errors.New("the input ended inside a transaction, which is rolled back: end it with COMMIT")
	}
	return nil
}

// interruptible returns a reader that fails once ctx ends, even while r blocks.
func interruptible(ctx context.Context, r io.Reader) io.Reader {
	out, in := io.Pipe()
	context.AfterFunc(ctx, func() { in.CloseWithError(context.Cause(ctx)) })
	go func() {
		_, err := io.Copy(in, r)
		in.CloseWithError(err)
	}()
	return out
}

func (a *app) runStatement(ctx context.Context, conn *sql.Conn, statement string) error {
	if !utf8.ValidString(statement) {
		return errors.New("the statement is not valid UTF-8; save the script as UTF-8")
	}
	rows, err := conn.QueryContext(ctx, statement)
	if err != nil {
		return err
	}
	defer rows.Close()
	columns, err := rows.Columns()
	if err != nil {
		return err
	}
	header, values, targets := make([]any, len(columns)), make([]any, len(columns)), make([]any, len(columns))
	for i := range columns {
		header[i], targets[i] = columns[i], &values[i]
	}
	shown := a.newTable(header...)
	for err == nil && rows.Next() {
		if err = rows.Scan(targets...); err == nil && a.json {
			err = a.printJSON(sqlRow{columns, values})
		} else if err == nil {
			err = shown.row(sqlCells(values)...)
		}
	}
	return cmp.Or(err, rows.Err(), shown.flush(), a.out.Flush())
}

func sqlCells(values []any) []any {
	cells := slices.Clone(values)
	for i, value := range cells {
		switch value := value.(type) {
		case nil:
			cells[i] = "NULL"
		case []byte:
			cells[i] = fmt.Sprintf("x'%x'", value)
		case time.Time:
			cells[i] = value.Format(time.RFC3339Nano)
		}
	}
	return cells
}

// sqlRow is a JSON object that keeps its columns' order, and both of two with one name.
type sqlRow struct {
	columns []string
	values  []any
}

func (r sqlRow) MarshalJSON() ([]byte, error) {
	object := bytes.NewBufferString("{")
	encoder := json.NewEncoder(object)
	encoder.SetEscapeHTML(false)
	for i, value := range r.values {
		if i > 0 {
			object.WriteByte(',')
		}
		if f, ok := value.(float64); ok && math.IsInf(f, 0) {
			value = json.Number(fmt.Sprintf("%ge999", math.Copysign(9, f))) // as SQLite's own JSON has it
		}
		err := encoder.Encode(r.columns[i])
		object.WriteByte(':')
		if err = cmp.Or(err, encoder.Encode(value)); err != nil {
			return nil, err
		}
	}
	return append(object.Bytes(), '}'), nil
}

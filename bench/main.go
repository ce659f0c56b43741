package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

// settings are the flags that a trial needs.
type settings struct {
	Duration time.Duration `json:"duration_ns"`
	Rounds   int           `json:"rounds"`
	Scale    float64       `json:"scale"`
	Wide     bool          `json:"wide"`
	Profile  string        `json:"profile,omitempty"`
}

type flags struct {
	settings
	rows, only, dir     string
	json, markdown, svg string
	list                bool
}

func main() {
	serveParent()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Args[1:], os.Stdout, os.Stderr)
	stop()
	if err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func parseFlags(args []string, stderr io.Writer) (f flags, err error) {
	set := flag.NewFlagSet("bench", flag.ContinueOnError)
	set.SetOutput(stderr)
	set.StringVar(&f.rows, "rows", "", "run only these rows: numbers, ranges, names or name patterns, such as 1-4,hot-page,sql-*")
	set.StringVar(&f.only, "only", "", "run only these contenders, such as graftbox,pebble")
	set.BoolVar(&f.list, "list", false, "list the rows with their methods and contenders, and run nothing")
	set.BoolVar(&f.Wide, "wide", false, "run graftbox alone on many shapes, at their usual size and at ten times that")
	set.DurationVar(&f.Duration, "duration", 750*time.Millisecond, "how long a timed trial runs; some rows take a multiple of it")
	set.IntVar(&f.Rounds, "rounds", 3, "how many turns each contender takes")
	set.Float64Var(&f.Scale, "scale", 1, "multiply data sizes by this; below 1 the figures are only a smoke test")
	set.StringVar(&f.dir, "dir", os.TempDir(), "keep the data under this `directory`, on the disk to be measured")
	set.StringVar(&f.Profile, "profile", "", "write graftbox's CPU and heap profiles for each row into this `directory`")
	set.StringVar(&f.json, "json", "", "write the results as JSON to this `file`, or - for standard output")
	set.StringVar(&f.markdown, "markdown", "", "write the results as Markdown tables to this `file`, or - for standard output")
	set.StringVar(&f.svg, "svg", "", "write a chart of the results to this `file`, or - for standard output")
	if err := set.Parse(args); err != nil {
		return f, err
	}
	if set.NArg() > 0 {
		return f, fmt.Errorf("unexpected argument %q: choose rows with -rows", set.Arg(0))
	}
	if f.Duration <= 0 || f.Rounds <= 0 || !(f.Scale > 0) {
		return f, errors.New("-duration, -rounds and -scale must be above zero")
	}
	if f.Profile != "" {
		return f, os.MkdirAll(f.Profile, 0o755)
	}
	return f, nil
}

func run(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	f, err := parseFlags(args, stderr)
	if err != nil {
		return err
	}
	rows, err := choose(suite(f.Wide), f.rows, f.only)
	if err != nil {
		return err
	}
	if f.list {
		printList(stdout, rows)
		return nil
	}
	scratch, err := makeScratch(f.dir)
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)

	progress := stdout
	if slices.Contains([]string{f.json, f.markdown, f.svg}, "-") {
		progress = stderr
	}
	rep := report{Machine: describeMachine(scratch), Settings: f.settings}
	fmt.Fprintln(progress, rep.conditions())
	start := time.Now()
	for _, r := range rows {
		result := runRow(ctx, r, f.settings, scratch)
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		rep.Rows = append(rep.Rows, result)
		rep.printRow(progress, result)
	}
	rep.printSummary(progress)
	fmt.Fprintf(progress, "The run took %s.\n", time.Since(start).Round(time.Second))
	return errors.Join(
		save(f.json, stdout, rep.writeJSON),
		save(f.markdown, stdout, rep.writeMarkdown),
		save(f.svg, stdout, rep.writeChart),
		rep.failures(),
	)
}

// makeScratch makes a directory that PostgreSQL's unprivileged user can pass through.
func makeScratch(parent string) (string, error) {
	parent, err := filepath.Abs(parent)
	if err != nil {
		return "", err
	}
	dir, err := os.MkdirTemp(parent, "graftbox-bench-")
	if err != nil {
		return "", err
	}
	return dir, os.Chmod(dir, 0o711)
}

func save(path string, stdout io.Writer, write func(*strings.Builder) error) error {
	if path == "" {
		return nil
	}
	var text strings.Builder
	if err := write(&text); err != nil {
		return err
	}
	if path == "-" {
		_, err := io.WriteString(stdout, text.String())
		return err
	}
	return os.WriteFile(path, []byte(text.String()), 0o644)
}

func (rep report) writeJSON(w *strings.Builder) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(rep)
}

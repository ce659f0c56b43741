package cli

import (
	"encoding/json"
	"fmt"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
	"unicode/utf16"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

// result prints value as a line of JSON, or else the formatted line.
func (a *app) result(value any, format string, args ...any) error {
	if a.json {
		return a.printJSON(value)
	}
	return a.printf(format, args...)
}

// printf prints a line of a result.
func (a *app) printf(format string, args ...any) error {
	_, err := fmt.Fprintln(a.out, escapeLines(fmt.Sprintf(format, args...)))
	return err
}

// notef prints a line on standard error, after the results so far.
func (a *app) notef(format string, args ...any) {
	_ = a.out.Flush() // main reports the error
	fmt.Fprintln(a.stderr, escapeLines(fmt.Sprintf(format, args...)))
}

// printJSON prints one line. JSON leaves DEL, C1 controls and direction marks
// as they are, and terminals act on those too.
func (a *app) printJSON(value any) error {
	var line strings.Builder
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	for _, r := range strings.TrimSuffix(line.String(), "\n") {
		if unicode.IsGraphic(r) {
			_, _ = a.out.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(a.out, `\u%04x`, unit)
		}
	}
	return a.out.WriteByte('\n')
}

// escape spells out whatever is not a visible character or a space, as Go does.
func escape(s string) string {
	var b strings.Builder
	for i, r := range s {
		switch {
		case r == unicode.ReplacementChar && !strings.HasPrefix(s[i:], string(r)):
			fmt.Fprintf(&b, `\x%02x`, s[i])
		case unicode.IsGraphic(r):
			b.WriteRune(r)
		default:
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return b.String()
}

func escapeLines(s string) string {
	lines := strings.Split(s, "\n")
	for i := range lines {
		lines[i] = escape(lines[i])
	}
	return strings.Join(lines, "\n")
}

// shorten cuts s to at most n characters.
func shorten(s string, n int) string {
	if cut := fmt.Sprintf("%.*s", n, s); cut == s {
		return s
	}
	return fmt.Sprintf("%.*s…", n-1, s)
}

// table aligns columns, a screenful of rows at a time so that memory stays bounded.
type table struct {
	w      *tabwriter.Writer
	header []any
	rows   int
}

const tableBlockRows = 1000

// newTable prints the header only if there is a row.
func (a *app) newTable(header ...any) *table {
	return &table{w: tabwriter.NewWriter(a.out, 0, 0, 2, ' ', 0), header: header}
}

func (t *table) row(cells ...any) error {
	if t.rows++; t.rows == 1 && len(t.header) > 0 {
		t.write(t.header)
	}
	if t.write(cells); t.rows%tableBlockRows == 0 {
		return t.flush()
	}
	return nil
}

func (t *table) write(cells []any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		texts[i] = escape(fmt.Sprint(cell))
	}
	fmt.Fprintln(t.w, strings.Join(texts, "\t"))
}

func (t *table) flush() error { return t.w.Flush() }

func count[N int | int64 | uint64](n N, noun string) string {
	return humanize.Comma(int64(n)) + " " + english.PluralWord(int(n), noun, "")
}

func size[N int | int64](n N) string { return humanize.IBytes(uint64(max(n, 0))) }

func timestamp(t time.Time) string { return t.UTC().Format("2006-01-02T15:04:05.000Z") }

func age(seconds float64) time.Duration {
	d := time.Duration(seconds * float64(time.Second))
	if d < time.Second {
		return d.Round(time.Millisecond)
	}
	return d.Round(time.Second)
}

func isTerminal(stream any) bool {
	f, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(f.Fd()))
}

// progress shows bytes done on standard error, if that is a terminal.
type progress struct{ bar *progressbar.ProgressBar }

// unknownTotal makes a progress display spin instead of fill.
const unknownTotal = -1

func (a *app) newProgress(doing string, totalBytes int64) progress {
	if !isTerminal(a.stderr) || totalBytes == 0 {
		return progress{}
	}
	return progress{progressbar.NewOptions64(totalBytes,
		progressbar.OptionSetWriter(a.stderr), progressbar.OptionSetDescription(doing),
		progressbar.OptionShowBytes(true), progressbar.OptionUseIECUnits(true), progressbar.OptionShowCount(),
		progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionClearOnFinish(), progressbar.OptionSpinnerType(14),
	)}
}

// The display's errors are dropped: work does not fail because it cannot be shown.

func (p progress) set(bytes int64) {
	if p.bar != nil {
		_ = p.bar.Set64(bytes)
	}
}

func (p progress) end() {
	if p.bar != nil {
		_ = p.bar.Finish()
	}
}

// copied is a sqlite.Progress.
func (p progress) copied(done, total int64) {
	if p.bar != nil && p.bar.GetMax64() != total {
		p.bar.ChangeMax64(total)
	}
	p.set(done)
}

// Write counts the bytes, for io.TeeReader and io.MultiWriter.
func (p progress) Write(b []byte) (int, error) {
	if p.bar != nil {
		_ = p.bar.Add(len(b))
	}
	return len(b), nil
}

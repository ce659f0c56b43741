package main

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
)

// A table's first line is its heading.
type table [][]string

func (t table) print(w io.Writer) {
	aligned := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, line := range t {
		fmt.Fprintln(aligned, "  "+strings.Join(line, "\t"))
	}
	_ = aligned.Flush()
}

func (t table) markdown(w io.Writer) {
	for i, line := range t {
		fmt.Fprintf(w, "| %s |\n", strings.Join(line, " | "))
		if i == 0 {
			fmt.Fprintf(w, "%s|\n", strings.Repeat("|---", len(line)))
		}
	}
	fmt.Fprintln(w)
}

// columns are the metrics that any contender has: the headline, the usual ones, and the rest.
func (r *rowResult) columns() (columns []metric) {
	present := sample{}
	for _, c := range r.Contenders {
		maps.Copy(present, c.Median)
	}
	for _, m := range append([]metric{r.Headline, rate, p50, p99, peakMemory, serverMemory}, slices.Sorted(maps.Keys(present))...) {
		if _, ok := present[m]; ok && !slices.Contains(columns, m) {
			columns = append(columns, m)
		}
	}
	return columns
}

func (r *rowResult) cell(contender string, m metric) string {
	if value, ok := r.figure(contender, m); ok {
		return m.format(value)
	}
	return "-"
}

func (r *rowResult) contenderTable() table {
	columns, heading := r.columns(), []string{"contender"}
	for _, m := range columns {
		heading = append(heading, m.label())
	}
	if len(r.Contenders) > 1 {
		heading = append(heading, "graftbox ÷ this")
	}
	t := table{append(heading, "rounds")}
	for _, c := range r.Contenders {
		line := []string{c.Name}
		for _, m := range columns {
			line = append(line, r.cell(c.Name, m))
		}
		if own, ok := r.figure(subject, r.Headline); ok && c.Name != subject && c.Median[r.Headline] > 0 {
			line = append(line, times(own/c.Median[r.Headline]))
		} else if len(r.Contenders) > 1 {
			line = append(line, "-")
		}
		t = append(t, append(line, c.spread(r.Headline)))
	}
	return t
}

// spread shows how far the rounds were apart, or why there were none.
func (c *contenderResult) spread(m metric) string {
	switch values := c.values(m); {
	case c.Skipped != "":
		return "skipped: " + c.Skipped
	case c.Failed != "":
		return "FAILED: " + strings.Join(strings.Fields(c.Failed), " ")
	case len(values) > 1:
		return fmt.Sprintf("%d: %s to %s", len(values), m.format(slices.Min(values)), m.format(slices.Max(values)))
	}
	return "1"
}

// targetTable has a line for each target, and one for a row without any.
func (rep report) targetTable() table {
	t := table{{"#", "work", "graftbox", "target", "measured", "result"}}
	for _, r := range rep.Rows {
		start := []string{fmt.Sprint(r.Number), r.Title, r.cell(subject, r.Headline)}
		for _, v := range r.Verdicts {
			t = append(t, append(start, v.Target, v.measured(), string(v.Status)))
			start = []string{"", "", ""}
		}
		if len(r.Verdicts) == 0 {
			t = append(t, append(start, "-", "-", "-"))
		}
	}
	return t
}

func (rep report) versions() string {
	versions := map[string]bool{}
	for _, r := range rep.Rows {
		for _, c := range r.Contenders {
			if c.Version != "" {
				versions[c.Version] = true
			}
		}
	}
	if len(versions) == 0 {
		return ""
	}
	return "Peers: " + strings.Join(slices.Sorted(maps.Keys(versions)), "; ") + ".\n"
}

func (rep report) conditions() string {
	text := rep.Machine.String() + "."
	if rep.Settings.Scale != 1 {
		text += fmt.Sprintf(" Sizes are scaled by %g, so the targets do not apply.", rep.Settings.Scale)
	}
	if rep.Machine.Filesystem == "tmpfs" {
		text += " Nothing on tmpfs is durable: choose a disk with -dir."
	}
	return text
}

func (rep report) printRow(w io.Writer, r rowResult) {
	if rep.Settings.Wide {
		line := r.wideLine()
		fmt.Fprintf(w, "%-24s %9s, at 10× %9s  %s\n", line[0], line[2], line[3], line[len(line)-1])
		return
	}
	fmt.Fprintf(w, "\n%d %s: %s\n", r.Number, r.Name, r.Title)
	r.contenderTable().print(w)
	for _, v := range r.Verdicts {
		fmt.Fprintf(w, "  %s: %s (%s)\n", v.Status, v.Target, v.measured())
	}
}

func (rep report) summary() table {
	if rep.Settings.Wide {
		return rep.wideTable()
	}
	return rep.targetTable()
}

func (rep report) printSummary(w io.Writer) {
	fmt.Fprintln(w)
	rep.summary().print(w)
	fmt.Fprint(w, rep.versions())
}

func (rep report) writeMarkdown(w *strings.Builder) error {
	rep.summary().markdown(w)
	fmt.Fprintf(w, "Measured on %s\n%s\n", rep.conditions(), rep.versions())
	if rep.Settings.Wide {
		return nil
	}
	for _, r := range rep.Rows {
		fmt.Fprintf(w, "### %d. %s\n\n`%s`: %s\n\n", r.Number, r.Title, r.Name, r.Method)
		r.contenderTable().markdown(w)
	}
	return nil
}

func printList(w io.Writer, rows []row) {
	for _, r := range rows {
		var names []string
		for _, c := range r.contenders {
			names = append(names, c.name)
		}
		fmt.Fprintf(w, "%d %s: %s (%s)\n", r.number, r.name, r.title, strings.Join(names, ", "))
		if r.method != "" {
			fmt.Fprintf(w, "    %s\n", r.method)
		}
	}
}

package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
)

// cost is the time that one operation of a shape takes.
const cost metric = "cost_seconds"

const (
	// usualSize names graftbox at a tenth of the subject's size.
	usualSize = "usual"
	// A shape has a cliff if ten times the size multiplies an operation's cost, or the peak memory, by more than these.
	costCliff, memoryCliff = 2, 4
)

// A shape is work with one size that can grow.
type shape struct {
	name string
	// what says what the size counts, and per what the cost is for.
	what, per string
	usual     int
	run       func(t *trial, size int)
	// fixedSize keeps -scale off a size that is not an amount of data.
	fixedSize bool
	// memoryGrows is for a job that needs memory in step with its size.
	memoryGrows bool
}

func wideRows() (rows []row) {
	for i, s := range slices.Concat(enqueueShapes(), concurrencyShapes(), deliveryShapes(), upkeepShapes()) {
		at := func(times int) func(*trial) {
			return func(t *trial) {
				if s.fixedSize {
					s.run(t, times*s.usual)
				} else {
					s.run(t, times*t.scaled(s.usual))
				}
			}
		}
		r := row{
			number: i + 1, name: s.name, headline: cost,
			title:      fmt.Sprintf("%s %s, per %s", humanize.Comma(int64(s.usual)), s.what, cmp.Or(s.per, "job")),
			contenders: []contender{{name: usualSize, run: at(1)}, {name: subject, run: at(10)}},
			targets:    []target{versus(cost, costCliff, "the usual size", usualSize)},
		}
		if !s.memoryGrows {
			r.targets = append(r.targets, versus(peakMemory, memoryCliff, "the usual size", usualSize))
		}
		rows = append(rows, r)
	}
	return rows
}

// costOf measures work that makes so many operations.
func (t *trial) costOf(operations int, work func()) {
	t.Sample[cost] = t.measure(work).Seconds() / float64(operations)
}

func (rep report) wideTable() table {
	t := table{{"shape", "usual size", "cost", "at 10×", "growth", "memory", "at 10×", "finding"}}
	for _, r := range rep.Rows {
		t = append(t, r.wideLine())
	}
	return t
}

func (r *rowResult) wideLine() []string {
	growth := "-"
	if v := r.Verdicts[0]; v.Status != unjudged {
		growth = times(v.Value)
	}
	var findings []string
	for _, v := range r.Verdicts {
		if v.Status == missed {
			findings = append(findings, "CLIFF in "+v.Metric.label())
		}
	}
	for _, c := range r.Contenders {
		if c.Median == nil {
			findings = append(findings, c.spread(cost))
		}
	}
	return []string{
		r.Name, r.Title, r.cell(usualSize, cost), r.cell(subject, cost), growth,
		r.cell(usualSize, peakMemory), r.cell(subject, peakMemory), strings.Join(slices.Compact(findings), "; "),
	}
}

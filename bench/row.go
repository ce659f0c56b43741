package main

import (
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
)

// subject is the contender that the targets judge.
const subject = "graftbox"

// A row is one kind of work. Rows that are cases of one theme share a number.
type row struct {
	number        int
	name          string
	title, method string
	headline      metric
	// long rows run one round, and repeat inside the trial what is worth repeating.
	long       bool
	contenders []contender
	targets    []target
}

type contender struct {
	name string
	run  func(*trial)
	// once marks a contender that is only there for comparison, or is far from
	// deciding a target. It sits out all rounds but the first.
	once bool
}

func (c contender) firstRoundOnly() contender {
	c.once = true
	return c
}

// A target bounds one of the subject's metrics: as a ratio to the best of some
// peers, or by itself if there are none.
type target struct {
	metric metric
	bound  float64
	peers  []string
	// against names the peers in a report.
	against string
}

func versus(m metric, bound float64, against string, peers ...string) target {
	return target{metric: m, bound: bound, against: against, peers: peers}
}

func limit(m metric, bound float64) target { return target{metric: m, bound: bound} }

func suite(wide bool) []row {
	if wide {
		return wideRows()
	}
	return slices.Concat(commitRows(), pageRows(), deliveryRows(), replicationRows(), recoveryRows(), sqlRows(), footprintRows(), commandRows())
}

// choose returns the rows and contenders that two comma-separated lists name. An empty list names all.
func choose(all []row, rows, contenders string) ([]row, error) {
	chosen, err := keep(all, rows, "row", row.matches)
	if err != nil {
		return nil, err
	}
	chosen, err = keep(chosen, contenders, "contender in these rows", func(r row, name string) bool {
		return slices.ContainsFunc(r.contenders, func(c contender) bool { return c.name == name })
	})
	if err != nil || contenders == "" {
		return chosen, err
	}
	names := strings.Split(contenders, ",")
	for i, r := range chosen {
		chosen[i].contenders = slices.DeleteFunc(r.contenders, func(c contender) bool { return !slices.Contains(names, c.name) })
	}
	return chosen, nil
}

// keep returns the rows that match a word of the list. Each word must match one.
func keep(rows []row, list, noun string, matches func(row, string) bool) ([]row, error) {
	if list == "" {
		return rows, nil
	}
	words := strings.Split(list, ",")
	for _, word := range words {
		if !slices.ContainsFunc(rows, func(r row) bool { return matches(r, word) }) {
			return nil, fmt.Errorf("%q is no %s; -list shows them", word, noun)
		}
	}
	return slices.DeleteFunc(rows, func(r row) bool {
		return !slices.ContainsFunc(words, func(word string) bool { return matches(r, word) })
	}), nil
}

func (r row) matches(word string) bool {
	var first, last int
	if _, err := fmt.Sscanf(word, "%d-%d", &first, &last); err == nil {
		return first <= r.number && r.number <= last
	}
	named, _ := path.Match(word, r.name) // a bad pattern matches nothing
	return named || word == strconv.Itoa(r.number)
}

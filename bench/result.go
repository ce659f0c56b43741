package main

import (
	"errors"
	"fmt"
	"slices"
)

type report struct {
	Machine  machine     `json:"machine"`
	Settings settings    `json:"settings"`
	Rows     []rowResult `json:"rows"`
}

type rowResult struct {
	Number     int               `json:"number"`
	Name       string            `json:"name"`
	Title      string            `json:"title"`
	Method     string            `json:"method,omitempty"`
	Headline   metric            `json:"headline"`
	Contenders []contenderResult `json:"contenders"`
	Verdicts   []verdict         `json:"targets"`
}

type contenderResult struct {
	Name    string   `json:"name"`
	Version string   `json:"version,omitempty"`
	Median  sample   `json:"median,omitempty"`
	Rounds  []sample `json:"rounds,omitempty"`
	Skipped string   `json:"skipped,omitempty"`
	Failed  string   `json:"failed,omitempty"`
}

type status string

const (
	met    status = "met"
	missed status = "MISSED"
	// unjudged is for a target that lacks a contender's figure.
	unjudged status = "not judged"
)

type verdict struct {
	Target string  `json:"target"`
	Metric metric  `json:"metric"`
	Bound  float64 `json:"bound"`
	// Value is the ratio to Peer, the best of the target's peers, or the figure itself if it has none.
	Value  float64 `json:"value"`
	Peer   string  `json:"peer,omitempty"`
	Status status  `json:"status"`
}

// add takes in one round. A contender that fails in any round has no figures.
func (c *contenderResult) add(out outcome) {
	c.Version, c.Skipped, c.Failed, c.Median = out.Version, out.Skipped, out.Failed, nil
	if c.Skipped != "" || c.Failed != "" {
		return
	}
	c.Rounds, c.Median = append(c.Rounds, out.Sample), sample{}
	for m := range out.Sample {
		c.Median[m] = median(c.values(m))
	}
}

func (c *contenderResult) values(m metric) (values []float64) {
	for _, round := range c.Rounds {
		values = append(values, round[m])
	}
	return values
}

func (r *rowResult) figure(contender string, m metric) (value float64, ok bool) {
	if i := slices.IndexFunc(r.Contenders, func(c contenderResult) bool { return c.Name == contender }); i >= 0 {
		value, ok = r.Contenders[i].Median[m]
	}
	return value, ok
}

// judge gives each target its verdict. A miss against the peers that ran is a
// miss, but a target is met only if all of its peers ran.
func (r *rowResult) judge(targets []target) {
	for _, t := range targets {
		v := verdict{Target: t.String(), Metric: t.metric, Bound: t.bound, Status: unjudged}
		own, measured := r.figure(subject, t.metric)
		best, complete := 1.0, true
		for _, peer := range t.peers {
			value, ok := r.figure(peer, t.metric)
			if !ok || value <= 0 {
				complete = false
			} else if v.Peer == "" || t.metric.atLeastAsGood(value, best) {
				v.Peer, best = peer, value
			}
		}
		if measured && (v.Peer != "" || len(t.peers) == 0) {
			if v.Value = own / best; !t.metric.atLeastAsGood(v.Value, t.bound) {
				v.Status = missed
			} else if complete {
				v.Status = met
			}
		}
		r.Verdicts = append(r.Verdicts, v)
	}
}

func (m metric) atLeastAsGood(value, than float64) bool {
	if m.higherIsBetter() {
		return value >= than
	}
	return value <= than
}

func (t target) String() string {
	sign := "≤"
	if t.metric.higherIsBetter() {
		sign = "≥"
	}
	if len(t.peers) == 0 {
		return fmt.Sprintf("%s %s %s", t.metric.label(), sign, t.metric.format(t.bound))
	}
	return fmt.Sprintf("%s %s %s %s", t.metric.label(), sign, times(t.bound), t.against)
}

func (v verdict) measured() string {
	switch {
	case v.Value == 0 && v.Status == unjudged:
		return "-"
	case v.Peer == "":
		return v.Metric.format(v.Value)
	}
	return times(v.Value) + " " + v.Peer
}

func times(ratio float64) string { return metric("").format(ratio) + "×" }

// failures is about trials that broke. A missed target is a result, not a failure.
func (rep report) failures() (err error) {
	for _, r := range rep.Rows {
		for _, c := range r.Contenders {
			if c.Failed != "" {
				err = errors.Join(err, fmt.Errorf("%s, %s: %s", r.Name, c.Name, c.Failed))
			}
		}
	}
	return err
}

package main

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"
)

// A metric names a figure. Its last word is its unit: per_second, seconds or
// bytes. Any other is a plain number.
type metric string

const (
	rate         metric = "per_second"
	p50          metric = "p50_seconds"
	p99          metric = "p99_seconds"
	peakMemory   metric = "peak_memory_bytes"
	serverMemory metric = "server_memory_bytes"
)

// A sample is what one trial measured.
type sample map[metric]float64

// higherIsBetter is true of rates. Everything else is a cost.
func (m metric) higherIsBetter() bool { return m == rate }

func (m metric) label() string {
	if m == rate {
		return "rate"
	}
	name := strings.TrimSuffix(strings.TrimSuffix(string(m), "_seconds"), "_bytes")
	return strings.ReplaceAll(name, "_", " ")
}

func (m metric) format(value float64) string {
	switch {
	case m == rate:
		return humanize.Commaf(significant(value)) + "/s"
	case strings.HasSuffix(string(m), "_seconds"):
		number, prefix := humanize.ComputeSI(significant(value))
		return fmt.Sprintf("%.3g %ss", number, prefix)
	case strings.HasSuffix(string(m), "_bytes"):
		return humanize.IBytes(uint64(value))
	}
	return humanize.Commaf(significant(value))
}

// significant rounds to three digits, which is more than a run repeats to.
func significant(value float64) float64 {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(value, 'g', 3, 64), 64)
	return rounded
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// A histogram counts durations to within 0.4%. A bucket is the top half of the
// duration as a float32: its exponent and seven bits of its mantissa.
type histogram [1 << 15]atomic.Int64

func (h *histogram) add(d time.Duration) { h[math.Float32bits(float32(max(d, 0)))>>16].Add(1) }

// quantile returns seconds, or 0 if nothing was added.
func (h *histogram) quantile(q float64) float64 {
	var total, seen int64
	for i := range h {
		total += h[i].Load()
	}
	for i := range h {
		if seen += h[i].Load(); seen > 0 && float64(seen) >= q*float64(total) {
			return float64(math.Float32frombits(uint32(i)<<16|1<<15)) / float64(time.Second)
		}
	}
	return 0
}

package main

import (
	"errors"
	"fmt"
	"html"
	"strings"
)

// The chart's layout, in pixels.
const (
	chartWidth = 760
	chartTop   = 40
	labelWidth = 130
	barWidth   = 520
	lineHeight = 18
)

// writeChart draws each row of rates as bars, on a linear scale of the row's own.
func (rep report) writeChart(w *strings.Builder) error {
	var body strings.Builder
	y := chartTop
	for _, r := range rep.Rows {
		if _, ok := r.figure(subject, rate); ok && r.Headline == rate && len(r.Contenders) > 1 {
			y = r.drawBars(&body, y) + lineHeight/2
		}
	}
	if y == chartTop {
		return errors.New("nothing to chart: no row compared graftbox's rate with a peer's")
	}
	fmt.Fprintf(w, `<svg xmlns="http://www.w3.org/2000/svg" width="%[1]d" height="%[2]d" viewBox="0 0 %[1]d %[2]d" font-family="sans-serif" font-size="12" fill="#1f2328" role="img">
<title>%[3]s</title>
<rect width="100%%" height="100%%" fill="#fff"/>
<text x="12" y="24" font-size="15" font-weight="bold">%[3]s</text>
%[4]s</svg>
`, chartWidth, y+lineHeight/2, "Operations a second. Longer is better; each group has its own scale.", body.String())
	return nil
}

// drawBars draws one row from y down, and returns where it ends.
func (r *rowResult) drawBars(w *strings.Builder, y int) int {
	var longest float64
	for _, c := range r.Contenders {
		longest = max(longest, c.Median[rate])
	}
	y += lineHeight
	fmt.Fprintf(w, `<text x="12" y="%d" font-weight="bold">%s</text>`+"\n", y-5, html.EscapeString(r.Title))
	for _, c := range r.Contenders {
		value, ok := c.Median[rate]
		if !ok {
			continue
		}
		colour, length := "#afb8c1", max(1, int(barWidth*value/longest))
		if c.Name == subject {
			colour = "#0969da"
		}
		fmt.Fprintf(w, `<text x="%d" y="%d" text-anchor="end">%s</text>`, labelWidth-8, y+12, html.EscapeString(c.Name))
		fmt.Fprintf(w, `<rect x="%d" y="%d" width="%d" height="%d" fill="%s"/>`, labelWidth, y+1, length, lineHeight-4, colour)
		fmt.Fprintf(w, `<text x="%d" y="%d">%s</text>`+"\n", labelWidth+length+6, y+12, rate.format(value))
		y += lineHeight
	}
	return y
}

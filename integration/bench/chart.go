package main

import (
	"bytes"
	_ "embed" // for the template
	"fmt"
	"strings"
	"text/template"
)

// A bar is our figure in one race, as a multiple of the best peer's.
type bar struct {
	Group, Work, Peer string
	Ratio             float64
	prefetches        bool
}

// bar compares ours with the peer that did best. On shards it compares the cost
// to Redis, because the nodes and the client compete for this machine's cores.
func (r race) bar(rows []row) (b bar, ok bool) {
	if !r.headline || rows[0].peer {
		return bar{}, false
	}
	name := strings.TrimPrefix(r.name, "Prefetch, ")
	b = bar{Group: "One Redis: decisions a second", Work: fmt.Sprintf("%s, %d callers", name, r.callers), prefetches: r.prefetches}
	if r.callers == 1 {
		b.Work = name + ", 1 caller"
	}
	for _, row := range rows {
		ratio := row.ratio
		switch {
		case r.prefetches:
			b.Group = "WithPrefetch, which is not exact: decisions a second, on another scale"
		case r.topology == clustered || r.topology == sharded:
			b.Group, ratio = "Shards: decisions for each second of Redis CPU", row.cpuRatio
		case r.topology == inMemory:
			b.Group = "No Redis: decisions a second"
		}
		if row.peer && (!ok || ratio < b.Ratio) {
			b.Peer, b.Ratio, ok = row.name, ratio, true
		}
	}
	return b, ok
}

//go:embed chart.svg.tmpl
var chartTemplate string

// drawChart returns the bars as SVG, with a heading above each group.
func drawChart(bars []bar, machine string) []byte {
	const left, width, top, step = 320, 260, 62, 24
	longest := map[bool]float64{} // of the bars with WithPrefetch, and of the others
	for _, b := range bars {
		longest[b.prefetches] = max(longest[b.prefetches], b.Ratio, 1)
	}
	type line struct {
		bar
		Heading bool
		Y       int
		Width   float64
		Par     float64 // where a ratio of 1 ends
	}
	var lines []line
	y := top
	for i, b := range bars {
		if i == 0 || b.Group != bars[i-1].Group {
			y += step + 8
			lines = append(lines, line{bar: b, Heading: true, Y: y})
		}
		y += step
		unit := width / longest[b.prefetches]
		lines = append(lines, line{bar: b, Y: y, Width: unit * b.Ratio, Par: left + unit})
	}
	var svg bytes.Buffer
	check(template.Must(template.New("").Parse(chartTemplate)).Execute(&svg, map[string]any{
		"Lines": lines, "Machine": machine, "Left": left, "Par": left + width/max(longest[false], 1), "Height": y + step,
	}))
	return svg.Bytes()
}

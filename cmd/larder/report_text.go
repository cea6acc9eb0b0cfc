package main

import (
	"fmt"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode/utf8"

	"github.com/larder-cache/larder/internal/observe/insight"
	"github.com/larder-cache/larder/internal/observe/words"
)

const (
	reportWidth = 100 // of a paragraph
	briefWidth  = 48  // of a query in the table
)

// reportText builds the report. All text that it is given goes through printable.
type reportText struct{ strings.Builder }

// text returns the report with up to top queries of each group.
func (r fleetReport) text(top int, active time.Duration) string {
	var out reportText
	if r.Groups() == nil {
		out.paragraph("", fmt.Sprintf("No process of namespace %s has run a tracked query in the last %s. "+
			"A process writes its accounts within 5 s of its first one.", r.Namespace, words.Duration(active)))
	}
	for i, g := range r.Groups() {
		if i > 0 {
			out.WriteString("\n")
		}
		out.group(r.Namespace, g, top)
	}
	if r.Encrypted > 0 {
		out.paragraph("\n", fmt.Sprintf("Left out, since their accounts are encrypted: %s; %s.", processes(r.Encrypted), giveKeys))
	}
	if r.Unreadable > 0 {
		out.paragraph("\n", fmt.Sprintf("Left out, since this version of larder cannot read their accounts: %s.", processes(r.Unreadable)))
	}
	return out.String()
}

func processes(n int) string { return words.Counted(int64(n), "process", "processes") }

func (out *reportText) group(namespace string, g *insight.Group, top int) {
	out.paragraph("", strings.TrimSpace(g.Headline()+". "+g.Verdict()))
	out.paragraph("", g.Breakdown())
	out.paragraph("", fmt.Sprintf("Namespace %s, %s, since %s UTC.", namespace, processes(g.Processes), g.Since.UTC().Format(time.DateTime)))

	listed := g.Queries[:min(len(g.Queries), top)]
	out.WriteString("\n")
	out.table(listed, g.Trial)
	if more := len(g.Queries) - len(listed); more > 0 {
		out.paragraph("", fmt.Sprintf("And %d more; see --top or --json.", more))
	}
	for i, q := range listed {
		if q.Advice != "" {
			out.details(i+1, q)
		}
	}
}

func (out *reportText) table(queries []insight.Query, trial bool) {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	row := func(wrong string, cells ...string) {
		if trial {
			cells[0] += "\t" + wrong
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	row("WRONG", "#", "LOST", "SAVED", "HITS", "LOADS", "RELOADS", "UNCHANGED", "PASSED", "STATE", "QUERY")
	for i, q := range queries {
		saved, hits, unchanged, passed := words.Duration(q.Net()), words.Count(q.Hits), words.Count(q.Unchanged), words.Count(q.Passed)
		if !q.ByHandle() {
			saved, hits, unchanged, passed = "-", "-", "-", "-"
		}
		row(words.Count(q.Wrong), strconv.Itoa(i+1), words.Duration(q.Lost), saved, hits, words.Count(q.Runs), words.Count(q.Reloads),
			unchanged, passed, printable(string(q.State)), brief(printable(q.SQL)))
	}
	table.Flush()
}

// brief shortens a query to its two ends, which tell most queries apart.
func brief(sql string) string {
	letters := []rune(sql)
	if len(letters) <= briefWidth {
		return sql
	}
	const head = briefWidth / 4
	return string(letters[:head]) + "…" + string(letters[len(letters)-(briefWidth-head-1):])
}

func (out *reportText) details(number int, q insight.Query) {
	const indent = "    "
	out.paragraph(fmt.Sprintf("\n%-4s", strconv.Itoa(number)+"."), q.SQL)
	out.paragraph(indent, q.Advice)
	for _, d := range q.DependsOn {
		if by := d.EndedBy(); by != "" {
			out.paragraph(indent+"Ended by: ", d.Table+": "+by)
		}
	}
	if !q.ByHandle() {
		out.paragraph(indent+"Cache: ", q.Cache)
	}
	out.paragraph(indent+"Routes: ", strings.Join(q.Routes, ", "))
}

// paragraph writes text after lead, and breaks it into lines that begin below its first word.
// Without text it writes nothing.
func (out *reportText) paragraph(lead, text string) {
	if text == "" {
		return
	}
	margin := len(strings.TrimLeft(lead, "\n"))
	out.WriteString(lead)
	column := margin
	for i, word := range strings.Fields(printable(text)) {
		width := utf8.RuneCountInString(word)
		switch {
		case i == 0:
		case column+1+width > reportWidth:
			out.WriteString("\n" + strings.Repeat(" ", margin))
			column = margin
		default:
			out.WriteString(" ")
			column++
		}
		out.WriteString(word)
		column += width
	}
	out.WriteString("\n")
}

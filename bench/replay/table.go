package main

import (
	"fmt"
	"io"
	"strings"
)

// A table is one workload's results. Its first row is no cache, and its last the best possible.
type table struct {
	name  string
	trace []step
	rows  []row
}

type row struct {
	contender
	replay
	wrong  []int // steps
	broken []int // those of them that Larder's promises do not allow
}

func (t table) none() row { return t.rows[0] }
func (t table) best() row { return t.rows[len(t.rows)-1] }

func (r row) allStatements() (n int64) {
	for _, s := range r.statements {
		n += s.Calls
	}
	return n
}

func (r row) calls(text string) int64 {
	for _, s := range r.statements {
		if s.Text == text {
			return s.Calls
		}
	}
	return 0
}

// otherStatements leaves out the application's writes and its transactions, which
// are the same for every contender.
func (t table) otherStatements(r row) int64 {
	writes := t.none().allStatements()
	for _, step := range t.none().records[warmUp(t.trace):] {
		writes -= int64(len(step.Results))
	}
	return r.allStatements() - writes
}

// print writes Markdown.
func (t table) print(out io.Writer) {
	counted, writes := t.trace[warmUp(t.trace):], 0
	for _, s := range counted {
		if s.writes() {
			writes++
		}
	}
	fmt.Fprintf(out, "\n## %s\n\n%d steps, of which %d write, after a warm-up of %d.\n\n", t.name, len(counted), writes, warmUp(t.trace))
	fmt.Fprintln(out, "| Cache | PostgreSQL's processor time | No cache ÷ it | Statements | Other than writes | ÷ best possible | Pages a second | ÷ no cache | Wrong answers |")
	fmt.Fprintln(out, "|---|--:|--:|--:|--:|--:|--:|--:|--:|")
	for _, r := range t.rows {
		processor := "– | –"
		if r.processor > 0 {
			processor = fmt.Sprintf("%.2f s | %.1f", r.processor.Seconds(), t.none().processor.Seconds()/r.processor.Seconds())
		}
		other := t.otherStatements(r)
		fmt.Fprintf(out, "| %s | %s | %d | %d | %.2f | %.0f | %.1f | %d |\n", r.name, processor,
			r.allStatements(), other, float64(other)/float64(t.otherStatements(t.best())),
			float64(len(counted))/r.took.Seconds(), t.none().took.Seconds()/r.took.Seconds(), len(r.wrong))
	}
}

// printStatements lists each rival's most frequent statements, beside the calls of the
// same text with no cache and with the best possible. Those that the application
// does not send have none there.
func (t table) printStatements(out io.Writer) {
	const most = 60
	for _, r := range t.rows[1 : len(t.rows)-1] {
		fmt.Fprintf(out, "\n### %s\n\n| Calls | Best possible | No cache | Execution | Statement |\n|--:|--:|--:|--:|---|\n", r.name)
		for _, s := range r.statements[:min(len(r.statements), most)] {
			fmt.Fprintf(out, "| %d | %d | %d | %.0f ms | `%.300s` |\n",
				s.Calls, t.best().calls(s.Text), t.none().calls(s.Text), s.Millis, strings.ReplaceAll(s.Text, "|", `\|`))
		}
		if len(r.statements) > most {
			fmt.Fprintf(out, "\n%d rarer texts are left out.\n", len(r.statements)-most)
		}
	}
}

// check fails if Larder broke a promise, or if two replays of the trace can differ by themselves.
func (t table) check() error {
	if wrong := t.best().wrong; len(wrong) > 0 {
		return fmt.Errorf("the application is not repeatable: step %d, %+v, gave two answers", wrong[0], t.trace[wrong[0]])
	}
	for _, r := range t.rows {
		if len(r.broken) > 0 {
			return fmt.Errorf("%s: %d answers missed the application's own write, or another program's by more than %v; the first was step %d, %+v",
				r.name, len(r.broken), bound, r.broken[0], t.trace[r.broken[0]])
		}
	}
	return nil
}

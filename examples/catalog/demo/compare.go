package main

import (
	"fmt"
	"net/http"
	"text/tabwriter"
	"time"

	"github.com/larder-cache/larder/internal/testing/testserver"
)

// A setup is one way to run the shop.
type setup struct {
	name  string
	start func(*site) http.Handler // one instance
}

var setups = []setup{
	{"no cache", (*site).plain},
	{"cached handle", (*site).withHandle},
}

// compare prints a row for each setup, and fails if any read was outdated.
func (d *demo) compare(w workload) {
	fmt.Fprintf(d.out, "%d workers send %d requests for %d products to two instances of the shop.\nReads are skewed, and 1 request in %d changes a price.\n\n",
		w.workers, w.requests, w.products, writeEvery)
	table := tabwriter.NewWriter(d.out, 0, 0, 3, ' ', tabwriter.AlignRight)
	fmt.Fprintln(table, "\tstatements\trequests a second\tmedian read\tp99\toutdated reads\t")
	for _, s := range setups {
		r := d.measure(w, s)
		fmt.Fprintf(table, "%s\t%d\t%.0f\t%s\t%s\t%d\t\n",
			s.name, r.statements, float64(w.requests)/r.took.Seconds(), micros(r.percentile(50)), micros(r.percentile(99)), r.outdated)
		if r.outdated > 0 {
			d.Errorf("%s: %d reads were outdated", s.name, r.outdated)
		}
	}
	table.Flush()
	fmt.Fprintln(d.out, "\nStatements are all that PostgreSQL ran from a cold start, Larder's own included. A read is\noutdated if it misses a price change that had returned, on either instance, before it began.")
}

// measure runs the workload on a new site, which it closes.
func (d *demo) measure(w workload, with setup) (r result) {
	d.Check(testserver.Within(func(scope *testserver.Scope) {
		s := (&demo{scope, d.ctx, d.out, d.postgres}).newSite(w.products)
		instances := []http.Handler{with.start(s), with.start(s)}
		statements := s.statementsDuring(func() {
			var err error
			r, err = w.drive(s.ctx, instances)
			s.Check(err)
		})
		r.statements = statements
	}))
	return r
}

func micros(d time.Duration) string { return fmt.Sprintf("%.0f µs", d.Seconds()*1e6) }

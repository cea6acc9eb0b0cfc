// Command shop replays one seeded trace of the example shop's pages on several
// kinds of cache, and counts queries and outdated answers. It starts PostgreSQL,
// Redis and Pgpool-II on loopback.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"time"

	"github.com/larder-cache/larder/internal/testing/testserver"
)

func main() {
	steps := flag.Int("steps", fullLength, "how many steps of the trace to play; the first fifth is not counted")
	skip := flag.String("skip", "", "leave out these `contenders`, from ttl,table,pgpool,larder")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	rows, err := measure(ctx, *steps, strings.Fields(strings.ReplaceAll(*skip, ",", " ")), os.Stderr)
	stop()
	if err == nil {
		err = report(os.Stdout, *steps, rows)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "shop:", err)
		os.Exit(1)
	}
}

type row struct {
	name string
	replay
	outdated, late int
}

func measure(ctx context.Context, steps int, skip []string, progress io.Writer) (rows []row, err error) {
	if steps < 100 {
		return nil, errors.New("-steps must be at least 100")
	}
	for _, name := range skip {
		if !slices.ContainsFunc(contenders[1:], func(c contender) bool { return c.flag == name }) {
			return nil, fmt.Errorf("-skip: no contender that can be left out is named %q", name)
		}
	}
	trace := newTrace(steps)
	err = testserver.Within(func(whole *testserver.Scope) {
		server := testserver.StartPostgres(whole, testserver.Logical("shared_preload_libraries=pg_stat_statements")...)
		inLab := func(work func(*lab)) {
			whole.Check(testserver.Within(func(s *testserver.Scope) { work(newLab(ctx, s, server)) }))
		}
		for _, c := range contenders {
			if slices.Contains(skip, c.flag) {
				continue
			}
			began := time.Now()
			r := row{name: c.name}
			inLab(func(l *lab) { r.replay = l.play(trace, c.start(l)) })
			if len(rows) > 0 {
				var doubts map[int][]doubt
				if r.outdated, r.late, doubts = judge(trace, rows[0].replay, r.replay); len(doubts) > 0 {
					inLab(func(l *lab) { r.late += l.settle(trace, doubts) })
				}
			}
			rows = append(rows, r)
			fmt.Fprintf(progress, "%-24s %5.1f s\n", c.name, time.Since(began).Seconds())
		}
		rows = append(rows, row{name: bestName, replay: bestPossible(trace, rows[0].replay)})
	})
	return rows, err
}

// report prints Markdown. It fails if Larder gave an answer past its bound.
func report(out io.Writer, steps int, rows []row) error {
	counted := steps - steps/5
	fmt.Fprintf(out, "%d steps after a warm-up of %d, one at a time and without a network between caller and shop; %d products, %.0f%% writes, %.0f%% of them from outside.\n\n",
		counted, steps-counted, products, 100*writeShare, 100*outsideShare)
	fmt.Fprintf(out, "| Cache | Pages made | Database queries | Requests a second | Outdated answers | By more than %v |\n|---|---|---|---|---|---|\n", bound)
	byName := map[string]row{}
	for _, r := range rows {
		rate := "–"
		if r.took > 0 {
			rate = fmt.Sprintf("%.0f", float64(counted)/r.took.Seconds())
		}
		fmt.Fprintf(out, "| %s | %d | %d | %s | %d | %d |\n", r.name, r.loads, r.queries, rate, r.outdated, r.late)
		byName[r.name] = r
	}
	own, ran := byName[larderName]
	if !ran {
		return nil
	}
	fmt.Fprintf(out, "\nLarder made %.2f× the best possible number of pages (goal: at most 1.25×).\n", float64(own.loads)/float64(byName[bestName].loads))
	if byTable, ran := byName[byTableName]; ran {
		fmt.Fprintf(out, "It ran %.1f× fewer queries than invalidation by table, its own included (must: at least 5×).\n", float64(byTable.queries)/float64(own.queries))
	}
	if own.late > 0 {
		return fmt.Errorf("%d of Larder's answers were outdated by more than %v", own.late, bound)
	}
	return nil
}

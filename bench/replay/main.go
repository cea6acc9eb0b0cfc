// Command replay plays seeded traces of a link aggregator and of the example shop on
// several kinds of cache. It reports what each costs PostgreSQL, how fast it is, and
// how often it is wrong. It starts PostgreSQL, Redis and Pgpool-II on loopback.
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

type options struct {
	workloads, only string
	steps           int
	seed            uint64
	statements      bool
	profile         string
}

func main() {
	var err error
	if os.Getenv(playerVariable) != "" {
		err = testserver.Within(play)
	} else {
		ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
		err = run(ctx, parseFlags(), os.Stdout, os.Stderr)
		stop()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "replay:", err)
		os.Exit(1)
	}
}

func parseFlags() (o options) {
	flag.StringVar(&o.workloads, "workloads", "links,shop", "the `applications` to run")
	flag.StringVar(&o.only, "only", "ttl,pgpool,larder,responses", "the `contenders` to run beside no cache and the best possible")
	flag.IntVar(&o.steps, "steps", 0, "how many steps to play, if not each workload's own number; the first fifth is not counted")
	flag.Uint64Var(&o.seed, "seed", defaultSeed, "another number gives another trace with the same mix")
	flag.BoolVar(&o.statements, "statements", false, "also list each contender's statements by text")
	flag.StringVar(&o.profile, "cpuprofile", "", "write a profile of each application process, to a file whose name starts with `prefix`")
	flag.Parse()
	if flag.NArg() > 0 {
		flag.Usage()
		os.Exit(2)
	}
	return o
}

// pick returns the items that a list with commas names.
func pick[T any](list string, from []T, name func(T) string) (picked []T, err error) {
	var known []string
	for _, item := range from {
		known = append(known, name(item))
	}
	for _, wanted := range strings.Fields(strings.ReplaceAll(list, ",", " ")) {
		i := slices.Index(known, wanted)
		if i < 0 {
			return nil, fmt.Errorf("%q is not one of %s", wanted, strings.Join(known, ", "))
		}
		picked = append(picked, from[i])
	}
	return picked, nil
}

func run(ctx context.Context, o options, out, progress io.Writer) error {
	chosen, workloadErr := pick(o.workloads, workloads, func(w workload) string { return w.flag })
	rivals, contenderErr := pick(o.only, contenders, func(c contender) string { return c.flag })
	err := errors.Join(workloadErr, contenderErr)
	if err != nil {
		return err
	}
	if o.steps != 0 && o.steps < 100 {
		return errors.New("-steps must be at least 100")
	}
	for _, w := range chosen {
		t, err := measure(ctx, w, rivals, o, progress)
		if err != nil {
			return err
		}
		t.print(out)
		if o.statements {
			t.printStatements(out)
		}
		if err := t.check(); err != nil {
			return err
		}
	}
	return nil
}

// measure replays a workload with no cache, on each rival, and on the best possible cache.
func measure(ctx context.Context, w workload, rivals []contender, o options, progress io.Writer) (table, error) {
	if o.steps != 0 {
		w.steps = o.steps
	}
	t := table{name: w.name, trace: w.trace(w.steps, o.seed)}
	p := part{Workload: w.flag, Steps: w.steps, Seed: o.seed, Profile: o.profile}
	err := testserver.Within(func(scope *testserver.Scope) {
		server := startServer(ctx, scope, w)
		var truth []record
		for _, c := range slices.Concat([]contender{noCache}, rivals, []contender{best}) {
			if c.workload != "" && c.workload != w.flag {
				continue
			}
			began, r := time.Now(), row{contender: c}
			server.inLab(p, func(l *lab) { r.replay = l.replay(c, t.trace, truth) })
			if truth == nil {
				truth = r.records
			}
			r.wrong = wrongSteps(t.trace, truth, r.records)
			if c.promises && len(r.wrong) > 0 {
				server.inLab(p, func(l *lab) { r.broken = brokenPromises(t.trace, r.records, r.wrong, l.sender()) })
			}
			t.rows = append(t.rows, r)
			fmt.Fprintf(progress, "%s, %s: %.0f s\n%s", w.flag, c.flag, time.Since(began).Seconds(), r.warnings)
		}
	})
	return t, err
}

package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"runtime"
	"runtime/pprof"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/google/pprof/profile"

	"github.com/larder-cache/larder/internal/testing/testserver"
)

// An experiment is a row: one kind of work, which contenders take turns to do.
type experiment struct {
	name       string
	contenders []string
	lines      []line
	rounds     float64 // multiplies -rounds; zero means 1
	noWarmUp   bool    // otherwise a first round is run and discarded

	// prepare sets one contender up, and returns what runs one round of it.
	prepare func(l *lab, who string) func() sample
}

func (e experiment) isGrowth() bool { return e.contenders[0] == usual }

// A sample holds what one round measured, by the name of the metric.
type sample map[string]float64

// strayLoads is the metric for loads in a row that means to measure only hits.
const strayLoads = "stray loads"

// A result holds every round of an experiment.
type result struct {
	experiment
	samples map[string][]sample // by contender
	facts   []string
}

// A report holds the results of one run.
type report struct {
	options
	machine string
	results []result
}

// A lab is what an experiment works with.
type lab struct {
	*testserver.Scope // makes a lab the testing.TB that owns its servers

	options  options
	session  *session
	facts    *[]string
	profiled bool // timed parts go into the CPU profile
}

// A session is what the experiments of a run share.
type session struct {
	options  options
	postgres func() *testserver.Postgres
	profiles []*profile.Profile
}

// measureAll goes on after a row has failed, and returns the others.
func measureAll(ctx context.Context, o options, progress io.Writer) (report, error) {
	r := report{options: o}
	err := testserver.Within(func(whole *testserver.Scope) {
		s := &session{options: o, postgres: sync.OnceValue(func() *testserver.Postgres { return testserver.StartPostgres(whole) })}
		r.machine = describeMachine(whole)
		for _, e := range o.rows {
			began := time.Now()
			err := testserver.Within(func(row *testserver.Scope) { r.results = append(r.results, s.measure(ctx, row, e)) })
			whole.Check(ctx.Err())
			if err != nil {
				whole.Errorf("%s: %w", e.name, err)
			}
			fmt.Fprintf(progress, "%-24s %5.1f s\n", e.name, time.Since(began).Seconds())
		}
		if o.cpuProfile != "" {
			whole.Check(s.writeProfile())
		}
	})
	return r, err
}

func (s *session) measure(ctx context.Context, row *testserver.Scope, e experiment) result {
	res := result{experiment: e, samples: map[string][]sample{}}
	type turn struct {
		who   string
		lab   *lab
		round func() sample
	}
	var turns []turn
	for _, who := range e.contenders {
		if s.options.includes(e, who) {
			l := &lab{Scope: row, options: s.options, session: s, facts: &res.facts}
			turns = append(turns, turn{who, l, e.prepare(l, who)})
		}
	}
	first := -1
	if e.noWarmUp {
		first = 0
	}
	for i := first; i < s.options.roundsOf(e); i++ {
		for _, t := range turns {
			row.Check(ctx.Err())
			t.lab.profiled = s.options.cpuProfile != "" && i >= 0 && (t.who == larderName || t.who == tenfold)
			runtime.GC() // no one pays for another's garbage
			if measured := t.round(); i >= 0 {
				res.samples[t.who] = append(res.samples[t.who], measured)
			}
		}
		slices.Reverse(turns)
	}
	return res
}

func (o options) roundsOf(e experiment) int {
	return int(math.Ceil(float64(o.rounds) * cmp.Or(e.rounds, 1)))
}

func (o options) includes(e experiment, who string) bool {
	isBaseline := who == reference || slices.ContainsFunc(e.lines, func(ln line) bool { return ln.against == who })
	return len(o.only) == 0 || e.isGrowth() || slices.Contains(o.only, who) || isBaseline && slices.Contains(o.only, baselines)
}

// nested runs body in a scope that ends when body does.
func (l *lab) nested(body func(*lab)) {
	l.Check(testserver.Within(func(s *testserver.Scope) {
		inner := *l
		inner.Scope = s
		body(&inner)
	}))
}

// state records a fact about the experiment, to be printed under the table.
func (l *lab) state(format string, args ...any) {
	if fact := fmt.Sprintf(format, args...); !slices.Contains(*l.facts, fact) {
		*l.facts = append(*l.facts, fact)
	}
}

// size scales a number of keys, callers or processes, which only ever shrinks.
func (l *lab) size(full, least int) int { return min(l.length(full, least), full) }

// length scales a number of operations.
func (l *lab) length(full, least int) int { return max(int(float64(full)*l.options.scale), least) }

// span scales the duration of a round.
func (l *lab) span(full time.Duration) time.Duration {
	return time.Duration(float64(full) * l.options.scale)
}

// timed runs the measured part of a round, and returns how long it took.
func (l *lab) timed(work func() error) time.Duration {
	var raw bytes.Buffer
	if l.profiled {
		l.Check(pprof.StartCPUProfile(&raw))
	}
	began := time.Now()
	err := work()
	took := time.Since(began)
	if l.profiled {
		pprof.StopCPUProfile()
		p, err := profile.Parse(&raw)
		l.Check(err)
		l.session.profiles = append(l.session.profiles, p)
	}
	l.Check(err)
	return took
}

func (s *session) writeProfile() error {
	if len(s.profiles) == 0 {
		return errors.New("-cpuprofile: Larder did not run")
	}
	merged, err := profile.Merge(s.profiles)
	if err != nil {
		return err
	}
	file, err := os.Create(s.options.cpuProfile)
	if err != nil {
		return err
	}
	return errors.Join(merged.Write(file), file.Close())
}

func describeMachine(s *testserver.Scope) string {
	cpu := runtime.GOARCH
	info, _ := os.ReadFile("/proc/cpuinfo") // only Linux has it
	for text := range strings.Lines(string(info)) {
		if name, value, _ := strings.Cut(text, ":"); strings.TrimSpace(name) == "model name" {
			cpu = strings.TrimSpace(value)
		}
	}
	server := testserver.StartRedis(s)
	defer server.Kill()
	return fmt.Sprintf("%d cores (%s), %s, %s, Redis %s",
		runtime.GOMAXPROCS(0), cpu, runtime.GOOS, runtime.Version(), redisInfo(s, server, "server")["redis_version"])
}

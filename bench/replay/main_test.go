package main

import (
	"crypto/sha256"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/larder-cache/larder/internal/testing/testserver"
)

// TestMain lets the test binary be a player.
func TestMain(m *testing.M) {
	if os.Getenv(playerVariable) != "" {
		main()
		return
	}
	m.Run()
}

func TestTheTracesAreFixed(t *testing.T) {
	want := map[string]string{"links": "3985 writes, 4bb6382ad0f40d1b", "shop": "1538 writes, 7ba408085eee86d9"}
	for _, w := range workloads {
		trace, writes := w.trace(w.steps, defaultSeed), 0
		for _, s := range trace {
			if s.writes() {
				writes++
			}
		}
		if got := fmt.Sprintf("%d writes, %.8x", writes, sha256.Sum256(fmt.Append(nil, trace))); got != want[w.flag] {
			t.Errorf("%s: got %s, want %s", w.flag, got, want[w.flag])
		}
	}
}

func TestOnlyARecentWriteByAnotherProgramExcusesAWrongAnswer(t *testing.T) {
	page, own, outside := step{method: "GET"}, step{method: "PUT"}, step{sql: "UPDATE"}
	// A page shows how many writes there have been.
	steps := []struct {
		step
		millis int64
		answer hash
	}{
		{own, 0, 0},
		{page, 1, 0}, // misses the application's own write
		{outside, 100, 0},
		{page, 900, 1},  // excused
		{page, 901, 0},  // older than its excuse
		{page, 1200, 1}, // too late
	}
	var trace []step
	var got []record
	for _, s := range steps {
		at := s.millis * int64(time.Millisecond)
		trace, got = append(trace, s.step), append(got, record{Answer: s.answer, Began: at, Ended: at})
	}
	var writes hash
	broken := brokenPromises(trace, got, []int{1, 3, 4, 5}, func(i int) hash {
		if trace[i].writes() {
			writes++
		}
		return writes
	})
	if !slices.Equal(broken, []int{1, 4, 5}) {
		t.Errorf("the steps that broke a promise are %v", broken)
	}
}

func TestBadFlagsAreNamed(t *testing.T) {
	for want, o := range map[string]options{
		`"blog" is not one of links, shop`: {workloads: "blog"},
		`"memcached" is not one of ttl`:    {only: "ttl,memcached"},
		"at least 100":                     {steps: -1},
	} {
		if err := run(t.Context(), o, t.Output(), t.Output()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

// Pgpool-II is left out, since only the benchmarks install it.
func TestLarderKeepsItsPromisesAndSavesStatements(t *testing.T) {
	testserver.SkipIfShort(t)
	rivals := slices.DeleteFunc(slices.Clone(contenders), func(c contender) bool { return c.flag == "pgpool" })
	for _, w := range workloads {
		t.Run(w.flag, func(t *testing.T) {
			got, err := measure(t.Context(), w, rivals, options{steps: 1500, seed: defaultSeed}, t.Output())
			if err != nil {
				t.Fatal(err)
			}
			got.print(t.Output())
			if err := got.check(); err != nil {
				t.Error(err)
			}
			if len(got.rows[1].wrong) == 0 {
				t.Error("the TTL gave no wrong answer")
			}
			if runtime.GOOS == "linux" && got.none().processor <= 0 {
				t.Error("PostgreSQL took no processor time")
			}
			// Larder's own statements are left out, since a busy machine adds to its timers'.
			sent := func(r row) (n int64) {
				for _, s := range got.none().statements {
					n += r.calls(s.Text)
				}
				return n
			}
			for _, r := range got.rows[1:] {
				if n := sent(r); n == 0 || n >= sent(got.none()) {
					got.printStatements(t.Output())
					t.Errorf("%s ran %d of the application's %d statements", r.name, n, sent(got.none()))
				}
			}
		})
	}
}

package main

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/larder-cache/larder/internal/testing/testserver"
)

func TestTheTraceIsFixed(t *testing.T) {
	trace := newTrace(fullLength)
	var writes, outside int
	for _, s := range trace {
		if s.writes() {
			writes++
		}
		if s.sql != "" {
			outside++
		}
	}
	const want = "1538 writes, 366 from outside, 7ba408085eee86d9"
	if got := fmt.Sprintf("%d writes, %d from outside, %.8x", writes, outside, sha256.Sum256(fmt.Append(nil, trace))); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestAnOutdatedAnswerIsLateOnlyIfItWasWrongOneBoundEarlier(t *testing.T) {
	page, write := step{method: "GET"}, step{sql: "UPDATE"}
	trace := []step{page, write, page, page, page}
	played := func(answers []answer, millis ...int) (p replay) {
		for i, a := range answers {
			at := time.UnixMilli(int64(millis[i]))
			p.records = append(p.records, record{answer: a, began: at, ended: at, reads: 2})
		}
		return p
	}
	truth := played([]answer{1, 0, 2, 2, 2}, 0, 0, 0, 0, 0)
	outdated, late, doubts := judge(trace, truth, played([]answer{1, 0, 1, 1, 1}, 0, 100, 900, 1500, 2000))
	if outdated != 3 || late != 1 || len(doubts) != 1 || len(doubts[2]) != 1 {
		t.Errorf("%d outdated, %d late, and the doubts are %v", outdated, late, doubts)
	}
	if best := bestPossible(trace, truth); best.loads != 1 || best.queries != 2 {
		t.Errorf("the best possible is %+v", best)
	}
}

// Pgpool-II is left out, since only the benchmarks install it.
func TestLarderIsNeverLateAndMakesFewerPagesThanNoCache(t *testing.T) {
	testserver.SkipIfShort(t)
	const steps = 2000
	rows, err := measure(t.Context(), steps, []string{"pgpool"}, t.Output())
	var out strings.Builder
	if err == nil {
		err = report(&out, steps, rows)
	}
	if err != nil {
		t.Fatal(err, "\n", &out)
	}
	none, ttl, byTable, own, best := rows[0], rows[1], rows[2], rows[3], rows[4]
	if ttl.outdated == 0 || byTable.loads >= none.loads || own.loads >= none.loads || best.loads == 0 || best.loads > byTable.loads {
		t.Errorf("the table makes no sense:\n%s", &out)
	}
}

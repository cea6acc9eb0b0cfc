package main

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"time"
)

// The traces are fixed, and a test holds their digests: tune Larder to them, never
// them to it. Another seed gives another trace with the same mix.
const defaultSeed = 2

// stepTime is how far each step moves the application's clock, by which a TTL runs out.
const stepTime = time.Second / 200

// A step is a request to the application or, with sql, a write by another program.
type step struct {
	method, target, session, body string
	sql                           string
}

// writes is also true of a signed-in visitor's view of a story, which the aggregator notes.
func (s step) writes() bool {
	return s.method != "GET" || s.session != "" && strings.HasPrefix(s.target, "/s/")
}

func get(format string, args ...any) step {
	return step{method: "GET", target: fmt.Sprintf(format, args...)}
}

// warmUp returns how many steps at the start of a trace are not counted.
func warmUp(trace []step) int { return len(trace) / 5 }

// A choice makes one kind of step, in proportion to its weight.
type choice struct {
	weight int
	make   func() step
}

func choose(random *rand.Rand, choices []choice) step {
	total := 0
	for _, c := range choices {
		total += c.weight
	}
	left := random.IntN(total)
	for left >= choices[0].weight {
		left, choices = left-choices[0].weight, choices[1:]
	}
	return choices[0].make()
}

// popular returns a function that picks one of n items. The k-th most popular is
// picked in proportion to 1/(k+2)^1.1.
func popular(random *rand.Rand, n int) func() int {
	zipf, order := rand.NewZipf(random, 1.1, 2, uint64(n-1)), random.Perm(n)
	return func() int { return order[zipf.Uint64()] }
}

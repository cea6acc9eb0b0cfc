package main

import (
	"slices"
	"sort"
	"time"
)

// bound is Larder's default CommitLag.
const bound = time.Second

// wrongSteps returns the steps after the warm-up whose answers differ from the truth.
func wrongSteps(trace []step, truth, got []record) (wrong []int) {
	for i := warmUp(trace); i < len(trace); i++ {
		if got[i].Answer != truth[i].Answer {
			wrong = append(wrong, i)
		}
	}
	return wrong
}

// excuses returns the writes by other programs that Larder may have yet to see at
// step i: those that ended less than one bound before it began. Its own writes are
// no excuse, since every process must see them at once.
func excuses(trace []step, got []record, i int) (writes []int) {
	first := sort.Search(i, func(j int) bool { return time.Duration(got[i].Began-got[j].Ended) <= bound })
	for j := first; j < i; j++ {
		if trace[j].sql != "" {
			writes = append(writes, j)
		}
	}
	return writes
}

// brokenPromises returns the wrong steps whose answer was not the right one just
// before any of their excuses. It finds out by making the trace's writes again, with
// send, on a new database. A step that writes cannot be asked again, so any excuse does.
func brokenPromises(trace []step, got []record, wrong []int, send func(i int) hash) []int {
	askBefore, excused := map[int][]int{}, map[int]bool{}
	for _, i := range wrong {
		for _, write := range excuses(trace, got, i) {
			askBefore[write] = append(askBefore[write], i)
		}
	}
	for j, s := range trace {
		if len(askBefore) == 0 {
			break
		}
		for _, i := range askBefore[j] {
			excused[i] = excused[i] || trace[i].writes() || send(i) == got[i].Answer
		}
		delete(askBefore, j)
		if s.writes() {
			send(j)
		}
	}
	return slices.DeleteFunc(slices.Clone(wrong), func(i int) bool { return excused[i] })
}

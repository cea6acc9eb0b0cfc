package main

import (
	"sort"
	"time"
)

// bound is Larder's default CommitLag.
const bound = time.Second

// bestPossible counts the loads and queries of a cache that makes a page again
// only when its bytes have changed. truth is a replay with no cache.
func bestPossible(trace []step, truth replay) (best replay) {
	held := map[step]answer{}
	for i, s := range trace {
		if r := truth.records[i]; !s.writes() && held[s] != r.answer {
			if held[s] = r.answer; i >= warmUp(trace) {
				best.loads, best.queries = best.loads+1, best.queries+r.reads
			}
		}
	}
	return best
}

// A doubt is an outdated answer of which the truth does not say whether it was
// still right one bound before it was given.
type doubt struct {
	step   step
	answer answer
}

// judge counts the answers that differ from the truth, and those of them that
// were wrong already one bound before their request began. doubts holds the
// undecided ones, by the step before which their page has to be looked at.
func judge(trace []step, truth, p replay) (outdated, late int, doubts map[int][]doubt) {
	doubts = map[int][]doubt{}
	asked := map[step][]int{} // the steps that have asked for each page
	for i, s := range trace {
		if s.writes() {
			continue
		}
		got, earlier := p.records[i], asked[s]
		asked[s] = append(earlier, i)
		if i < warmUp(trace) || got.answer == truth.records[i].answer {
			continue
		}
		outdated++
		// The answer had to reflect every step before due.
		due := sort.Search(i, func(j int) bool { return got.began.Sub(p.records[j].ended) <= bound })
		k := len(earlier) - 1
		for k >= 0 && earlier[k] >= due && truth.records[earlier[k]].answer != got.answer {
			k--
		}
		switch {
		case k >= 0 && earlier[k] >= due: // it was right since then
		case k >= 0 && truth.records[earlier[k]].answer == got.answer:
			doubts[due] = append(doubts[due], doubt{s, got.answer})
		default:
			late++
		}
	}
	return outdated, late, doubts
}

// settle makes the trace's writes again on a new database, and returns how many
// of the doubts were late.
func (l *lab) settle(trace []step, doubts map[int][]doubt) (late int) {
	routes, pages := l.connect(l.url, nil), map[step]answer{}
	for i, s := range trace {
		for _, d := range doubts[i] {
			if _, known := pages[d.step]; !known {
				pages[d.step] = l.send(routes, d.step)
			}
			if pages[d.step] != d.answer {
				late++
			}
		}
		if s.writes() {
			l.send(routes, s)
			clear(pages)
		}
	}
	return late
}

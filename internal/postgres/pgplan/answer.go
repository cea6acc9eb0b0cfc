package pgplan

import (
	"math"
	"slices"
	"strconv"
	"time"
)

const (
	// A probe that takes longer counts as a failure: its table may have grown since it was planned.
	slowProbe = 50 * time.Millisecond

	// maxProbes is how often one run asks, with more rows of a window each time.
	maxProbes = 4

	// maxSlack doublings take one row past MaxProbedRows.
	maxSlack = 13
)

// probe finds out what the arguments do not say, or leaves that to the result if it can say all.
func (r *Resolution) probe(run Run, seesResult bool) {
	var joins []*condition
	var windows []*scan
	needed := r.plan.clock != nil
	for _, s := range r.plan.scans {
		r.values.passOn(s)
		for _, c := range s.conditions {
			if j := c.join; j != nil && j.given() == nil {
				joins = append(joins, c)
				needed = needed || j.probeable && (!seesResult || !j.isInResult() || j.shy.Load() > 0 && j.shy.Add(-1) >= 0)
			}
		}
		if _, paged := r.pages[s]; paged && (!seesResult || s.window.field < 0) && s.hasProbeableWindow() {
			windows, needed = append(windows, s), true
		}
	}
	if r.plan.clock != nil {
		r.Varies = r.plan.clock.reason
	}
	for try := 0; needed && run.CanProbe() && try < maxProbes; try++ {
		p := newProbe(r, run)
		for _, c := range joins {
			if _, known := r.values[c]; !known && c.join.probeable {
				p.askJoin(c)
			}
		}
		for _, s := range windows {
			p.listOf(s)
		}
		if r.plan.clock != nil {
			p.askClock(r.plan.clock)
		}
		needed = p.questions != nil && p.send(seesResult)
	}
	for _, c := range joins {
		if _, known := r.values[c]; !known && seesResult && c.join.field >= 0 {
			r.awaited = append(r.awaited, c)
		}
	}
}

// An Answer is what came of a probe.
type Answer struct {
	Rows Rows
	OK   bool
	Took time.Duration
}

// send runs the probe, and reports whether to ask again, for more rows of a window.
//
// If mayWait, it may leave the probe to go along with the query, which saves a round trip. It is then too
// late to ask again, or to register the shapes for an answer in part. So the last answer must have been whole.
func (p *probe) send(mayWait bool) (again bool) {
	r, statement := p.resolution, p.statement()
	if mayWait && !p.clock && r.plan.answered.Load() && p.run.CanSendAlong(statement) {
		r.Along, r.along = &statement, p
		return false
	}
	began := time.Now()
	rows, ok := p.run.Probe(statement)
	return p.read(Answer{rows, ok, time.Since(began)})
}

// read notes an answer, and reports whether a window needs more rows.
func (p *probe) read(answer Answer) (again bool) {
	r, ok, whole := p.resolution, answer.OK, answer.OK
	quick := ok && answer.Took < slowProbe
	r.plan.quick.Store(quick)
	defer func() { r.plan.answered.Store(whole) }()
	answers := make([]Rows, len(p.questions))
	for _, row := range answer.Rows {
		question, _ := strconv.Atoi(string(row[0])) // the probe wrote it
		answers[question] = append(answers[question], row[1:])
	}
	for _, s := range r.plan.scans { // a list's sources come before it
		if l := p.lists[s]; l != nil {
			again = ok && p.readList(s, l, answers) || again
			s.probes.note(quick && l.complete)
			whole = whole && l.complete
		}
	}
	if again {
		return true
	}
	for _, asked := range p.joins {
		if !asked.list.complete {
			continue
		}
		r.values.passOn(asked.condition.join.source)
		found, known := asked.read(answers[asked.question], r.values)
		if known {
			r.values[asked.condition] = found
		}
		asked.condition.join.probes.note(known)
		whole = whole && known
	}
	if p.clock {
		known := ok && p.readWaits(answers)
		r.plan.clock.probes.note(quick && known)
	}
	return false
}

func allComplete(lists []*list) bool {
	return !slices.ContainsFunc(lists, func(l *list) bool { return !l.complete })
}

// readList reports whether a window's list needs more rows, since the joins have dropped some.
func (p *probe) readList(s *scan, l *list, answers []Rows) (tooFew bool) {
	var size int64
	if l.size >= 0 {
		size, _ = strconv.ParseInt(string(answers[l.size][0][0]), 10, 64) // a count
	}
	l.complete = size <= MaxProbedRows && allComplete(l.sources)
	switch {
	case l.taken == 0:
	case answers[l.last] != nil:
		p.resolution.windows[s] = s.window.upTo(answers[l.last][0][0])
	case size >= l.taken:
		tooFew, l.complete = l.complete && l.taken < MaxProbedRows, false
		if tooFew {
			s.window.slack.Store(min(s.window.slack.Load()+1, maxSlack))
		}
	}
	return tooFew
}

func (asked askedJoin) read(rows Rows, v values) (found []value, known bool) {
	keysOf := map[string][]int{}
	for _, one := range v[asked.keyed] {
		keysOf[string(one.text)] = append(keysOf[string(one.text)], one.key)
	}
	for _, row := range rows {
		if row[0] == nil {
			continue
		}
		text, ok := asked.condition.kind.Canonical(string(row[0]))
		if !ok {
			return nil, false
		}
		keys := keysOf[string(row[1])]
		if keys == nil {
			keys = []int{0}
		}
		for _, key := range keys {
			found = append(found, value{text, key})
		}
	}
	return found, len(rows) <= MaxJoinedKeys
}

// readWaits reports whether it has found how long the result holds.
func (p *probe) readWaits(answers []Rows) bool {
	const longest = 100 * 365 * 24 * time.Hour // as good as forever, and safe to add to a time
	holds := Forever
	for _, asked := range p.waits {
		text := answers[asked.question][0][0]
		seconds, err := strconv.ParseFloat(string(text), 64)
		switch {
		case !allComplete(asked.sources) || text != nil && (err != nil || math.IsNaN(seconds)):
			return false
		case text != nil && seconds < longest.Seconds():
			holds = min(holds, time.Duration(max(seconds, 0)*float64(time.Second)))
		}
	}
	p.resolution.Varies, p.resolution.Holds = "", holds
	return true
}

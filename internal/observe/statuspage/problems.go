package statuspage

import (
	"cmp"
	"slices"
	"time"

	"github.com/larder-cache/larder/internal/observe/insight"
)

const (
	// checkEvery is how often a Monitor looks for problems, whether or not anyone reads the page.
	checkEvery = time.Second

	// calm is how long events must have stopped for their problem to be over.
	calm = 5 * time.Second

	// pastShown is how long a problem stays on the page once it is over.
	pastShown = time.Hour
)

// A subject is what a problem is about. It has one problem at most, the latest.
type subject struct{ kind, name string }

// A finding is what one check saw of a subject: either a state that holds now, or events
// that have happened since the check before.
type finding struct {
	subject
	severe bool
	effect string

	// Of a state.
	present, past string
	lasted        time.Duration // before this check, if that is known

	// Of events.
	events   int64
	describe func(total int64) string
	// needsProof says that quiet is not enough to end it, since nothing may have been tried.
	// It lasts until something has gone well, or for insight.Lately.
	needsProof bool
}

// A problem is one line of the banner.
type problem struct {
	Cause  string    `json:"cause"`
	Effect string    `json:"effect"` // "" once it is over
	Severe bool      `json:"severe"`
	Began  time.Time `json:"began"`
	Ended  time.Time `json:"ended,omitzero"`

	latest finding
	seen   time.Time // when that was found
	total  int64     // of its events
	proved bool      // something has gone well since then
}

// A problemLog follows each problem from its beginning to its end.
type problemLog map[subject]*problem

// update takes what a check found. wentWell has the subjects of which something has succeeded.
func (log problemLog) update(now time.Time, findings []finding, wentWell map[subject]bool) {
	for _, f := range findings {
		p := log[f.subject]
		// Events that come now and then are one problem, but each spell of a state is its own.
		if p == nil || !p.Ended.IsZero() && (f.events == 0 || now.Sub(p.Ended) > insight.Lately) {
			p = &problem{Began: now.Add(-f.lasted)}
			log[f.subject] = p
		}
		p.latest, p.seen, p.total, p.proved = f, now, p.total+f.events, false
		p.Cause, p.Effect, p.Severe, p.Ended = f.present, f.effect, f.severe, time.Time{}
		if f.events > 0 {
			p.Cause = f.describe(p.total)
		}
	}
	for s, p := range log {
		switch quiet := now.Sub(p.seen); {
		case slices.ContainsFunc(findings, func(f finding) bool { return f.subject == s }):
		case !p.Ended.IsZero():
			if now.Sub(p.Ended) > pastShown {
				delete(log, s)
			}
		case p.total == 0:
			p.Cause, p.Effect, p.Ended = p.latest.past, "", now
		default:
			p.proved = p.proved || wentWell[s] || !p.latest.needsProof
			if p.proved && quiet >= calm || quiet >= insight.Lately {
				p.Effect, p.Ended = "", p.seen
			}
		}
	}
}

// list returns the problems that last, the severe first, and those that are over, the latest first.
func (log problemLog) list() (lasting, past []problem) {
	lasting, past = []problem{}, []problem{}
	for _, p := range log {
		shown := *p
		shown.Began, shown.Ended = p.Began.UTC(), p.Ended.UTC()
		if p.Ended.IsZero() {
			lasting = append(lasting, shown)
		} else {
			past = append(past, shown)
		}
	}
	slices.SortFunc(lasting, func(a, b problem) int {
		return cmp.Or(cmp.Compare(a.rank(), b.rank()), a.Began.Compare(b.Began), cmp.Compare(a.Cause, b.Cause))
	})
	slices.SortFunc(past, func(a, b problem) int { return cmp.Or(b.Ended.Compare(a.Ended), cmp.Compare(a.Cause, b.Cause)) })
	return lasting, past
}

func (p problem) rank() int {
	if p.Severe {
		return 0
	}
	return 1
}

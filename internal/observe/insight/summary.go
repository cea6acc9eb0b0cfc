package insight

import (
	"fmt"
	"strings"
	"time"

	"github.com/larder-cache/larder/internal/observe/words"
)

// QueryTotals are counts over all queries, including those no longer listed.
type QueryTotals struct {
	Hits      int64         `json:"hits"`
	Runs      int64         `json:"runs"`
	Reloads   int64         `json:"reloads"`
	Unchanged int64         `json:"unchanged"`
	NotStored int64         `json:"not_stored"`
	Passed    int64         `json:"passed"`
	Wrong     int64         `json:"wrong"`
	Saved     time.Duration `json:"saved"`
	Cost      time.Duration `json:"cost"`
}

func (t *QueryTotals) add(other QueryTotals) {
	t.Hits += other.Hits
	t.Runs += other.Runs
	t.Reloads += other.Reloads
	t.Unchanged += other.Unchanged
	t.NotStored += other.NotStored
	t.Passed += other.Passed
	t.Wrong += other.Wrong
	t.Saved += other.Saved
	t.Cost += other.Cost
}

// A Summary is the accounts of one process, or of several added up.
type Summary struct {
	// Trial says that the hits of cached handles, and what they saved, are what would have been.
	Trial  bool        `json:"trial"`
	Totals QueryTotals `json:"totals"`

	// LoadersSaved is the TimeSaved of the caches that have loaders, response caches among them.
	LoadersSaved time.Duration `json:"loaders_saved"`

	Queries []Query `json:"queries"` // those that lose most first
}

// Net is the time saved less Larder's own cost. That of a trial leaves out the loaders, which are no part of it.
func (s Summary) Net() time.Duration {
	if s.Trial {
		return s.Totals.Saved - s.Totals.Cost
	}
	return s.Totals.Saved + s.LoadersSaved - s.Totals.Cost
}

// Headline says what Net is, as in "Larder has saved 12 s".
func (s Summary) Headline() string {
	net := s.Net()
	switch amount := words.Duration(net.Abs()); {
	case net == 0 && s.Trial:
		return "Larder would have saved nothing yet"
	case net == 0:
		return "Larder has saved nothing yet"
	case net < 0 && s.Trial:
		return "Larder would have cost " + amount + " more than it saved"
	case net < 0:
		return "Larder has cost " + amount + " more than it saved"
	case s.Trial:
		return "Larder would have saved " + amount
	default:
		return "Larder has saved " + amount
	}
}

// Breakdown says in sentences what the Headline is made of.
func (s Summary) Breakdown() string {
	var sentences []string
	say := func(format string, args ...any) { sentences = append(sentences, fmt.Sprintf(format, args...)) }
	t := s.Totals
	if hits := words.Counted(t.Hits, "read", "reads"); s.Trial {
		say("This is a trial: cached handles answer every read from the database. The cache would have answered %s, which took the database %s.", hits, words.Duration(t.Saved))
	} else if t.Hits > 0 {
		say("Cached handles answered %s from the cache, which would have taken the database %s.", hits, words.Duration(t.Saved))
	}
	if s.LoadersSaved > 0 && !s.Trial {
		say("Hits of caches that have loaders saved those about %s.", words.Duration(s.LoadersSaved))
	}
	if t.Cost > 0 {
		say("Larder's own statements and waits cost %s.", words.Duration(t.Cost))
	}
	return strings.Join(sentences, " ")
}

// Verdict says how many of a trial's answers would have been wrong. It is "" outside a trial.
func (s Summary) Verdict() string {
	switch t := s.Totals; {
	case !s.Trial:
		return ""
	case t.Wrong > 0:
		return fmt.Sprintf("%s would have been wrong.", words.Counted(t.Wrong, "answer", "answers"))
	case t.Hits == 0:
		return "No answer has been checked yet."
	default:
		return "No answer would have been wrong."
	}
}

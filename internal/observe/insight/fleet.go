package insight

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/larder-cache/larder/internal/format/envelope"
	"github.com/larder-cache/larder/internal/redis/store"
)

// A Fleet is the accounts of a namespace's processes, added up. What a trial would have
// saved is kept apart from what other processes did save.
type Fleet struct {
	Serving *Group `json:"serving"` // nil if there is no such process
	Trial   *Group `json:"trial"`   // likewise

	// These count the processes that are left out.
	Encrypted  int `json:"encrypted"`  // with a key that the reader lacks
	Unreadable int `json:"unreadable"` // in another format
}

// A Group is the accounts of several processes, added up.
type Group struct {
	Processes int       `json:"processes"`
	Since     time.Time `json:"since"` // when the first of them began to count
	Summary

	index map[string]int // of Queries, by ID
}

// ReadFleet adds up the accounts of the processes that have written any within the last while.
func ReadFleet(ctx context.Context, from *store.Store, sealer *envelope.Sealer, within time.Duration) (Fleet, error) {
	var fleet Fleet
	err := from.ReadAccounts(ctx, within, func(sealed []byte) {
		var r record
		switch plain, err := sealer.OpenAny(sealed, sealedAs); {
		case errors.Is(err, envelope.ErrUnknownKey):
			fleet.Encrypted++
		case err != nil || json.Unmarshal(plain, &r) != nil || r.Format != sharedFormat:
			fleet.Unreadable++
		case r.Trial:
			fleet.Trial = fleet.Trial.with(r)
		default:
			fleet.Serving = fleet.Serving.with(r)
		}
	})
	for _, g := range fleet.Groups() {
		adviseAndRank(g.Queries, time.Now())
	}
	return fleet, err
}

// Groups returns those that have a process.
func (f Fleet) Groups() (groups []*Group) {
	for _, g := range []*Group{f.Serving, f.Trial} {
		if g != nil {
			groups = append(groups, g)
		}
	}
	return groups
}

// with adds a process to g, which may be nil.
func (g *Group) with(r record) *Group {
	if g == nil {
		g = &Group{Since: r.Since, Summary: Summary{Trial: r.Trial, Queries: []Query{}}, index: map[string]int{}}
	}
	if r.Since.Before(g.Since) {
		g.Since = r.Since
	}
	g.Processes++
	g.Totals.add(r.Totals)
	g.LoadersSaved += r.LoadersSaved
	for _, q := range r.Queries {
		if i, known := g.index[q.ID]; known {
			g.Queries[i].add(q)
			continue
		}
		g.index[q.ID] = len(g.Queries)
		g.Queries = append(g.Queries, q)
	}
	return g
}

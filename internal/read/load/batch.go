package load

import (
	"fmt"
	"slices"

	"github.com/larder-cache/larder/internal/read/entry"
	"github.com/larder-cache/larder/internal/read/flight"
)

// A Found is one element of the map that LoadMany returned.
type Found struct {
	Key   entry.Key
	Value entry.Value
}

// A spelling is the whole text of a key.
type spelling struct{ id, variant string }

// match returns, for each flight, the value that LoadMany found for its key, or none.
//
// A value may come back under another spelling of its key, as a database gives for a
// UUID. If some fit no key that was asked for, the keys that seem to be missing may be
// among them; the error says so.
func (l *Loader) match(flights []*flight.Flight, found []Found) ([]entry.Value, error) {
	exact := make(map[spelling]entry.Value, len(found))
	for _, f := range found {
		exact[l.spell(f.Key)] = f.Value
	}
	values, matched := make([]entry.Value, len(flights)), 0
	for i, f := range flights {
		if value, ok := exact[spelling{l.idOf(f), f.At.Variant}]; ok {
			values[i] = value
			matched++
		}
	}
	if matched == len(found) || matched == len(flights) {
		return values, nil
	}

	asked := map[spelling][]int{}
	for i, f := range flights {
		s := l.commonSpelling(f.Key)
		asked[s] = append(asked[s], i)
	}
	unasked := 0
	for _, f := range found {
		places := asked[l.commonSpelling(f.Key)]
		if places == nil {
			unasked++
		}
		for _, i := range places {
			if values[i].Ptr == nil {
				values[i] = f.Value
			}
		}
	}
	if unasked > 0 && slices.Contains(values, entry.Value{}) {
		return values, fmt.Errorf("LoadMany returned %d keys that it was not asked for, so those it left out may not be missing; "+
			"key its result as it was asked", unasked)
	}
	return values, nil
}

func (l *Loader) spell(key entry.Key) spelling {
	id, variant, _ := l.Keys.Encode(key.Ptr) // a key that fails was not asked for
	return spelling{id, variant}
}

// commonSpelling is the same for all spellings of one key.
func (l *Loader) commonSpelling(key entry.Key) spelling {
	s := l.spell(key)
	if alias, ok := l.Keys.Alias(key.Ptr); ok {
		s.id = alias
	}
	return s
}

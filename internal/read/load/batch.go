package load

import (
	"fmt"

	"github.com/larder-cache/larder/internal/read/flight"
)

// respell finds the values that LoadMany returned under another spelling of a key,
// as a database does for a UUID. It fails if some fit no key that was asked for:
// the keys that seem to be missing may then be among them.
func (l *Loader[K, V]) respell(flights []*flight.Flight[K, V], values map[K]V) (map[K]V, error) {
	exact := 0
	for _, f := range flights {
		if _, found := values[f.Key]; found {
			exact++
		}
	}
	if exact == len(values) || exact == len(flights) {
		return values, nil
	}

	type spelling struct{ id, variant string }
	spell := func(key K) spelling {
		id, variant, _ := l.Keys.Encode(key) // a key that fails was not asked for
		if alias, ok := l.Keys.Alias(key); ok {
			id = alias
		}
		return spelling{id, variant}
	}
	asked, respelled := map[spelling][]K{}, make(map[K]V, len(flights))
	for _, f := range flights {
		s := spell(f.Key)
		asked[s] = append(asked[s], f.Key)
	}
	unasked := 0
	for key, value := range values {
		keys := asked[spell(key)]
		if keys == nil {
			unasked++
		}
		for _, k := range keys {
			if _, found := values[k]; !found || k == key {
				respelled[k] = value
			}
		}
	}
	if unasked > 0 && len(respelled) < len(flights) {
		return respelled, fmt.Errorf("LoadMany returned %d keys that it was not asked for, so those it left out may not be missing; "+
			"key its result as it was asked", unasked)
	}
	return respelled, nil
}

package pgplan

import (
	"bytes"
	"slices"
	"unicode/utf8"

	"github.com/larder-cache/larder/internal/postgres/pgshape"
)

// A value is one that a condition lets through; nil is NULL.
type value struct {
	text []byte
	key  int // as Match.Key
}

func isKeyed(values []value) bool {
	return slices.ContainsFunc(values, func(v value) bool { return v.key != 0 })
}

// values returns those of the operands in a run.
func (c *condition) values(run Run, keys []string) ([]value, bool) {
	var all []value
	fromParams := false
	for _, o := range c.operands {
		if o.param == 0 {
			all = append(all, value{text: o.value})
			continue
		}
		fromParams = true
		argument, known := run.Argument(o.param)
		if !known {
			return nil, false
		}
		if argument == nil {
			continue // nothing equals NULL
		}
		if o.through != "" && (!c.folded || o.through != "lower") {
			if argument, known = apply(run, o.through, argument); !known {
				return nil, false
			}
		}
		texts := []string{string(argument)}
		if o.array {
			if texts, known = parseArray(texts[0]); !known {
				return nil, false
			}
		}
		for _, text := range texts {
			canonical, known := c.kind.Canonical(text)
			if !known {
				return nil, false
			}
			all = append(all, value{text: canonical})
		}
	}
	if fromParams && !c.folded && c.kind.Spelled() && len(keys) > 0 && len(all) == len(keys) {
		assignKeys(all, keys)
	}
	return all, true
}

// apply returns what one of textFunctions makes of a text. That rests on the server's
// locale, but for the lower case of ASCII other than I.
func apply(run Run, function string, text []byte) ([]byte, bool) {
	if function == "lower" && !slices.ContainsFunc(text, func(b byte) bool { return b >= utf8.RuneSelf || b == 'I' }) {
		return bytes.ToLower(text), true
	}
	if !run.CanProbe() {
		return nil, false
	}
	rows, ok := run.Probe(Probe{SQL: "SELECT " + function + "($1::text)", Args: [][]byte{text}, Harmless: true})
	if !ok {
		return nil, false
	}
	return rows[0][0], true
}

// assignKeys gives each value its key, if they are the same set.
func assignKeys(all []value, keys []string) {
	numbers := make(map[string]int, len(keys))
	for i, key := range keys {
		numbers[key] = i + 1
	}
	assigned := slices.Clone(all)
	for i, v := range all {
		if assigned[i].key = numbers[string(v.text)]; assigned[i].key == 0 {
			return
		}
		delete(numbers, string(v.text))
	}
	copy(all, assigned)
}

// values holds what conditions let through in one run. It lacks those for which that is not known.
type values map[*condition][]value

// fit returns the conditions whose values are known, less those with the most
// values until their combinations are within limit.
func (v values) fit(s *selection, limit int) (some mask) {
	for i, c := range s.conditions {
		if _, known := v[c]; known {
			some |= 1 << i
		}
	}
	for some != 0 && v.combinations(s, some) > limit {
		largest := -1
		for i, c := range s.conditions {
			if some.has(i) && (largest < 0 || len(v[c]) > len(v[s.conditions[largest]])) {
				largest = i
			}
		}
		some &^= 1 << largest
	}
	return some
}

// combinations counts no further than just past MaxValues.
func (v values) combinations(s *selection, some mask) int {
	count := 1
	for i, c := range s.conditions {
		if some.has(i) {
			count = min(count*len(v[c]), MaxValues+1)
		}
	}
	return count
}

// onlyKeyed returns the one condition for which keyed holds, or nil. If two lists look like the keys, only one may be.
func (s *selection) onlyKeyed(keyed func(*condition) bool) (only *condition) {
	for _, c := range s.conditions {
		if !keyed(c) {
			continue
		}
		if only != nil {
			return nil
		}
		only = c
	}
	return only
}

// keyed returns the condition that tells keys apart, or nil.
func (v values) keyed(s *selection) *condition {
	return s.onlyKeyed(func(c *condition) bool { return isKeyed(v[c]) })
}

// matches returns one for each combination of the values of the shape's compared columns, and of buckets if it is ordered.
func (v values) matches(s *selection, shape pgshape.Shape, buckets [][]byte) (matches []Match) {
	keyed, combination := v.keyed(s), make([][]byte, len(shape.Selecting()))
	var fill func(position, key int)
	fill = func(position, key int) {
		switch position {
		case len(combination):
			matches = append(matches, Match{pgshape.Detail(combination...), key})
		case len(shape.Compared):
			for _, combination[position] = range buckets {
				fill(position+1, key)
			}
		default:
			c := s.condition(shape.Compared[position])
			for _, value := range v[c] {
				combination[position], _ = c.form().Reduce(value.text) // it is canonical
				if c == keyed {
					key = value.key
				}
				fill(position+1, key)
			}
		}
	}
	if len(combination) > 0 {
		fill(0, 0)
	}
	return matches
}

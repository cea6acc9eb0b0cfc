package pgtext

import "slices"

// Targets returns the names, without their schemas, of the relations into which one INSERT,
// UPDATE, DELETE, MERGE, COPY or WITH writes rows. It returns nil for any other text, and
// for one that it cannot read.
func (ts Tokens) Targets() (names []string) {
	for ts.At(len(ts) - 1).Is(";") {
		ts = ts[:len(ts)-1]
	}
	if first := ts.At(0); !changesRows(first) && !first.Is("copy") && !first.Is("with") || ts.Has(";") {
		return nil
	}
	for i, t := range ts {
		next := i + 1
		switch before := ts.At(i - 1); {
		case t.Is("into"), t.Is("copy") && i == 0:
		case t.Is("delete") && ts.At(next).Is("from"):
			next++
		case t.Is("update") && !slices.ContainsFunc([]string{"do", "for", "key", "then"}, before.Is):
		default:
			continue
		}
		name, ok := ts.relationAt(next)
		if !ok {
			return nil
		}
		names = append(names, name)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// relationAt returns the last part of the name that begins at i.
func (ts Tokens) relationAt(i int) (name string, ok bool) {
	if ts.At(i).Is("only") {
		i++
	}
	for ts.At(i + 1).Is(".") {
		i += 2
	}
	return ts.At(i).Text, ts.At(i).IsName()
}

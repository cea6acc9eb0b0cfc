package faultcheck

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sort"
	"time"
)

// A Budget is how many loads a fault may cause. Loads are counted in a quiet cache:
// its rows never change, and every process reads all of it once per MaxLag.
type Budget struct {
	// Refills is how often each quiet entry may be loaded, for the whole fleet.
	Refills float64
	// CutOff is how many processes may each load every quiet entry whenever they
	// read it, until they have recovered from the fault.
	CutOff float64
}

// recoveryReads is how many more times a process may read the quiet cache
// before it has recovered: one read is under way, and connections are made again.
const recoveryReads = 3

func (run Run) allowance(f Fault) float64 {
	reads := float64(time.Duration(f.To-f.From))/float64(run.MaxLag) + recoveryReads
	return float64(run.QuietEntries) * (f.Budget.Refills + f.Budget.CutOff*reads)
}

// A Cost is the loads that followed the faults of one kind. Faults that overlap
// share their loads and add their budgets. They count only if they exceed the sum,
// since one's allowance could hide the other's excess.
type Cost struct {
	Kind           string
	Faults, Over   int // how many there were, and how many exceeded their budget
	Loads, Allowed int // for all of them together
}

// Excessive reports whether most of the faults exceeded their budget. A stall of
// the machine adds loads now and then; a flaw in Larder adds them every time.
func (c Cost) Excessive() bool { return 2*c.Over > c.Faults }

func (c Cost) String() string {
	return fmt.Sprintf("%s: %d loads of %d allowed; %d of %d over budget", c.Kind, c.Loads, c.Allowed, c.Over, c.Faults)
}

// costs charges each load to the latest faults that began before it.
func (run Run) costs(loads []Time) []Cost {
	slices.Sort(loads)
	before := func(t Time) int { return sort.Search(len(loads), func(i int) bool { return loads[i] >= t }) }
	byKind := map[string]Cost{}
	faults := slices.SortedFunc(slices.Values(run.Faults), func(a, b Fault) int { return cmp.Compare(a.From, b.From) })
	for len(faults) > 0 {
		n, allowed := 0, 0.0
		for end := faults[0].From; n < len(faults) && faults[n].From <= end; n++ {
			end, allowed = max(end, faults[n].To), allowed+run.allowance(faults[n])
		}
		spent := len(loads) - before(faults[0].From)
		if n < len(faults) {
			spent = before(faults[n].From) - before(faults[0].From)
		}
		for _, f := range faults[:n] {
			if n > 1 && spent <= int(allowed) {
				break
			}
			c := byKind[f.Kind]
			c.Kind, c.Faults, c.Loads, c.Allowed = f.Kind, c.Faults+1, c.Loads+spent, c.Allowed+int(allowed)
			if spent > int(allowed) {
				c.Over++
			}
			byKind[f.Kind] = c
		}
		faults = faults[n:]
	}
	return slices.SortedFunc(maps.Values(byKind), func(a, b Cost) int { return cmp.Compare(a.Kind, b.Kind) })
}

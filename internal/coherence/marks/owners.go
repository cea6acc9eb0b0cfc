package marks

// owners is a hash table of the Links that are alone under their keys. They are
// chained to each other, which takes a third of the memory of a map.
type owners struct {
	chains []*Link // a power of two of them, or none
	size   int
}

func (o *owners) chain(key uint64) **Link { return &o.chains[key&uint64(len(o.chains)-1)] }

func (o *owners) find(key uint64) *Link {
	if o.size == 0 {
		return nil
	}
	l := *o.chain(key)
	for l != nil && l.key != key {
		l = l.next
	}
	return l
}

// add takes a Link whose key has none.
func (o *owners) add(l *Link) {
	if o.size >= 2*len(o.chains) {
		old := o.chains
		*o = owners{chains: make([]*Link, max(2*len(old), 1))}
		for _, moved := range old {
			for moved != nil {
				next := moved.next
				o.add(moved)
				moved = next
			}
		}
	}
	first := o.chain(l.key)
	l.next, *first = *first, l
	o.size++
}

// remove takes a Link that is in the table.
func (o *owners) remove(l *Link) {
	at := o.chain(l.key)
	for *at != l {
		at = &(*at).next
	}
	*at, l.next = l.next, nil
	o.size--
}

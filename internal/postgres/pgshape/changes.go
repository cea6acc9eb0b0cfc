package pgshape

import "iter"

// maxDetails bounds the memory of Changes.
const maxDetails = 50_000

// Changes hold the groups and details of the Refs that changed rows end. The zero
// value is empty.
type Changes struct {
	groups  map[string]map[string]struct{} // nil for a group that is ended whole
	details int
}

// End ends every entry of a group.
func (s *Changes) End(group string) {
	details, known := s.groups[group]
	if !known || details != nil {
		s.details -= len(details)
		s.put(group, nil)
	}
}

func (s *Changes) put(group string, details map[string]struct{}) {
	if s.groups == nil {
		s.groups = map[string]map[string]struct{}{}
	}
	s.groups[group] = details
}

func (s *Changes) ended(group string) bool {
	details, known := s.groups[group]
	return known && details == nil
}

// add ends the entries with a detail, or the whole group if there is no room. It
// reports whether the detail is new.
func (s *Changes) add(group, detail string) (isNew bool) {
	details, known := s.groups[group]
	switch {
	case known && details == nil:
	case detail == "" || s.details >= maxDetails:
		s.End(group)
	default:
		if !known {
			details = map[string]struct{}{}
			s.put(group, details)
		}
		before := len(details)
		details[detail] = struct{}{}
		s.details += len(details) - before
		return len(details) > before
	}
	return false
}

// Take moves the contents of other into s.
func (s *Changes) Take(other *Changes) {
	for group, detail := range other.All() {
		s.add(group, detail)
	}
	clear(other.groups)
	other.details = 0
}

// Empty reports whether s ends nothing.
func (s *Changes) Empty() bool { return len(s.groups) == 0 }

// All yields each group with each of its details, or once with "".
func (s *Changes) All() iter.Seq2[string, string] {
	return func(yield func(string, string) bool) {
		for group, details := range s.groups {
			if details == nil && !yield(group, "") {
				return
			}
			for detail := range details {
				if !yield(group, detail) {
					return
				}
			}
		}
	}
}

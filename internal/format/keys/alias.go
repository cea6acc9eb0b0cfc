package keys

import (
	"reflect"
	"regexp"
	"slices"
	"strings"
	"time"
	"unsafe"
)

// Alias returns the id of the row that key names, if that is not the id that
// Encode returns. It is what a trigger writes, and what all spellings of one key
// have in common:
//
//	sql.NullString{"ann", true}   ann, where the id is ann:true
//	a NULL                        no text
//	a UUID string in capitals     the same in lower case
//	a time                        the same instant in UTC
//
// An entry must depend on its key's alias, and invalidating a key must invalidate
// its alias too. For a key that has none, Alias does not allocate.
func (e *Layout) Alias(key unsafe.Pointer) (id string, ok bool) {
	if len(e.alias) == len(e.id) && !slices.ContainsFunc(e.id, func(p part) bool { return p.isRespelled(key) }) {
		return "", false
	}
	clone := reflect.New(e.typ)
	clone.Elem().Set(reflect.NewAt(e.typ, key).Elem())
	normal := clone.UnsafePointer()
	for _, p := range e.alias {
		switch at := unsafe.Add(normal, p.offset); {
		case p.typ == timeType:
			*(*time.Time)(at) = (*time.Time)(at).UTC()
		case p.isUUIDInCapitals(normal):
			*(*string)(at) = strings.ToLower(*(*string)(at))
		}
	}
	alias, aliasErr := join(e.alias, normal, normal)
	id, _, err := e.Encode(key)
	if aliasErr != nil || err != nil || alias == id {
		return "", false
	}
	return alias, true
}

// isRespelled reports whether the part's text in the alias may not be that in the id.
func (p *part) isRespelled(key unsafe.Pointer) bool {
	if p.typ == timeType {
		_, offset := (*time.Time)(unsafe.Add(key, p.offset)).Zone()
		return offset != 0
	}
	return p.isNull(key) && !p.emptyIfNull || p.isUUIDInCapitals(key)
}

var uuidText = regexp.MustCompile(`^[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}$`)

func (p *part) isUUIDInCapitals(key unsafe.Pointer) bool {
	if p.text || p.kind != reflect.String {
		return false
	}
	s := *(*string)(unsafe.Add(key, p.offset))
	return len(s) == 36 && strings.ContainsAny(s, "ABCDEF") && uuidText.MatchString(s)
}

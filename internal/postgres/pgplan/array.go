package pgplan

import (
	"maps"
	"slices"
	"strings"
)

var arrayEscaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

// formatArray returns PostgreSQL's text for an array.
func formatArray(elements []string) string {
	quoted := make([]string, len(elements))
	for i, element := range elements {
		quoted[i] = `"` + arrayEscaper.Replace(element) + `"`
	}
	return "{" + strings.Join(quoted, ",") + "}"
}

func (s set) array() string { return formatArray(slices.Collect(maps.Keys(s))) }

// parseArray returns the elements of a flat array other than NULLs, which equal
// nothing. It reports false for any but the plainest spelling.
func parseArray(text string) ([]string, bool) {
	if len(text) < 2 || text[0] != '{' || text[len(text)-1] != '}' {
		return nil, false
	}
	var elements []string
	for rest := text[1 : len(text)-1]; rest != ""; {
		if rest[0] != '"' {
			var element string
			element, rest, _ = strings.Cut(rest, ",")
			if element == "" || element != strings.TrimSpace(element) || strings.ContainsAny(element, `{}"\`) {
				return nil, false
			}
			if !strings.EqualFold(element, "null") {
				elements = append(elements, element)
			}
			continue
		}
		var element []byte
		i := 1
		for ; i < len(rest) && rest[i] != '"'; i++ {
			if rest[i] == '\\' && i+1 < len(rest) {
				i++
			}
			element = append(element, rest[i])
		}
		if i == len(rest) || i+1 < len(rest) && rest[i+1] != ',' {
			return nil, false
		}
		elements, rest = append(elements, string(element)), rest[min(i+2, len(rest)):]
	}
	return elements, true
}

package pgplan

import (
	"regexp"
	"strings"

	"github.com/larder-cache/larder/internal/postgres/pgshape"
)

// An item of search_path is quoted, or else runs to the next comma or space.
var pathItem = regexp.MustCompile(`"(?:[^"]|"")*"|[^,\s]+`)

// PathGroups returns the groups of the Refs that say that a name may have come to mean another
// object, for a role with this search_path. Nothing in the last schema can hide what a query found.
func PathGroups(searchPath, role string) (groups []string) {
	items := pathItem.FindAllString(searchPath, -1)
	for _, name := range items[:max(len(items)-1, 0)] {
		if len(name) > 1 && name[0] == '"' {
			name = strings.ReplaceAll(name[1:len(name)-1], `""`, `"`)
		} else {
			name = strings.Map(lowerASCII, name)
		}
		if name == "$user" {
			name = role
		}
		groups = append(groups, pgshape.SchemaGroup(truncated(name)))
	}
	return groups
}

func lowerASCII(r rune) rune {
	if 'A' <= r && r <= 'Z' {
		return r - 'A' + 'a'
	}
	return r
}

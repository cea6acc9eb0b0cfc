package larderpg

import (
	"context"
	"strings"
)

type freshKey struct{}

// Fresh returns a context whose reads a cached handle sends to the database. Where there
// is no context to pass, put the comment /* larder:fresh */ in the SQL. For sqlc it must share
// a line with some SQL, or sqlc strips it.
func Fresh(ctx context.Context) context.Context { return context.WithValue(ctx, freshKey{}, true) }

func isFresh(ctx context.Context) bool { return ctx.Value(freshKey{}) != nil }

// asksForFresh may be wrong about a string that has the same words, which only costs a hit.
func asksForFresh(sql string) bool {
	lower := strings.ToLower(sql)
	return strings.Contains(lower, "larder:fresh") || strings.Contains(lower, "larder: fresh")
}

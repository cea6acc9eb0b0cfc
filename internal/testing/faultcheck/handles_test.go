package faultcheck_test

import (
	"context"

	"github.com/larder-cache/larder/internal/testing/faultcheck"
)

// handleShelves reads through the cached handles, as if each were a cache.
func (s source) handleShelves() []shelf {
	onHandle := func(name string, query func(context.Context, string) ([]faultcheck.Row, error)) shelf {
		return shelf{cache: name, keys: keysOf(name, ""), get: func(ctx context.Context, id int) (faultcheck.Value, error) {
			value := faultcheck.Value{Key: keyRef(name, id), Builder: s.process, Built: now()}
			var err error
			value.Rows, err = query(ctx, value.Key)
			return value, err
		}}
	}
	return []shelf{
		onHandle("pool", func(ctx context.Context, ref string) ([]faultcheck.Row, error) {
			return queryRows(ctx, s.cached, "SELECT ref, version FROM versions WHERE ref = ANY($1) /* pool */", []string{ref, clearRef("pool")})
		}),
		onHandle("db", func(ctx context.Context, ref string) ([]faultcheck.Row, error) {
			return untilAnswered(ctx, func() ([]faultcheck.Row, error) {
				row := faultcheck.Row{Ref: ref}
				err := s.db.QueryRowContext(ctx, "SELECT version FROM versions WHERE ref = $1", ref).Scan(&row.Version)
				return []faultcheck.Row{row}, err
			})
		}),
	}
}

// nestedOnHandles adds to own the rows of the same id that the handles give.
func nestedOnHandles(own loader, handles []shelf) loader {
	return func(ctx context.Context, id int) (faultcheck.Value, error) {
		value, err := own(ctx, id)
		for _, handle := range handles {
			if err == nil {
				var part faultcheck.Value
				part, err = handle.get(ctx, id)
				value.Rows = append(value.Rows, part.Rows...)
			}
		}
		return value, err
	}
}

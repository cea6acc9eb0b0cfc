package larderpg

import (
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/larder-cache/larder/internal/postgres/pgplan"
)

// A tappedResult is a query's rows as the server sent them. It is a pgplan.Result.
type tappedResult struct {
	rows    pgplan.Rows
	formats []int16
	types   *pgtype.Map
}

func (r *tappedResult) Len() int { return len(r.rows) }

func (r *tappedResult) Text(row, field int, typ uint32) ([]byte, bool) {
	if field >= len(r.rows[row]) {
		return nil, false
	}
	return asText(r.types, typ, formatOf(r.formats, field), r.rows[row][field])
}

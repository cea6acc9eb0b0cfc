package main

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/larder-cache/larder/internal/format/ref"
)

// A refExplainer says in words what the Refs that only Larder writes stand for.
type refExplainer struct {
	pool   *pgxpool.Pool // names tables; nil if there is no database, or it has failed
	tables map[uint64]string
}

// newRefExplainer opens no connection until a table needs a name. Names are a
// courtesy, so without a usable database tables appear by their OID.
func newRefExplainer(ctx context.Context, s *settings) *refExplainer {
	pool, _ := s.openPool(ctx)
	return &refExplainer{pool: pool, tables: map[uint64]string{}}
}

func (e *refExplainer) close() {
	if e.pool != nil {
		e.pool.Close()
		e.pool = nil
	}
}

// meanings returns the meaning of each of refs that has one, or nil if none has.
func (e *refExplainer) meanings(ctx context.Context, refs []string) (meanings map[string]string) {
	for _, text := range refs {
		if ref.IsInternal(text) {
			if meanings == nil {
				meanings = map[string]string{}
			}
			meanings[text] = e.explain(ctx, text)
		}
	}
	return meanings
}

func (e *refExplainer) explain(ctx context.Context, text string) string {
	if source, ok := ref.SourceOf(text); ok {
		return "everything from " + sourceName(source)
	}
	if slots, ok := strings.CutPrefix(text, ref.LossPrefix); ok {
		return "Cluster slots " + slots + " may have lost deletes, so their entries are checked again"
	}
	source, rest, tracked := strings.Cut(text, "/")
	if !tracked || strings.HasPrefix(text, ref.TermPrefix) {
		return "for Larder's own use"
	}
	group, _, hasValues := strings.Cut(rest, ":")
	table, _, isShape := strings.Cut(group, ".")
	oid, err := strconv.ParseUint(strings.TrimPrefix(table, "t"), 10, 32)
	switch {
	case group == "schema":
		return "the schema of " + sourceName(source) + " changed"
	case group == "leader":
		return "another process now follows " + sourceName(source)
	case strings.HasPrefix(group, "f"):
		return "the functions and operators of one name in " + sourceName(source)
	case strings.HasPrefix(group, "s"):
		return "the names in one schema of " + sourceName(source)
	case err != nil:
		return "something in " + sourceName(source)
	case hasValues:
		return "the rows of " + e.tableName(ctx, oid) + " that match a query's values"
	case isShape:
		return "what one kind of query reads of " + e.tableName(ctx, oid) + ", in any row"
	}
	return e.tableName(ctx, oid) + " as a whole"
}

// sourceName takes a name from store.Head.Watermarks.
func sourceName(source string) string {
	if name, tracked := strings.CutPrefix(source, "@"); tracked {
		name, _, _ = strings.Cut(name, "+") // its format
		return "the database " + name
	}
	return strings.TrimSpace("the " + strings.Replace(source, "/", " ", 1))
}

func (e *refExplainer) tableName(ctx context.Context, oid uint64) string {
	if name, ok := e.tables[oid]; ok {
		return name
	}
	name := fmt.Sprint("table ", oid)
	if e.pool != nil {
		ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
		defer cancel()
		const sql = `SELECT coalesce((SELECT oid::regclass::text FROM pg_class WHERE oid = $1::oid), $2)`
		if err := e.pool.QueryRow(ctx, sql, uint32(oid), name).Scan(&name); err != nil {
			e.close()
		}
	}
	e.tables[oid] = name
	return name
}

// withMeaning returns a Ref, followed by its meaning if it has one.
func withMeaning(text string, meanings map[string]string) string {
	if meaning, ok := meanings[text]; ok {
		return text + " (" + meaning + ")"
	}
	return text
}

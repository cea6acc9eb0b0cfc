package larderpg

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/larder-cache/larder/internal/postgres/pgtext"
)

// writers lists the functions through which a SELECT could write, or change a setting.
type writers struct {
	generation *generation
	names      map[string]bool
}

// The body is NULL in a language that Larder does not read.
const functionsSQL = `SELECT proname, CASE WHEN lanname IN ('sql', 'plpgsql') THEN coalesce(pg_get_function_sqlbody(p.oid), prosrc) END, provolatile
	FROM pg_catalog.pg_proc p JOIN pg_catalog.pg_language l ON l.oid = prolang
	WHERE p.oid >= 16384 AND (provolatile = 'v' OR lanname IN ('sql', 'plpgsql'))`

var writingWords = []string{
	"insert", "update", "delete", "merge", "truncate", "copy", "execute", "call", "do",
	"create", "alter", "drop", "grant", "revoke", "set", "reset",
}

func (t *tracer) callsWriter(ctx context.Context, s *session, st *statement) bool {
	w, now := t.writers.Load(), s.tx.generation // an open transaction may not see a later catalog
	if now == nil {
		return true
	}
	if w == nil || w.generation.number < now.number {
		var result *pgconn.Result
		if err := s.safely(ctx, false, func() error {
			result = s.conn.PgConn().ExecParams(ctx, functionsSQL, nil, nil, nil, nil).Read()
			return result.Err
		}); err != nil {
			return true
		}
		w = &writers{now, findWriters(result.Rows)}
		t.writers.Store(w)
	}
	return slices.ContainsFunc(st.Calls, func(name string) bool { return w.names[name] })
}

// findWriters returns the functions whose bodies may write, and those that name one of them.
func findWriters(functions [][][]byte) map[string]bool {
	var found []string
	namedBy := map[string][]string{}
	for _, f := range functions {
		name, body := string(f[0]), pgtext.Split(string(f[1]))
		// One that is not volatile cannot write by itself, but it can call what does.
		if body.Has("set_config") || string(f[2]) == "v" && (f[1] == nil || slices.ContainsFunc(writingWords, body.Has)) {
			found = append(found, name)
		}
		for i, t := range body {
			if t.IsName() && body.At(i+1).Is("(") {
				namedBy[t.Text] = append(namedBy[t.Text], name)
			}
		}
	}
	names := map[string]bool{}
	for i := 0; i < len(found); i++ {
		if name := found[i]; !names[name] {
			names[name] = true
			found = append(found, namedBy[name]...)
		}
	}
	return names
}

package larderpg

import (
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/larder-cache/larder/internal/postgres/pgplan"
	"github.com/larder-cache/larder/internal/postgres/pgtext"
)

const (
	statementBytes = 8 << 20 // roughly, for all statements
	maxShownText   = 2000
)

// A statement is one text of SQL, with what its words say that it may do.
type statement struct {
	kind     pgtext.Statement
	effect   effect
	mentions []string // of a query or a write; see pgtext.Tokens.Mentions
	targets  []string // see pgtext.Tokens.Targets
	locks    bool     // it may take or release an advisory lock that outlasts its transaction

	// For cached handles.
	repeatable bool // by its words, it is one query that only reads
	sights     atomic.Int64
	repeated   atomic.Pointer[repeatedText]

	masked  func() string // without its values, if the server accepts it
	outline func() string // without its values in any case
}

// statements remembers, in bounded memory, what has been worked out about texts.
type statements struct{ texts memo[string, *statement] }

func newStatements() *statements {
	weigh := func(sql string, st *statement) int { return 2*len(sql) + 24*len(st.mentions) + 384 }
	return &statements{texts: memo[string, *statement]{limit: statementBytes, weigh: weigh}}
}

// longWrite stands for the texts, such as bulk INSERTs, that cost more to read than to wait for.
var longWrite = &statement{kind: pgtext.Statement{Writes: true}, effect: writes}

func (c *statements) get(sql string) *statement {
	if len(sql) > pgplan.MaxText && pgtext.IsPlainWrite(sql) {
		return longWrite
	}
	return c.classify(sql)
}

func (c *statements) classify(sql string) *statement {
	st, ok := c.texts.get(sql)
	if ok {
		return st
	}
	st = &statement{
		kind:    pgtext.Classify(sql),
		masked:  sync.OnceValue(func() string { return shorten(pgtext.Mask(sql)) }),
		outline: sync.OnceValue(func() string { return shorten(pgtext.Outline(sql)) }),
	}
	st.effect = effectOfText(st.kind)
	if st.kind.Plannable || st.kind.Writes {
		tokens := pgtext.Split(sql)
		st.mentions, st.targets = tokens.Mentions(), tokens.Targets()
	}
	st.locks = slices.ContainsFunc(st.mentions, isSessionLock)
	st.repeatable = st.kind.Plannable && !st.kind.Several && st.effect == 0 && !st.locks && !asksForFresh(sql) &&
		!slices.ContainsFunc(st.mentions, isCommonCatalog)
	if len(sql) <= pgplan.MaxText {
		c.texts.set(sql, st)
	}
	return st
}

// isCommonCatalog spares a migration tool's queries the planning that would show that they cannot be stored.
func isCommonCatalog(mention string) bool {
	switch mention {
	case "information_schema", "pg_class", "pg_attribute", "pg_namespace", "pg_description", "pg_constraint", "pg_index", "pg_indexes", "pg_tables":
		return true
	}
	return false
}

func isSessionLock(mention string) bool {
	return strings.HasPrefix(mention, "pg_") && strings.Contains(mention, "advisory_") && !strings.Contains(mention, "xact")
}

func shorten(text string) string {
	if len(text) > maxShownText {
		return strings.ToValidUTF8(text[:maxShownText], "") + "…"
	}
	return text
}

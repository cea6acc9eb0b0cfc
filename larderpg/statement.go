package larderpg

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/larder-cache/larder/internal/postgres/pgplan"
	"github.com/larder-cache/larder/internal/postgres/pgtext"
)

const (
	statementBytes = 32 << 20 // roughly, for all statements and plans
	planBytes      = 8 << 10  // roughly, for each table of a plan
	maxShownText   = 2000
)

// A statement is one text of SQL, with what it may do.
type statement struct {
	pgtext.Statement
	shown   func() string // without its values
	outside atomic.Uint32 // runs outside loaders
}

// statements remembers, in bounded memory, what has been worked out about texts.
type statements struct {
	texts memo[string, *statement]
	plans memo[planKey, *plan]
}

type planKey struct{ sql, meaning string }

type plan struct {
	*pgplan.Plan
	generation *generation
	confirmed  atomic.Bool
}

func newStatements() *statements {
	return &statements{
		texts: memo[string, *statement]{limit: statementBytes / 4, weigh: func(sql string, _ *statement) int { return 2*len(sql) + 256 }},
		plans: memo[planKey, *plan]{limit: statementBytes * 3 / 4, weigh: func(k planKey, p *plan) int {
			return len(k.sql) + len(k.meaning) + planBytes*(1+len(p.Shapes()))
		}},
	}
}

// plainWrite stands for the many texts that need no closer look.
var plainWrite = &statement{Statement: pgtext.Statement{Writes: true}}

func (c *statements) get(sql string) *statement {
	if pgtext.IsPlainWrite(sql) {
		return plainWrite
	}
	return c.classify(sql)
}

func (c *statements) classify(sql string) *statement {
	st, ok := c.texts.get(sql)
	if !ok {
		st = &statement{Statement: pgtext.Classify(sql), shown: sync.OnceValue(func() string { return show(sql) })}
		if len(sql) <= pgplan.MaxText {
			c.texts.set(sql, st)
		}
	}
	return st
}

func show(sql string) string {
	masked := pgtext.Mask(sql)
	if len(masked) > maxShownText {
		return strings.ToValidUTF8(masked[:maxShownText], "") + "…"
	}
	return masked
}

// plan returns the plan of sql for a session. One made in a transaction is only
// as new as the transaction, whose view of the catalog may be.
func (t *tracer) plan(ctx context.Context, s *session, id *identity, sql string) (*plan, error) {
	key := planKey{sql, id.Meaning}
	if p, ok := t.statements.plans.get(key); ok && p.generation == t.currentGeneration() {
		return p, nil
	}
	made, err := pgplan.Make(ctx, s.conn.PgConn(), sql)
	if err != nil {
		return nil, err
	}
	p := &plan{Plan: made, generation: s.tx.generation}
	if len(sql) <= pgplan.MaxText {
		t.statements.plans.set(key, p)
	}
	return p, nil
}

// confirm makes sure, once, that the leader knows the views and functions as p does. Otherwise:
//
//	migration: creates a view    here: plans, and stores    migration: replaces it
//	leader: finds a new view, which ends nothing
func (t *tracer) confirm(ctx context.Context, p *plan) error {
	if !p.Defined || p.confirmed.Load() {
		return nil
	}
	ctx, cancel := leavingTimeForQuery(ctx)
	defer cancel()
	if err := t.follower.Look(ctx); err != nil {
		return err
	}
	if p.generation != t.currentGeneration() {
		return refusal("the schema has just changed; a later load will be stored")
	}
	p.confirmed.Store(true)
	return nil
}

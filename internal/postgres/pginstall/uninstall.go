package pginstall

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"
)

// Uninstall takes tables out of the publication and puts back their replica
// identity. With none named it does so for all, and drops the publication.
func Uninstall(ctx context.Context, db DB, tables []string, dryRun bool) (Plan, error) {
	return planner(func(ctx context.Context, tx pgx.Tx, s State) (Plan, error) {
		named, err := resolve(ctx, tx, tables)
		if err != nil || !s.Installed {
			return Plan{}, err
		}
		return planUninstall(s, len(tables) == 0, named), nil
	}).run(ctx, db, dryRun)
}

func planUninstall(s State, all bool, named map[uint32]bool) Plan {
	var p Plan
	changes := s.record.changes(s.Tables)
	for _, t := range s.Tables {
		c, changed := changes[t.OID]
		if !all && !named[t.OID] || !t.published && !changed {
			continue
		}
		statements := []string{unpublish(t.Name)}
		if changed && c.Before != t.identity {
			if why := t.whyNotBack(c); why != "" {
				p.Notes = append(p.Notes, fmt.Sprintf("%s keeps its present replica identity, since %s.", t.Name, why))
			} else {
				statements = append(statements, c.Before.clause(t.Name, c.Index))
			}
		}
		delete(changes, t.OID)
		p.steps = append(p.steps, step{t.Name, block(statements...)})
		t.Followed, t.Problem = false, ""
		p.Tables = append(p.Tables, t)
	}
	if all {
		p.last = []string{"DROP PUBLICATION IF EXISTS " + Publication}
	} else if p.steps != nil {
		p.last = []string{recordSQL(changes, s.Tables)}
	}
	return p
}

// whyNotBack says why a change cannot be undone, or returns "".
func (t Table) whyNotBack(c change) string {
	switch {
	case c.Before == byIndex && !slices.Contains(t.indexes, c.Index):
		return "the index that it used is gone"
	case !t.publishedElsewhere:
		return ""
	case c.Before == byNothing, c.Before == byPrimaryKey && !t.primaryKey, c.Before == byWholeRow && t.whyNotFull() != "":
		return "another publication has it, and UPDATE would fail"
	}
	return ""
}

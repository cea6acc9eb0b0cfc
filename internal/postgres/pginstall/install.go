package pginstall

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
)

// Options say what to install.
type Options struct {
	// Tables are named as in SQL. None means all that can be followed; those that
	// are followed already then keep their identity.
	Tables []string

	// OnKey names tables to follow without logging their old rows whole.
	OnKey []string

	DryRun bool // only plan
}

// Install publishes tables. If it fails part of the way, running it again finishes the job.
func Install(ctx context.Context, db DB, opts Options) (Plan, error) {
	return planner(func(ctx context.Context, tx pgx.Tx, s State) (Plan, error) {
		named, err := resolve(ctx, tx, slices.Concat(opts.Tables, opts.OnKey))
		if err != nil {
			return Plan{}, err
		}
		onKey, err := resolve(ctx, tx, opts.OnKey)
		if err != nil {
			return Plan{}, err
		}
		return planInstall(s, len(opts.Tables) == 0, named, onKey)
	}).run(ctx, db, opts.DryRun)
}

func planInstall(s State, all bool, named, onKey map[uint32]bool) (Plan, error) {
	p := Plan{first: s.publicationSteps()}
	changes := s.record.changes(s.Tables)
	recordIsOld := s.comment == ""
	for _, t := range s.Tables {
		if !all && !named[t.OID] {
			continue
		}
		keepKey := onKey[t.OID] || !named[t.OID] && t.published && t.hasKey()
		id, err := t.choose(keepKey)
		sound := t.published && !t.filtered && id == t.identity
		if err == nil && !sound && !t.owned {
			err = errors.New("this role does not own it")
		}
		if err != nil {
			if named[t.OID] {
				return Plan{}, fmt.Errorf("table %s cannot be followed: %w", t.Name, err)
			}
			if t.WritesFail && t.owned {
				p.steps = append(p.steps, step{t.Name, block(unpublish(t.Name))})
			}
			t.Followed, t.Problem = false, err.Error()
			p.Tables = append(p.Tables, t)
			continue
		}
		if _, recorded := changes[t.OID]; id != t.identity && !recorded {
			changes[t.OID], recordIsOld = change{t.OID, t.Name, t.identity, t.index}, true
		}
		if !sound {
			p.steps = append(p.steps, step{t.Name, t.publish(id)})
		}
		if why := t.whyNotFull(); why != "" {
			p.Notes = append(p.Notes, fmt.Sprintf("%s stays on its key, since %s.", t.Name, why))
		}
		t.Followed, t.Full, t.Problem, t.WritesFail = true, id == byWholeRow, "", false
		p.Tables = append(p.Tables, t)
	}
	if recordIsOld {
		p.first = append(p.first, recordSQL(changes, s.Tables))
	}
	p.Notes = append(p.Notes, costNotes(p.Tables)...)
	return p, nil
}

// publicationSteps returns what makes the publication, or mends its options.
func (s State) publicationSteps() []string {
	options := "publish = 'insert, update, delete, truncate', publish_via_partition_root = false"
	alter := "ALTER PUBLICATION " + Publication + " SET (" + options + ")"
	// The server decides, so that a printed script suits any version.
	generated := "IF current_setting('server_version_num')::int >= 180000 THEN\n    ALTER PUBLICATION " + Publication +
		" SET (publish_generated_columns = stored);\n  END IF"
	switch {
	case !s.Installed:
		return []string{block("IF NOT EXISTS (SELECT FROM pg_catalog.pg_publication WHERE pubname = '"+Publication+"') THEN\n"+
			"    CREATE PUBLICATION "+Publication+" WITH ("+options+");\n  END IF", generated)}
	case !s.whole || s.version >= 18_00_00 && !s.generated:
		return []string{block(alter, generated)}
	}
	return nil
}

// publish returns the statement that sets the table's identity and then publishes it.
func (t Table) publish(id identity) string {
	// Either lock waits out open writers. Without that:
	//   writer: UPDATE       here: ADD TABLE, COMMIT       writer: COMMIT, which is never streamed
	statements := []string{"LOCK TABLE ONLY " + t.Name + " IN SHARE ROW EXCLUSIVE MODE"}
	if id != t.identity {
		statements[0] = id.clause(t.Name, t.index)
	}
	if t.filtered {
		statements = append(statements, unpublish(t.Name))
	}
	return block(append(statements,
		"IF NOT "+isPublished(t.Name)+" THEN\n    ALTER PUBLICATION "+Publication+" ADD TABLE ONLY "+t.Name+";\n  END IF")...)
}

// costNotes names the tables for which whole old rows add most to the WAL.
func costNotes(tables []Table) []string {
	const most = 5
	costly := slices.DeleteFunc(slices.Clone(tables), func(t Table) bool { return !t.Followed || !t.Full || t.ToastBytes == 0 })
	if len(costly) == 0 {
		return nil
	}
	slices.SortStableFunc(costly, func(a, b Table) int { return cmp.Compare(b.ToastBytes, a.ToastBytes) })
	var names []string
	for _, t := range costly[:min(len(costly), most)] {
		names = append(names, fmt.Sprintf("%s (%d kB)", t.Name, t.ToastBytes>>10))
	}
	return []string{"Each UPDATE and DELETE now logs the row's large values too, which costs most in " +
		strings.Join(names, ", ") + "; --on-key TABLE avoids that."}
}

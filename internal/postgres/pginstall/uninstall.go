package pginstall

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
)

// Uninstall takes tables out of the publication, keeps them out, and puts back their replica identity.
// With none named it does so for all, and drops the event triggers, the functions and the publications.
func Uninstall(ctx context.Context, db DB, tables []string, dryRun bool) (p Plan, err error) {
	named, err := resolve(ctx, db, tables)
	if err != nil {
		return Plan{}, err
	}
	err = inspect(ctx, db, func(tx pgx.Tx, in installation) (err error) {
		if in.published || in.leftovers {
			p, err = planUninstall(ctx, tx, in, named)
		}
		return err
	})
	if err != nil || dryRun {
		return p, err
	}
	return p, p.run(ctx, db)
}

func planUninstall(ctx context.Context, tx pgx.Tx, in installation, named []namedTable) (p Plan, err error) {
	if !in.mine {
		return Plan{}, fmt.Errorf("role %s owns publication %s; uninstall as that role", in.owner, Publication)
	}
	all, members := len(named) == 0, membersOf(named)
	next := in.record.clone()
	for _, t := range named {
		next.choose(t, followNot)
	}
	if all {
		var tables []uint32
		if err := tx.QueryRow(ctx, "SELECT ARRAY(SELECT oid FROM pg_class WHERE relkind = 'r' AND oid >= 16384)", unprepared).Scan(&tables); err != nil {
			return Plan{}, err
		}
		for _, oid := range tables {
			next.set(oid, followNot)
		}
	}
	findings, err := survey{record: next, role: in.user}.run(ctx, tx)
	if err != nil {
		return Plan{}, err
	}
	for _, f := range findings {
		if !all && !members[f.oid] || !f.published && !f.madeFull && !f.marked {
			continue
		}
		if f.madeFull && !f.owned {
			return Plan{}, fmt.Errorf("role %s does not own table %s, so it cannot put back its replica identity; uninstall as a role that does", in.user, f.name)
		}
		if f.cannotGoBack {
			p.Notes = append(p.Notes, f.name+" keeps its present replica identity, since another publication has it, and UPDATE would fail.")
		}
		p.steps = append(p.steps, uninstallStep(f))
		p.Tables = append(p.Tables, Table{OID: f.oid, Name: f.name, Full: f.nextFull, ToastBytes: f.toastBytes})
	}

	// Upkeep stops first, or it would put the tables back.
	if all {
		p.first = []string{"DO $$\nDECLARE\n    functions pg_catalog.text;\nBEGIN" + dropFunctionsSQL + "\nEND\n$$"}
		p.last = []string{"DROP PUBLICATION IF EXISTS " + Publication + ", " + fullPublication}
	} else if in.upkeep != ByNobody && in.published {
		remember, differs, err := next.rememberSQL(ctx, tx, in.record)
		if err != nil {
			return Plan{}, err
		}
		if differs {
			p.first = []string{remember}
		}
	}
	return p, nil
}

// uninstallStep returns a step that needs none of Larder's functions, since an installation may lack them.
func uninstallStep(f finding) step {
	block := func(wait, patience time.Duration) string {
		statements := []string{unpublish(Publication, f.name)}
		if f.marked && !f.mark {
			statements = append(statements, unpublish(fullPublication, f.name))
		}
		if f.alterIdentity != "" {
			statements = append(statements, fmt.Sprintf("SET LOCAL lock_timeout = %d", min(wait, stall).Milliseconds()), f.alterIdentity)
		}
		return "DO " + dollarQuote(fmt.Sprintf(retryTemplate,
			patience.Milliseconds(), wait.Milliseconds(), strings.Join(statements, ";\n      "), pause.Milliseconds()))
	}
	return step{
		table:  f.name,
		script: block(vacuumWait, patience),
		attempt: func(ctx context.Context, db DB, wait time.Duration) (bool, error) {
			err := execAll(ctx, db, []string{block(wait, 0)})
			if sqlState(err) == lockNotAvailable {
				return false, nil
			}
			return err == nil, err
		},
	}
}

// retryTemplate runs statements until they get their locks, and leaves lock_timeout as it was.
const retryTemplate = `
DECLARE
  deadline timestamptz := clock_timestamp() + '%d ms';
  timeout text := current_setting('lock_timeout');
BEGIN
  LOOP
    BEGIN
      SET LOCAL lock_timeout = %d;
      %s;
      EXIT;
    EXCEPTION WHEN lock_not_available THEN
      IF clock_timestamp() > deadline THEN RAISE; END IF;
      PERFORM pg_sleep_for('%d ms');
    END;
  END LOOP;
  PERFORM set_config('lock_timeout', timeout, true);
END
`

func unpublish(publication, table string) string {
	return "IF EXISTS (SELECT FROM pg_catalog.pg_publication_rel r JOIN pg_catalog.pg_publication p ON p.oid = r.prpubid\n" +
		"                  WHERE p.pubname = '" + publication + "' AND r.prrelid = " + dollarQuote(table) + "::regclass) THEN\n" +
		"        ALTER PUBLICATION " + publication + " DROP TABLE ONLY " + table + ";\n      END IF"
}

package pginstall

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
)

// Options say what to install. Tables are named as in SQL, and each stands for its partitions
// and children too, present and future.
type Options struct {
	// Tables are the ones to follow. None means all that can be followed, and those made
	// later; those that are followed on their key already then stay on it.
	Tables []string

	// OnKey names tables to follow without logging their old rows whole.
	OnKey []string

	// Full names tables whose old rows are logged whole even if they hold large values.
	Full []string

	DryRun bool // only plan
}

// A request is Options with its tables found.
type request struct {
	all                 bool
	tables, onKey, full []namedTable
}

// Install publishes tables. If it fails part of the way, running it again finishes the job.
func Install(ctx context.Context, db DB, opts Options) (p Plan, err error) {
	r, err := opts.resolve(ctx, db)
	if err != nil {
		return Plan{}, err
	}
	err = inspect(ctx, db, func(tx pgx.Tx, in installation) (err error) {
		p, err = r.plan(ctx, tx, in)
		return err
	})
	if err != nil || opts.DryRun {
		return p, err
	}
	return p, p.run(ctx, db)
}

func (o Options) resolve(ctx context.Context, db DB) (request, error) {
	named, err := resolve(ctx, db, slices.Concat(o.Tables, o.OnKey, o.Full))
	if err != nil {
		return request{}, err
	}
	firstOnKey, firstFull := len(o.Tables), len(o.Tables)+len(o.OnKey)
	r := request{all: len(o.Tables) == 0, tables: named[:firstOnKey], onKey: named[firstOnKey:firstFull], full: named[firstFull:]}
	for i, t := range r.full {
		if slices.ContainsFunc(r.onKey, func(other namedTable) bool { return other.oid == t.oid }) {
			return request{}, fmt.Errorf("table %q cannot be both on its key and FULL; name it once", o.Full[i])
		}
	}
	return r, nil
}

// applyTo returns a record with the request's choices.
func (r request) applyTo(was record) record {
	next := was.clone()
	if r.all {
		next.All = true
		for oid, e := range next.Tables {
			if e.Follow == followNot {
				next.set(oid, "")
			}
		}
	}
	type named struct {
		table namedTable
		how   choice
	}
	var choices []named
	add := func(tables []namedTable, how choice) {
		for _, t := range tables {
			choices = append(choices, named{t, how})
		}
	}
	add(r.tables, followAnyhow)
	add(r.onKey, followOnKey)
	add(r.full, followFull)
	// Parents come first, so that a choice for one of their partitions stands.
	slices.SortStableFunc(choices, func(a, b named) int { return cmp.Compare(len(a.table.ancestors), len(b.table.ancestors)) })
	for _, c := range choices {
		next.choose(c.table, c.how)
	}
	return next
}

// survey returns the findings under a record, once the tables that may hold large values have been measured.
func (r request) survey(ctx context.Context, tx pgx.Tx, s survey, named map[uint32]bool) ([]finding, error) {
	const unpublished = `SELECT ARRAY(SELECT oid FROM pg_class WHERE $1::bool AND relkind = 'r' AND oid >= 16384 EXCEPT
		SELECT prrelid FROM pg_publication_rel r JOIN pg_publication p ON p.oid = r.prpubid WHERE pubname = '` + Publication + `')`
	if err := tx.QueryRow(ctx, unpublished, unprepared, r.all).Scan(&s.installing); err != nil {
		return nil, err
	}
	for oid := range named {
		s.installing = append(s.installing, oid)
	}
	findings, err := s.run(ctx, tx)
	if err != nil {
		return nil, err
	}
	for _, f := range findings {
		if !f.mayBeLarge() {
			continue
		}
		large, err := isLarge(ctx, tx, f.oid)
		if err != nil {
			return nil, fmt.Errorf("table %s: %w", f.name, err)
		}
		if large {
			s.large = append(s.large, f.oid)
		}
	}
	if s.large == nil {
		return findings, nil
	}
	return s.run(ctx, tx)
}

func (r request) plan(ctx context.Context, tx pgx.Tx, in installation) (p Plan, err error) {
	next := r.applyTo(in.record)
	named := membersOf(slices.Concat(r.tables, r.onKey, r.full))
	findings, err := r.survey(ctx, tx, survey{record: next, role: in.user}, named)
	if err != nil {
		return Plan{}, err
	}
	if err := r.check(findings, named, in.mine); err != nil {
		return Plan{}, err
	}
	if !in.mine {
		return r.planAsGuest(findings, named, in)
	}
	upgrading := false
	for _, f := range findings {
		switch {
		case !f.needsWork:
		case named[f.oid]:
			p.steps = append(p.steps, installStep(f, "named"))
		case r.all:
			p.steps = append(p.steps, installStep(f, "install"))
		default:
			p.steps = append(p.steps, installStep(f, "upkeep"))
		}
		upgrading = upgrading || f.madeFull && !f.marked && f.needsWork
		if r.all || named[f.oid] {
			p.report(f)
		}
	}
	p.Notes = append(p.Notes, costNotes(p.Tables)...)

	setUp, err := needsSetUp(ctx, tx, in)
	if err != nil {
		return Plan{}, err
	}
	if setUp {
		p.first = setUpSQL()
	}
	remember, differs, err := next.rememberSQL(ctx, tx, in.record)
	if setUp || differs || in.format < format {
		p.first = append(p.first, remember)
	}
	if upgrading { // the record can now forget the tables that fullPublication lists
		p.last = []string{"SELECT larder_tracking.remember(false, '{}'::jsonb)"}
	}
	return p, err
}

// check returns an error if a table cannot be followed as the user named it.
func (r request) check(findings []finding, named map[uint32]bool, mine bool) error {
	onKey, full := membersOf(r.onKey), membersOf(r.full)
	for _, f := range findings {
		switch {
		case !named[f.oid], f.followed && (!mine || !f.owned):
		case f.refusal != "":
			return fmt.Errorf("table %s cannot be followed: %s", f.name, f.refusal)
		case onKey[f.oid] && !full[f.oid] && !f.hasKey:
			return fmt.Errorf("table %s cannot be followed: it has no primary key to be left on, or another publication needs FULL", f.name)
		}
	}
	return nil
}

// planAsGuest is for a role that may not change the installation, such as an application's that calls
// Install at each start after a superuser has installed. It is content if its tables are followed.
func (r request) planAsGuest(findings []finding, named map[uint32]bool, in installation) (p Plan, err error) {
	for _, f := range findings {
		if !r.all && !named[f.oid] {
			continue
		}
		if f.refusal == "" && !f.followed {
			return Plan{}, fmt.Errorf("table %s is not followed, and role %s owns publication %s; install as that role", f.name, in.owner, Publication)
		}
		p.Tables = append(p.Tables, f.now())
	}
	p.Notes = []string{fmt.Sprintf("Nothing was changed, since role %s owns the installation.", in.owner)}
	return p, nil
}

func needsSetUp(ctx context.Context, tx pgx.Tx, in installation) (bool, error) {
	current, err := hasFunctions(ctx, tx)
	if err != nil || !current || !in.whole || in.upkeep == ByNobody {
		return true, err
	}
	if in.upkeep == ByTrigger {
		return false, nil
	}
	return mayMakeTrigger(ctx, tx)
}

// installStep returns the step that calls the function change, whose comment explains the causes.
func installStep(f finding, cause string) step {
	return step{
		table:  f.name,
		script: fmt.Sprintf("SELECT larder_tracking.install(%s::regclass, '%s'::text)", dollarQuote(f.name), cause),
		attempt: func(ctx context.Context, db DB, wait time.Duration) (done bool, err error) {
			const sql = "SELECT larder_tracking.attempt($1::oid, $2::text, $3::int) = 'done'"
			err = transact(ctx, db, func(tx pgx.Tx) error {
				return tx.QueryRow(ctx, sql, unprepared, f.oid, cause, wait.Milliseconds()).Scan(&done)
			})
			return done, err
		},
	}
}

// report adds a table as the plan leaves it.
func (p *Plan) report(f finding) {
	t := Table{OID: f.oid, Name: f.name, Followed: f.publish, Full: f.nextFull, ToastBytes: f.toastBytes}
	if !f.publish {
		t.Problem = f.refusal
	}
	p.Tables = append(p.Tables, t)
	if f.publish && !f.nextFull && f.forKey != "" {
		p.Notes = append(p.Notes, fmt.Sprintf("%s stays on its key, since %s.", f.name, f.forKey))
	}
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
	return []string{"Each UPDATE and DELETE now logs the row's long values too, which costs most in " +
		strings.Join(names, ", ") + "; --on-key TABLE avoids that."}
}

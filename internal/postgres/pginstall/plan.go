package pginstall

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"
)

// A Plan is the SQL that an installation or removal needs in a database as it is now.
type Plan struct {
	// Tables are those that the plan is about, as it leaves them. One with a
	// Problem is passed over.
	Tables []Table

	// Notes say what the user should know, one sentence each.
	Notes []string

	// All may be repeated. The statements of first are one transaction, as is each step, and then those of last.
	first, last []string
	steps       []step
}

// A step changes one table.
type step struct {
	table  string
	script string // the step as a statement that tries for as long as patience

	// attempt tries once, and reports whether it got its locks, for each of which it waits no longer than wait.
	attempt func(ctx context.Context, db DB, wait time.Duration) (done bool, err error)
}

// Script returns the plan as SQL, or "" if there is nothing to do.
func (p Plan) Script() string {
	var script strings.Builder
	write := func(statements ...string) {
		for _, sql := range statements {
			script.WriteString(sql + ";\n")
		}
	}
	write(p.first...)
	for _, s := range p.steps {
		write(s.script)
	}
	write(p.last...)
	return script.String()
}

func (p Plan) run(ctx context.Context, db DB) error {
	if err := execAll(ctx, db, p.first); err != nil {
		return explain(err)
	}
	steps, progress := p.steps, time.Now()
	for len(steps) > 0 {
		busy, err := attemptAll(ctx, db, steps, vacuumWait)
		if err != nil {
			return explain(err)
		}
		if len(busy) == 0 {
			break
		}
		if len(busy) < len(steps) {
			progress = time.Now()
		}
		if time.Since(progress) > patience {
			return fmt.Errorf("open transactions kept %s locked for %v; the other tables are done, and running this again finishes the job",
				tablesOf(busy), patience)
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pause):
		}
		steps = slices.Concat(busy[1:], busy[:1]) // another table gets the longer wait
	}
	return explain(execAll(ctx, db, p.last))
}

// attemptAll tries each step once, and returns those whose table was in use. After the first of them it hardly
// waits, since a statement that needs several of the tables, as partitions, would queue behind each wait in turn.
func attemptAll(ctx context.Context, db DB, steps []step, wait time.Duration) (busy []step, err error) {
	for _, s := range steps {
		done, err := s.attempt(ctx, db, wait)
		if err != nil {
			return nil, fmt.Errorf("table %s: %w", s.table, err)
		}
		if !done {
			busy = append(busy, s)
			wait = time.Millisecond
		}
	}
	return busy, nil
}

func tablesOf(steps []step) string {
	names := make([]string, len(steps))
	for i, s := range steps {
		names[i] = s.table
	}
	return strings.Join(names, ", ")
}

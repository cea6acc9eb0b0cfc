// Package doctor examines a namespace from outside, for the larder command. It
// writes nothing to Redis or PostgreSQL.
package doctor

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/larder-cache/larder/internal/redis/store"
)

// Status is the outcome of a check.
type Status string

// These are part of the command's JSON.
const (
	OK        Status = "ok"
	Warning   Status = "warning"
	Failed    Status = "failed"
	Unchecked Status = "unchecked" // the server would not say
)

// A Finding is the outcome of one check. Its text is not yet safe for a terminal.
type Finding struct {
	Check  string `json:"check"`
	Server string `json:"server"` // set for one primary of a Cluster
	Status Status `json:"status"`
	Detail string `json:"detail"`
	Advice string `json:"advice"`
}

func found(status Status, format string, args ...any) Finding {
	return Finding{Status: status, Detail: fmt.Sprintf(format, args...)}
}

func (f Finding) advise(format string, args ...any) Finding {
	f.Advice = fmt.Sprintf(format, args...)
	return f
}

// A Patient is what there is to examine.
type Patient struct {
	Redis        Namespace
	Postgres     *pgxpool.Pool // nil if there is none
	LegacyTables []string
}

// Examine runs every check that applies.
func Examine(ctx context.Context, p Patient) []Finding {
	e := &exam{Patient: p}
	if e.add("redis.connection", e.redisConnection(ctx)) != Failed {
		names, err := e.journalNames(ctx)
		e.checkServers(ctx, len(names) > 0)
		e.add("redis.rights", e.redisRights(ctx, len(names) > 0))
		e.checkLog(ctx)
		if err != nil {
			e.add(journalCheck, e.unanswered(err))
		}
		for _, name := range names {
			e.checkJournal(ctx, name)
		}
	}
	if p.Postgres != nil {
		e.checkPostgres(ctx)
	}
	e.checkRelay()
	return e.findings
}

// An exam holds the findings so far, and what later checks need from earlier ones.
type exam struct {
	Patient
	findings []Finding

	head       store.Head // its Epoch is 0 unless there is a log
	needsRelay bool
}

func (e *exam) add(check string, f Finding) Status {
	f.Check = check
	e.findings = append(e.findings, f)
	return f.Status
}

// overdue is how long work may wait for a relay or a flusher before it is reported.
const overdue = 30 * time.Second

func micros(n int64) time.Duration { return rounded(time.Duration(n) * time.Microsecond) }

func rounded(d time.Duration) time.Duration {
	if d >= 10*time.Second {
		return d.Round(time.Second)
	}
	return d.Round(time.Millisecond)
}

package larderpg

import (
	"context"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/postgres/pgplan"
	"github.com/larder-cache/larder/internal/postgres/pgshape"
)

// An execution is a reading as its plan sees it. It is a pgplan.Run.
type execution struct {
	ctx     context.Context
	reading *reading
	session *session

	lacksArgument bool // the plan has asked for one that is not known

	probedAt      clock.Time // when its first probe was sent, or 0
	probedTooSoon bool       // a shape was registered after that, and has missed what changed in between
}

const errTooEarly = refusal("it may have read rows from before Larder followed them; a later load will be stored")

// resolve resolves the plan, and once more if the first probe came too soon. Otherwise:
//
//	here: probes    writer: gives a row another key to join by    here: registers the row's shape, and queries
//	writer: changes the row with that key, which the probe did not find
func (e *execution) resolve() (*pgplan.Resolution, error) {
	r := e.reading
	for range 2 {
		e.probedAt, e.probedTooSoon = 0, false
		resolved, err := r.plan.Resolve(e, r.keys, r.load.Room()-spareDependencies)
		if !e.probedTooSoon {
			return resolved, err
		}
	}
	return nil, errTooEarly
}

// Register also makes sure that the query sees the commits from before the shapes were registered.
func (e *execution) Register(shapes []pgshape.Shape) error {
	r, follower := e.reading, e.reading.tracer.follower
	ctx, cancel := leavingTimeForQuery(e.ctx)
	defer cancel()
	if err := follower.Register(ctx, shapes...); err != nil {
		return err
	}
	e.probedTooSoon = e.probedTooSoon || e.probedAt != 0 && follower.RegisteredAt(shapes...) > e.probedAt
	if len(shapes) == 0 || r.snapshotAt == clock.Never && !r.onStandby {
		return nil
	}
	registered := follower.RegisteredAt(shapes...)
	if registered > r.snapshotAt {
		return errTooEarly
	}
	return r.requireReplayed(e.ctx, e.session, registered)
}

func (e *execution) Argument(n int) ([]byte, bool) {
	q, params := &e.reading.query, e.reading.plan.Params
	if q.argumentCount() != len(params) {
		return nil, false
	}
	text, known := q.argument(e.session.conn.TypeMap(), n-1, params[n-1])
	e.lacksArgument = e.lacksArgument || !known
	return text, known
}

// whyVaries says why the result may change with no write, or returns "".
func (e *execution) whyVaries(resolved *pgplan.Resolution) string {
	if resolved.Varies != "" {
		return resolved.Varies
	}
	for _, n := range e.reading.plan.TimeParams {
		if text, known := e.Argument(n); !known || pgplan.HasRelativeTime(string(text)) {
			return "its argument $" + strconv.Itoa(n) + " may be a time such as 'now'"
		}
	}
	return ""
}

func (e *execution) CanProbe() bool { return e.reading.sentAt == 0 }

func (e *execution) SeesResult() bool { return e.reading.mayTap }

// CanSendAlong is false behind a pooler, which may not expect a statement before the last is answered.
func (e *execution) CanSendAlong(probe pgplan.Probe) bool {
	s := e.session
	return s.probes[probe.SQL] != "" && s.identity != nil && !s.identity.pooled && !e.lacksArgument && !e.reading.onStandby &&
		s.tap.canTakeRider() && s.borrow(e.ctx).NeedsNoLimits(probe)
}

// maxPreparedProbes bounds those of one connection.
const maxPreparedProbes = 128

func (e *execution) Probe(probe pgplan.Probe) (pgplan.Rows, bool) {
	s, sql := e.session, probe.SQL
	if e.probedAt == 0 {
		e.probedAt = s.now()
	}
	name, isNew := s.probes[sql], false
	// Only this mode says that prepared statements work, which behind a pooler they may not.
	if name == "" && s.mode == pgx.QueryExecModeCacheStatement && s.probeCount < maxPreparedProbes {
		s.probeCount++
		name, isNew = "larder_"+pgshape.Detail([]byte(sql), []byte(strconv.Itoa(s.probeCount))), true
		s.probes[sql] = name
	}
	rows, err := s.borrow(e.ctx).Probe(e.ctx, probe, name, isNew)
	if err != nil {
		delete(s.probes, sql) // DISCARD ALL or a new schema may have spoiled it
	}
	return rows, err == nil
}

// timeToSpare is how long one step of tracking may take: a quarter of what ctx has left.
func timeToSpare(ctx context.Context) time.Duration {
	const longest = 5 * time.Second
	if deadline, ok := ctx.Deadline(); ok {
		return min(longest, time.Until(deadline)/4)
	}
	return longest
}

// leavingTimeForQuery limits a wait. It is not for SQL on the query's connection, which
// pgx would close when the context ended.
func leavingTimeForQuery(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, timeToSpare(ctx))
}

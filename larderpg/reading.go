package larderpg

import (
	"context"
	"iter"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/postgres/pgplan"
	"github.com/larder-cache/larder/internal/postgres/pgshape"
	"github.com/larder-cache/larder/internal/read/scope"
)

// spareDependencies is how many of an entry's dependencies values leave free, for
// later queries' tables and for the loader's own.
const spareDependencies = 1024

// A reading is one run of a query by a loader. It is resolved to dependencies before the
// query is sent, and settled, which gives them to the entry, as soon as nothing could
// make them narrower. It is finished, and counted, when the query ends.
type reading struct {
	tracer    *tracer
	load      *scope.Scope
	options   options
	statement *statement
	query     query
	timing    timing
	trail     *scope.Trail // of its request

	sentAt     clock.Time // 0 while the query has not been sent
	snapshotAt clock.Time // the query may miss commits from this moment on; clock.Never if its snapshot is still to be taken
	onStandby  bool
	plan       *pgplan.Plan
	pathGroups []string // of its session
	keys       []string // under PerKey

	mayTap                    bool         // it is the only query that the connection is about to send
	wantsRows, wantsArguments bool         // from the tap
	along                     string       // the text of the probe that goes along with it, or ""
	loaderReturned            *atomic.Bool // see refuseIfAwaited

	mu      sync.Mutex // protects what follows, since the loader may return while the query runs
	found   resolution
	settled bool
	refusal error
}

// A resolution is what a query's result rests on.
type resolution struct {
	dependencies  []pgplan.Dependency
	resolved      *pgplan.Resolution  // which can narrow them
	shadowed      []pgplan.Dependency // those of them that it does not know of
	varies        string              // why it may change with no write, or ""
	lacksArgument bool                // it is wider than it would be if all arguments were known
}

// follow resolves the reading. If mayTap, it is the only query that the connection is about to send.
func (r *reading) follow(ctx context.Context, s *session, mayTap bool) {
	if !s.tap.connected() {
		r.refuse(private(reasonNoTap))
		return
	}
	r.mayTap = mayTap
	if err := r.resolve(ctx, s); err != nil {
		r.refuse(err)
		return
	}
	r.wantsArguments = mayTap && r.found.lacksArgument
	r.wantsRows = r.found.resolved.CanNarrow()
	if !r.wantsArguments && !r.wantsRows {
		r.settle(r.found, nil)
		return
	}
	if r.wantsArguments {
		s.tap.keepSent()
	}
	if r.wantsRows {
		s.tap.keepReceived()
	}
	found := r.found
	if probe := found.resolved.Along; probe != nil && s.tap.canTakeRider() {
		r.along = probe.SQL
		s.tap.rider, _ = newRider(s.probes[probe.SQL], probe.Args) // with none, the dependencies stay wide
	}
	r.load.OnFinish(func(context.Context) { r.settle(found, nil) }) // the loader may leave its rows open
}

func (r *reading) resolve(ctx context.Context, s *session) error {
	id, err := r.checkSession(ctx, s)
	if err != nil {
		return err
	}
	t := r.tracer
	attempt, isNew, err := t.plan(ctx, s, id, r.query.sql)
	if err != nil {
		return failedPlanning(err)
	}
	r.plan, r.pathGroups = attempt.plan, id.pathGroups
	switch {
	case r.plan.PerSession != "" && r.options&sessionInKey == 0:
		return perSession(r.plan.PerSession, r.options)
	case r.plan.Unfollowable != "":
		return r.unplanned(r.plan.Unfollowable)
	}
	if err := t.confirm(ctx, attempt); err != nil {
		return err
	}
	if r.options&perKey != 0 {
		r.keys = r.load.IDs()
	}
	r.found, err = r.findDependencies(ctx, s, id)
	// Planning takes several round trips, and may have seen parts of two schemas.
	if err == nil && (isNew || r.sentAt != 0) && s.tx.generation != t.currentGeneration() {
		return errSchemaChanged
	}
	return err
}

// unplanned refuses a result whose plan does not show all that it reads. It may rest on
// its caller's role or settings.
func (r *reading) unplanned(reason string) error {
	if r.options&sessionInKey != 0 {
		return refusal(reason)
	}
	return private(reason)
}

// checkSession returns the session's identity, if its text and its server let the query be followed.
func (r *reading) checkSession(ctx context.Context, s *session) (*identity, error) {
	conn, kind := s.conn.PgConn(), r.statement.kind
	switch {
	case kind.Writes:
		return nil, r.unplanned(reasonWrites)
	case kind.Several:
		return nil, private("it is several statements in one text")
	case !kind.Plannable:
		return nil, private("it is not a SELECT")
	case conn.TxStatus() == 'E':
		return nil, refusal("its transaction has failed")
	case !s.speaksUTF8() || conn.ParameterStatus("standard_conforming_strings") != "on":
		return nil, private("its connection needs client_encoding = UTF8 and standard_conforming_strings = on")
	}
	began := r.load.Began()
	id, err := s.identify(ctx, began)
	if err != nil {
		return nil, failedPlanning(err)
	}
	if id.Server.Database != r.tracer.follower.Database() {
		return nil, r.unplanned("its connection is to another database than the tracker's")
	}
	if s.differsByCaller(id) && r.options&(sessionInKey|byHandle) == 0 {
		return nil, private("its role, search_path, time zone or the like was set after connecting, so its result may differ " +
			"between callers; set it in the URL or in a pgxpool's AfterConnect, or if the key tells callers apart, use larderpg.SessionInKey")
	}

	r.snapshotAt, r.onStandby = clock.Never, id.Server.Standby
	if r.sentAt != 0 {
		r.snapshotAt = r.sentAt
	}
	if s.inTransaction() && (s.tx.snapshot || id.Snapshot) {
		r.snapshotAt = s.tx.began
	}
	if r.onStandby { // it plans the query too, so it must have the present schema
		return id, r.requireReplayed(ctx, s, max(began.Add(-r.load.SourceLag()), r.tracer.currentGeneration().since))
	}
	primary, err := r.tracer.primary.identify(ctx)
	if err != nil {
		return nil, r.unplanned(err.Error())
	}
	if id.Server != primary.server {
		return nil, r.unplanned("its connection is to another server than the tracker's")
	}
	return id, nil
}

// requireReplayed returns nil if the query runs on the primary, or on a standby that has
// every commit from before needed. What a standby replays after the snapshot does not count.
func (r *reading) requireReplayed(ctx context.Context, s *session, needed clock.Time) error {
	switch {
	case !r.onStandby || s.replay.until >= needed:
		return nil
	case r.snapshotAt != clock.Never:
		return errStandbyBehind
	}
	return r.tracer.awaitReplay(ctx, s, r.load, needed)
}

func (r *reading) findDependencies(ctx context.Context, s *session, id *identity) (resolution, error) {
	e := &execution{ctx: ctx, reading: r, session: s}
	resolved, err := e.resolve()
	if err != nil {
		return resolution{}, err
	}
	// A pooler shares prepared statements between its clients, so their age is not known.
	shared := id.pooled && s.mode == pgx.QueryExecModeCacheStatement
	var shadowed []pgplan.Dependency
	if r.plan.Shadows() && (shared || s.tap.preparedBefore(r.query.sql, r.tracer.currentGeneration().since)) {
		shadowed, err = r.plan.ResolveShadowed(e)
		if err != nil {
			return resolution{}, err
		}
	}
	varies := e.whyVaries(resolved)
	return resolution{slices.Concat(resolved.Dependencies, shadowed), resolved, shadowed, varies, e.lacksArgument}, nil
}

// finish is called when the query has ended. failed is nil unless the database failed.
func (r *reading) finish(ctx context.Context, s *session, tag pgconn.CommandTag, failed error) {
	if r.loaderReturned != nil {
		if r.loaderReturned.Load() {
			return
		}
		r.refuse(r.unplanned(reasonWrites))
	}
	var seen *outcome
	if r.wantsRows {
		seen = &outcome{s.tap.takeResult(tag, s.conn.TypeMap()), s.tap.takeAnswer()}
		if seen.answer != nil && !seen.answer.OK {
			delete(s.probes, r.along) // DISCARD ALL or a new schema may have spoiled it
		}
	}
	var sent *sentStatement
	if r.wantsArguments {
		sent = s.tap.takeSent()
	}
	if failed != nil {
		r.refuse(failure(failed))
	} else if r.wantsRows || r.wantsArguments {
		r.settle(r.withArguments(ctx, s, sent), seen)
	}
	r.report(failed == nil)
}

// withArguments resolves the reading again, with the arguments as pgx has sent them.
func (r *reading) withArguments(ctx context.Context, s *session, sent *sentStatement) resolution {
	r.mu.Lock()
	before, settled := r.found, r.settled
	r.mu.Unlock()
	if settled || sent == nil || sent.bound == nil || s.identity == nil {
		return before
	}
	r.query.bound, r.sentAt, r.snapshotAt = sent.bound, sent.at, min(r.snapshotAt, sent.at)
	after, err := r.findDependencies(ctx, s, s.identity)
	if err != nil {
		return before
	}
	return after
}

// An outcome is what the tap has seen of a query. Either part may be nil.
type outcome struct {
	result pgplan.Result
	answer *pgplan.Answer // of the probe that went along with it
}

// settle gives the entry its dependencies, narrowed by the query's outcome unless that is nil.
func (r *reading) settle(found resolution, seen *outcome) {
	// Queries of one loader may run side by side, and must not count on the same room.
	room := scope.Value(r.load, roomKey{}, func() *sync.Mutex { return new(sync.Mutex) })
	room.Lock()
	defer room.Unlock()
	if seen != nil {
		narrowed := append(found.resolved.Narrow(seen.result, seen.answer), found.shadowed...)
		if countRefs(narrowed) <= r.load.Room()-spareDependencies {
			found.dependencies = narrowed
		}
	}
	r.mu.Lock()
	done := r.settled
	if !done {
		r.settled, r.found = true, found
	}
	r.mu.Unlock()
	switch {
	case done:
	case countRefs(found.dependencies)+len(r.plan.Unscanned) > r.load.Room():
		r.refuse(refusal("its entry has too many dependencies"))
	default:
		r.depend(found)
	}
}

type roomKey struct{}

func countRefs(dependencies []pgplan.Dependency) int {
	count := 0
	for _, d := range dependencies {
		count += len(d.Shapes.Each) * (3 + len(d.Matches))
	}
	return count
}

func (r *reading) depend(found resolution) {
	source := r.tracer.source
	refs := make([]string, 0, countRefs(found.dependencies)+len(r.plan.Unscanned)+len(r.plan.Groups)+len(r.pathGroups))
	for _, group := range slices.Concat(r.plan.Groups, r.pathGroups) {
		refs = append(refs, source.Ref(group, ""))
	}
	for _, table := range r.plan.Unscanned {
		refs = append(refs, source.Ref(pgshape.TableGroup(table), ""))
	}
	for _, d := range found.dependencies {
		for ref, key := range r.tracer.refsOf(d) {
			if key == 0 {
				refs = append(refs, ref)
			} else {
				r.load.DependFor(r.keys[key-1], ref)
			}
		}
	}
	r.load.RestOn(source)
	r.load.Depend(refs...)
	// now() is when the transaction began, which is not before the load did.
	if found.varies != "" {
		r.load.ExpireUnlessAsked(r.load.Began().Add(r.tracer.commitLag))
	}
	if holds := found.resolved.Holds; holds != pgplan.Forever {
		r.load.ExpireAt(r.load.Began().Add(holds))
	}
}

// refsOf gives the Refs of a dependency, each with the Key of its match.
func (t *tracer) refsOf(d pgplan.Dependency) iter.Seq2[string, int] {
	return func(yield func(string, int) bool) {
		for _, shape := range d.Shapes.Each {
			for _, group := range [...]string{pgshape.TableGroup(shape.Table), shape.Group(), pgshape.DropGroup(shape.Group())} {
				if !yield(t.source.Ref(group, ""), 0) {
					return
				}
			}
			for _, m := range d.Matches {
				if !yield(t.source.Ref(shape.Group(), m.Detail), m.Key) {
					return
				}
			}
		}
	}
}

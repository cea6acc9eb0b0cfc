package larderpg

import (
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/multitracer"
)

// Attach makes connections opened from config report to the Tracker: what a
// loader reads becomes its entry's dependencies, and once a commit has returned, no
// process serves what it changed. Call it before connecting, and after setting any Tracer or
// BuildFrontend of your own, which are kept.
//
// SQL counts as a loader's if it has the loader's context, or is sent by the loader's
// goroutine or one that it started. A load that sends SQL through [pgx.Conn.PgConn] is
// not stored, and a commit sent that way does not wait.
func (t *Tracker) Attach(config *pgx.ConnConfig) {
	t.markUsed()
	if isAttached(config.Tracer, t.tracer) {
		return
	}
	config.BuildFrontend = t.tracer.taps.wrap(config.BuildFrontend)
	if config.Tracer == nil {
		config.Tracer = t.tracer
		return
	}
	config.Tracer = multitracer.New(config.Tracer, t.tracer)
}

func isAttached(to pgx.QueryTracer, t *tracer) bool {
	if several, ok := to.(*multitracer.Tracer); ok {
		return slices.ContainsFunc(several.QueryTracers, func(to pgx.QueryTracer) bool { return isAttached(to, t) })
	}
	same, _ := to.(*tracer)
	return same == t
}

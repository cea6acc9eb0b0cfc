package larderpg

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/larder-cache/larder/internal/observe/insight"
	"github.com/larder-cache/larder/internal/read/scope"
)

// A refusal says why a result is not stored.
type refusal string

func (r refusal) Error() string { return string(r) }

// A private refusal also keeps the result from callers that wait for the same load.
type private string

func (p private) Error() string { return string(p) }

const (
	reasonWrites = "it writes, or may; if the value does not rest on that, use larderpg.Untracked"
	reasonNoTap  = "its connection's BuildFrontend was set after Attach; call Attach last"
)

// perSession is the refusal for a result that may rest on any setting of its session.
func perSession(reason string, o options) error {
	if o&byHandle != 0 {
		return private(reason)
	}
	return private(reason + "; if the key tells them apart, use larderpg.SessionInKey")
}

// failure is the refusal for an error of the database. The error's text may quote a value.
func failure(err error) error {
	if e, ok := errors.AsType[*pgconn.PgError](err); ok {
		return refusal("it failed (SQLSTATE " + e.Code + ")")
	}
	return refusal("it failed or timed out")
}

func (t *tracer) keepOut(load *scope.Scope, reason error) {
	if _, ok := errors.AsType[private](reason); ok {
		load.Private()
	}
	load.ReadUnfollowed()
}

// refuse keeps the loader's result from being stored. The last reason given is the one reported.
func (r *reading) refuse(reason error) {
	r.tracer.keepOut(r.load, reason)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.refusal, r.settled = reason, true
}

// refuseIfAwaited is for a write that came without the loader's context. A goroutine that
// the loader has left behind may send one, and then the loader's value does not rest on it.
func (r *reading) refuseIfAwaited() {
	r.loaderReturned = new(atomic.Bool)
	r.load.OnFinish(func(context.Context) { r.loaderReturned.Store(true) })
}

// refuseLoad refuses and reports at once, for a step that is no query.
func (t *tracer) refuseLoad(load *scope.Scope, step string, reason error) {
	t.keepOut(load, reason)
	t.report(step, insight.Run{Cache: load.Cache(), Reason: reason.Error()}, nil)
}

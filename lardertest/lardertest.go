// Package lardertest runs code that uses Larder in a unit test, with no server.
//
//	env := lardertest.New(t, larder.Config{})
//	prices := newPriceCache(env.Client)
//
//	prices.Get(ctx, 42)
//	prices.Get(ctx, 42)
//	env.AssertLoaded("price:42") // once
//
//	env.Advance(time.Hour)
//	prices.Get(ctx, 42)
//	env.AssertLoaded("price:42") // again, since it had expired
//
// The client is the real one, as larder.Open returns it for an empty URL.
package lardertest

import (
	"context"
	"log/slog"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/addon"
	"github.com/larder-cache/larder/internal/clock"
)

// patience bounds each wait. It is well above the default LoadTimeout.
const patience = 30 * time.Second

// Env is a client with a test's controls. Its methods are safe for concurrent
// use, and report failures with Errorf.
type Env struct {
	// Client is for the code under test. It shares nothing with other clients.
	Client *larder.Client

	tb                  testing.TB
	core                addon.Core
	patience            time.Duration
	advanced            atomic.Int64 // a time.Duration
	loaded, invalidated record
}

// New returns an Env whose client is closed when the test ends. The zero Config
// works. A nil cfg.Logger means the test's output.
func New(tb testing.TB, cfg larder.Config) *Env {
	tb.Helper()
	e := &Env{tb: tb, patience: patience}
	if cfg.Logger == nil {
		cfg.Logger = slog.New(slog.NewTextHandler(tb.Output(), nil))
	}
	cfg.Hooks = append(slices.Clone(cfg.Hooks), larder.Hooks{
		LoadEnd:    func(_ context.Context, event larder.LoadEvent) { e.loaded.add(event.Refs) },
		Invalidate: func(_ context.Context, event larder.InvalidateEvent) { e.invalidated.add(event.Refs) },
	})
	client, err := larder.Open("", cfg)
	if err != nil {
		tb.Fatalf("lardertest: %v", err)
	}
	e.Client, e.core = client, addon.Of(client)
	tb.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), e.patience)
		defer cancel()
		if err := client.Close(ctx); err != nil {
			tb.Errorf("lardertest: %v", err)
		}
	})
	return e
}

// Advance makes every entry older by d, which is at most ten years in all. The
// clock also keeps running. Timeouts, and time.Now, are not affected.
func (e *Env) Advance(d time.Duration) {
	e.tb.Helper()
	if total := time.Duration(e.advanced.Add(int64(d))); d < 0 || d > clock.MaxDuration || total > clock.MaxDuration {
		e.advanced.Add(-int64(d))
		e.tb.Errorf("lardertest: Advance(%v): the clock goes only forward, by ten years at most", d)
		return
	}
	e.core.Simulator().Advance(d)
}

// Wait returns once no load, background refresh, audit or Write is running, and
// what they stored can be read. It fails the test after 30 seconds.
func (e *Env) Wait() {
	e.tb.Helper()
	for deadline := time.Now().Add(e.patience); e.core.Simulator().Busy(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			e.tb.Errorf("lardertest: a loader or a Write is still running after %v", e.patience)
			return
		}
	}
}

// RedisDown makes the client act as if it had lost Redis. Reads go on, but an
// entry lasts only Config.MaxLag from now or from its load. Invalidations take
// effect and return an error that wraps larder.ErrPending, and Sync fails.
func (e *Env) RedisDown() { e.core.Simulator().BeginOutage() }

// RedisUp ends the outage, and delivers the pending invalidations.
func (e *Env) RedisUp() { e.core.Simulator().EndOutage() }

// AssertLoaded calls Wait, and checks that exactly these keys have gone to a
// loader since the last AssertLoaded, in any order. A key is the text of its Ref,
// such as "product:42", given once for each load of it or of one of its variants.
// Loads that fail, refreshes and audits count.
func (e *Env) AssertLoaded(refs ...string) {
	e.tb.Helper()
	e.Wait()
	if problem := e.loaded.compare(refs); problem != "" {
		e.tb.Errorf("lardertest: loaded %s", problem)
	}
}

// AssertInvalidated checks that exactly these Refs have been invalidated since
// the last AssertInvalidated, in any order, each as often as it is given:
// "product:42" for a key or a Write, "#category:7" for a tag, "*product" for a
// Clear. Entries that merely depend on them are not listed.
func (e *Env) AssertInvalidated(refs ...string) {
	e.tb.Helper()
	if problem := e.invalidated.compare(refs); problem != "" {
		e.tb.Errorf("lardertest: invalidated %s", problem)
	}
}

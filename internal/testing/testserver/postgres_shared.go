package testserver

import (
	"slices"
	"sync"
	"testing"
)

// SharedPostgres is one server for all of a package's tests, started on first
// use. The zero value is ready:
//
//	var postgres testserver.SharedPostgres
//
//	func TestMain(m *testing.M) { goleak.VerifyTestMain(postgres.Around(m)) }
//
//	func TestSomething(t *testing.T) { url := postgres.NewDatabase(t); ... }
type SharedPostgres struct {
	Settings []string // for StartPostgres

	mu       sync.Mutex // protects the fields below, and is held while the server starts
	server   *Postgres
	cleanups []func()
}

// Get returns the server. Tests that Kill or Restart one start their own.
func (s *SharedPostgres) Get(tb testing.TB) *Postgres {
	tb.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.server == nil {
		s.server = StartPostgres(outliving{tb, &s.cleanups}, s.Settings...)
	}
	return s.server
}

// NewDatabase creates an empty database on the server and returns its URL.
func (s *SharedPostgres) NewDatabase(tb testing.TB) string {
	tb.Helper()
	return s.Get(tb).NewDatabase(tb)
}

// Around returns m with a Run that stops the server after the tests.
func (s *SharedPostgres) Around(m interface{ Run() int }) interface{ Run() int } {
	return runFunc(func() int {
		defer s.stop()
		return m.Run()
	})
}

func (s *SharedPostgres) stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, cleanup := range slices.Backward(s.cleanups) {
		cleanup()
	}
	s.server, s.cleanups = nil, nil
}

type runFunc func() int

func (f runFunc) Run() int { return f() }

// outliving is a test whose cleanups are collected for someone else to run.
type outliving struct {
	testing.TB
	cleanups *[]func()
}

func (o outliving) Cleanup(f func()) { *o.cleanups = append(*o.cleanups, f) }

package testserver

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"testing"
)

// A Scope lets a program that is not a test start servers, and owns them until it
// ends. It has as much of testing.TB as this package uses. As in a test, only the
// goroutine that opened it may fail it.
type Scope struct {
	testing.TB
	cleanups []func()
	err      error
}

// failure is the panic with which Fatal leaves a scope.
type failure struct{ error }

// Within runs body in a new scope, and returns what failed it.
func Within(body func(*Scope)) error {
	s := &Scope{}
	defer s.end() // in case body panics
	s.guard(func() { body(s) })
	s.end()
	return s.err
}

func (s *Scope) guard(fn func()) {
	defer func() {
		switch p := recover().(type) {
		case nil:
		case failure:
			s.err = errors.Join(s.err, p.error)
		default:
			panic(p)
		}
	}()
	fn()
}

func (s *Scope) end() {
	cleanups := s.cleanups
	s.cleanups = nil
	for _, cleanup := range slices.Backward(cleanups) {
		s.guard(cleanup)
	}
}

// Check fails the scope unless err is nil.
func (s *Scope) Check(err error) {
	if err != nil {
		panic(failure{err})
	}
}

// Helper does nothing.
func (s *Scope) Helper() {}

// Cleanup runs fn when the Scope ends, before those added earlier.
func (s *Scope) Cleanup(fn func()) { s.cleanups = append(s.cleanups, fn) }

// Fatal fails the Scope and leaves it.
func (s *Scope) Fatal(args ...any) { s.Fatalf("%s", fmt.Sprint(args...)) }

// Fatalf fails the Scope and leaves it.
func (s *Scope) Fatalf(format string, args ...any) { s.Check(fmt.Errorf(format, args...)) }

// Errorf fails the Scope, which goes on.
func (s *Scope) Errorf(format string, args ...any) {
	s.err = errors.Join(s.err, fmt.Errorf(format, args...))
}

// TempDir returns a directory that is removed when the Scope ends.
func (s *Scope) TempDir() string {
	dir, err := os.MkdirTemp("", "larder-")
	s.Check(err)
	s.Cleanup(func() { os.RemoveAll(dir) })
	return dir
}

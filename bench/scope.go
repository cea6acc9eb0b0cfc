package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"testing"
)

// A scope owns servers and clients until it ends. It has as much of testing.TB
// as package testserver uses. As in a test, only the goroutine that opened it
// may fail it.
type scope struct {
	testing.TB
	cleanups []func()
	err      error
}

// failure is the panic with which Fatal leaves a scope.
type failure struct{ error }

// within runs body in a new scope, and returns what failed it.
func within(body func(*scope)) error {
	s := &scope{}
	defer s.end() // in case body panics
	s.guard(func() { body(s) })
	s.end()
	return s.err
}

func (s *scope) guard(fn func()) {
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

func (s *scope) end() {
	cleanups := s.cleanups
	s.cleanups = nil
	for _, cleanup := range slices.Backward(cleanups) {
		s.guard(cleanup)
	}
}

// check fails the scope unless err is nil.
func (s *scope) check(err error) {
	if err != nil {
		panic(failure{err})
	}
}

func (s *scope) Helper()                           {}
func (s *scope) Cleanup(fn func())                 { s.cleanups = append(s.cleanups, fn) }
func (s *scope) Fatal(args ...any)                 { s.Fatalf("%s", fmt.Sprint(args...)) }
func (s *scope) Fatalf(format string, args ...any) { s.check(fmt.Errorf(format, args...)) }

func (s *scope) Errorf(format string, args ...any) {
	s.err = errors.Join(s.err, fmt.Errorf(format, args...))
}

func (s *scope) TempDir() string {
	dir, err := os.MkdirTemp("", "larder-bench-")
	s.check(err)
	s.Cleanup(func() { os.RemoveAll(dir) })
	return dir
}

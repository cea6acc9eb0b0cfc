package main

import "github.com/larder-cache/larder/internal/testing/testserver"

// A scope owns servers and clients until it ends.
type scope struct{ *testserver.Scope }

// within runs body in a new scope, and returns what failed it.
func within(body func(*scope)) error {
	return testserver.Within(func(s *testserver.Scope) { body(&scope{s}) })
}

// check fails the scope unless err is nil.
func (s *scope) check(err error) { s.Check(err) }

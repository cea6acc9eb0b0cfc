// Package events tests how many loads each event around Redis causes, and that
// processes of the last release can share a namespace with today's. The tests use
// the public API alone. They run small unless given -full, as make events does.
package events

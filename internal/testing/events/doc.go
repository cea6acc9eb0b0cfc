// Package events tests how many loads each event around Redis causes. The tests run
// small unless given -full, as make events does.
package events

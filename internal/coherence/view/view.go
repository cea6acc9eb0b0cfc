// Package view holds what one process knows about its namespace, as a series of
// immutable Views, and the rule by which a View lets a value be served.
package view

import (
	"errors"

	"github.com/larder-cache/larder/internal/clock"
)

// ErrClosed is returned once the client has been closed.
var ErrClosed = errors.New("larder: the client is closed")

// A View is what the process knew at one moment. It never changes.
type View struct {
	// TrustedUntil is SyncedAt plus MaxLag: the marks are enough to judge a Get
	// that starts by then.
	TrustedUntil clock.Time

	// SyncedAt is when the process sent the last request that proved it had
	// applied the whole log. Every invalidation acknowledged by then has a mark.
	SyncedAt clock.Time

	LastMark clock.Time // the At of the latest mark; a later mark has a greater one
	Epoch    uint64     // 0 until the first sync
	Pos      int64      // the log has been applied up to here
	Ahead    int64      // the highest position that has a mark
	Offset   int64      // the log server's clock less the local one, in nanoseconds

	Sources  map[string]Source
	Tracking string // the names of the sources that have been tracked, in order
	revision int    // counts the changes of Sources

	Tripped   clock.Time // when Redis failed to answer in time; 0 once it has again
	WaitUntil clock.Time // how long readers wait for that
	Failure   error      // why the last probe failed
	Pending   bool       // invalidations of this process have yet to reach Redis
	HiddenIDs bool       // the namespace's caches use an id secret
	Closed    bool

	Changed chan struct{} // closed when there is a newer View
}

// Usable reports whether entries in Redis may be read and stored at now.
func (v *View) Usable(now clock.Time) bool {
	return now <= v.TrustedUntil && v.Tripped == 0 && v.Failure == nil && !v.Pending && !v.Closed
}

// ServerTime converts to the log server's microseconds.
func (v *View) ServerTime(t clock.Time) int64 { return (int64(t) + v.Offset) / 1000 }

// LocalTime converts from the log server's microseconds, erring early.
func (v *View) LocalTime(micros int64) clock.Time {
	return clock.Time(min(max(micros, 0), int64(clock.Never)/1000)*1000 - v.Offset)
}

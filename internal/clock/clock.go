// Package clock is the monotonic time of one process. A host's wall clock never
// orders anything in Larder.
package clock

import (
	"context"
	"sync/atomic"
	"time"
)

// Time is a moment on this process's monotonic clock, in nanoseconds. The zero
// Time is long ago.
type Time int64

const (
	// Never is later than any moment a Clock reports, with room to add to it.
	Never Time = 1 << 62

	// MaxDuration is the longest duration that may be added to a Time.
	MaxDuration = 10 * 365 * 24 * time.Hour

	origin Time = 1 << 60
)

var start = time.Now()

// Add returns t+d.
func (t Time) Add(d time.Duration) Time { return t + Time(d) }

// Sub returns t-u.
func (t Time) Sub(u Time) time.Duration { return time.Duration(t - u) }

// Clock tells the Time. The zero Clock is ready to use.
type Clock struct{ ahead atomic.Int64 }

// Now returns the present moment.
func (c *Clock) Now() Time { return origin + Time(time.Since(start)) + Time(c.ahead.Load()) }

// Advance moves the clock forward, for tests.
func (c *Clock) Advance(d time.Duration) { c.ahead.Add(int64(d)) }

// Sleep waits for d, and reports whether it passed before ctx ended. Advance does
// not shorten it.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

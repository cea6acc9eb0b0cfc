package view

import (
	"maps"
	"time"

	"github.com/larder-cache/larder/internal/clock"
)

// A Source is what a process knows about one origin of changes: an outbox, or a
// tracked database.
type Source struct {
	Lag time.Duration // the CommitLag of a tracked source, while it is open

	// Watermarks. Every commit before Logged was in the log that the process has
	// applied. Every commit before Heard has reached it directly.
	Logged, Heard clock.Time

	// Leased is the latest start of a read that a tracked source's entries may answer.
	// Until then, writers wait for this process.
	Leased clock.Time

	Listening clock.Time // since when it hears every change directly; 0 if it does not
	OffLog    clock.Time // the log may lack changes that the process knew of by then
	Survived  clock.Time // when local entries outlived an epoch, whose last records the log lacks
}

// Watermark returns a time by which every commit has a mark.
func (s Source) Watermark() clock.Time {
	if s.Heard < s.Survived {
		return s.Heard
	}
	return max(s.Logged, s.Heard)
}

// ChangeSource lets change alter what v says about a source. Call it within Update.
func (v *View) ChangeSource(name string, change func(*Source)) {
	s := v.Sources[name]
	if change(&s); s == v.Sources[name] {
		return
	}
	sources := make(map[string]Source, len(v.Sources)+1)
	maps.Copy(sources, v.Sources)
	sources[name], v.Sources, v.revision = s, sources, v.revision+1
}

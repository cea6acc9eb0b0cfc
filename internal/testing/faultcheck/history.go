// Package faultcheck finds the reads in a recorded history that break Larder's
// promises, and the faults that caused too many loads. Its tests record such histories from real processes while they
// inject faults; docs/fault-testing.md describes the method.
//
// The source has one versioned row for each Ref, and every value lists the
// versions that it was built from. Keys, tags, Clears and nested reads are
// therefore all judged by one rule.
package faultcheck

import (
	"fmt"
	"time"
)

// Time is a reading of a monotonic clock that all the processes share.
type Time time.Duration

// Add returns t+d.
func (t Time) Add(d time.Duration) Time { return t + Time(d) }

// A Row is one version of the row that a Ref stands for.
type Row struct {
	Ref     string
	Version int64
}

func (r Row) String() string { return fmt.Sprintf("%s v%d", r.Ref, r.Version) }

// A Value is what the caches hold.
type Value struct {
	Key     string // the cache, id and variant that it was made for
	Rows    []Row
	Builder string // the process that loaded or wrote it
	Built   Time   // when that began
}

// A Read stands for Count reads of one key that got the same answer. It has the
// times of the last, which is the one that the promises ask most of.
type Read struct {
	Key   string
	Call  string
	Start Time
	// Synced is when the latest Sync began that had succeeded before Start.
	Synced Time
	Value  Value
	Err    string
	Count  int64
}

// Outcome says how a change was announced, and so what it promises.
type Outcome int

const (
	// Acknowledged is an invalidation that returned nil. It binds its own process
	// at once, and the others after MaxLag or a Sync.
	Acknowledged Outcome = iota
	// Failed is one that returned an error. It binds only its own process.
	Failed
	// Committed is a commit left to the outbox. It binds all after CommitLag.
	Committed
	// Tracked is a commit on a connection attached to a tracker. It binds all at once.
	Tracked
)

// A Change is a commit and its invalidation.
type Change struct {
	Row     Row
	Call    string
	Outcome Outcome
	Done    Time // when Call returned
}

// A Sample is the state of a process. The hits count from its start.
type Sample struct {
	LocalHits, RedisHits int64
	Goroutines           int
	HeapBytes            uint64
}

// A Batch is a stretch of one process's history. A process that is started again
// has a new name.
type Batch struct {
	Process string
	Reads   []Read
	Changes []Change
	Loads   []Time // of quiet entries; see Budget
	Sample  *Sample
}

// A Fault is something that was done to the processes or their servers.
type Fault struct {
	Kind, Target string
	From, To     Time
	Budget       Budget
}

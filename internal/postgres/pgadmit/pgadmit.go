// Package pgadmit decides which of a cached handle's queries are worth storing.
//
// A query gains the database's time that its hits would have taken. It costs a little for
// each load, the time of Larder's own statements, and the waits of those who write to its
// tables. The two are compared after every so many loads or waits, so a verdict rests on
// counts and on ratios, never on how fast the machine is.
//
//	open:      every read is looked up, and loaded if it is missing
//	selective: only keys that have been seen before are, since most were read once
//	paused:    none is, and its shapes are dropped; after a while it is tried again
//
// The package does no I/O.
package pgadmit

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/postgres/pgshape"
)

const (
	loadsPerVerdict = 128
	loadsPerRetry   = 32 // of keys that have been loaded since a pause
	waitsPerVerdict = 64

	// A selective query is paused after so many keys that it has not seen, if it had no load or hit meanwhile.
	unseenPerVerdict = 2048

	// The pause after a loss grows fourfold from the first to the last.
	firstPause = time.Second
	lastPause  = time.Minute

	// After refusalsInARow results that could not be stored, a query rests for refusalPause.
	refusalsInARow = 8
	refusalPause   = time.Second

	// unusedAfter is how long a query's results last, so that none is left by then.
	unusedAfter = 10 * time.Minute

	// longestWait is the most that one wait counts for. A longer one is a fault's doing.
	longestWait = 5 * time.Millisecond
)

// The reasons for a pause.
const (
	FewHits     = "too few of its results are read again before they change"
	WritersWait = "writers to its table wait longer than its hits save"
)

// A Judge holds the standing of one process's queries. It is safe for concurrent use.
type Judge struct {
	mu     sync.Mutex // protects all below, and each Query's fields that are not atomic
	tables map[uint32]*table
	pinned map[string]bool // the groups of shapes that typed caches use
}

// A table is one that stored queries read.
type table struct {
	queries map[*Query]time.Duration // with each one's gain at the last verdict
	pinned  bool                     // a typed cache reads it, so writers wait in any case
	waits   int
	waited  time.Duration
}

// NewJudge returns a Judge that knows no query.
func NewJudge() *Judge { return &Judge{tables: map[uint32]*table{}, pinned: map[string]bool{}} }

// A Query is the standing of one query. The zero Query is open.
type Query struct {
	// OnPause, unless it is nil, is told of a pause for a loss.
	OnPause func(reason string)
	// OnWait, unless it is nil, is told of the query's share in a writer's wait.
	OnWait func(share time.Duration)

	gain        atomic.Int64 // in all its life
	pausedUntil atomic.Int64 // a clock.Time
	selective   atomic.Bool
	unseen      atomic.Int64 // keys that were left to the database while it was selective

	shapes   []pgshape.Shape
	pause    time.Duration // the last; 0 after a gain
	pausedAt clock.Time
	refusals int

	// It was last known to be loaded or hit at usedAt, and had gained usedGain by then.
	usedAt   clock.Time
	usedGain time.Duration

	// It was last loaded at unseenUsedAt, and had gained unseenGain, when unseen keys were last judged.
	unseenUsedAt clock.Time
	unseenGain   time.Duration

	// Since the last verdict.
	gainBefore    time.Duration
	loads, firsts int
	cost          time.Duration
}

// Hit counts an answer from the cache.
func (q *Query) Hit(saved time.Duration) { q.gain.Add(int64(saved)) }

func (q *Query) gained() time.Duration { return time.Duration(q.gain.Load()) }

// Paused reports whether the query is to be left to the database.
func (q *Query) Paused(now clock.Time) bool { return int64(now) < q.pausedUntil.Load() }

// Selective reports whether a key that has not been seen is to be left to the database.
func (q *Query) Selective() bool { return q.selective.Load() }

// Rest leaves the query to the database for a moment, since it cannot be stored.
func (q *Query) Rest(now clock.Time) {
	q.pausedUntil.Store(max(q.pausedUntil.Load(), int64(now.Add(refusalPause))))
}

// A Load is one run of a query for the cache.
type Load struct {
	Took, Cost time.Duration // by the query; by Larder's own statements
	Previous   clock.Time    // when its key was last loaded; 0 if not lately
	Unchanged  bool          // it brought the same result as then
	Refused    bool
	Shapes     []pgshape.Shape
}

// Loaded counts a load, and returns the groups of the shapes that are no longer wanted.
func (j *Judge) Loaded(q *Query, load Load, now clock.Time) (unwanted []string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.use(q, load.Shapes)
	q.usedAt = now
	if load.Refused {
		if q.refusals++; q.refusals >= refusalsInARow {
			q.Rest(now)
		}
		return nil
	}
	q.refusals = 0
	// A pause ends the query's entries, so a load that makes up for that says nothing against it.
	first := load.Previous <= q.pausedAt
	if first && load.Unchanged {
		q.Hit(load.Took)
		return nil
	}
	cost := load.Took/4 + min(load.Cost, 4*load.Took) // so that one pause of the process decides nothing
	if first {
		q.firsts++
		if q.Selective() { // a key that came twice is likely to come again, though perhaps not soon
			cost /= 8
		}
	}
	return j.charge(q, cost, now)
}

// Spent counts a statement that Larder ran to look a read up. It is Loaded otherwise.
func (j *Judge) Spent(q *Query, cost time.Duration, now clock.Time) (unwanted []string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.charge(q, min(cost, longestWait), now)
}

// Unseen counts a key that a selective query leaves to the database. It is Loaded otherwise.
func (j *Judge) Unseen(q *Query, now clock.Time) (unwanted []string) {
	if q.unseen.Add(1)%unseenPerVerdict != 0 {
		return nil
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if q.unseenUsedAt == q.usedAt && q.unseenGain == q.gained() {
		return j.pause(q, FewHits, now)
	}
	q.unseenUsedAt, q.unseenGain = q.usedAt, q.gained()
	return nil
}

func (j *Judge) charge(q *Query, cost time.Duration, now clock.Time) (unwanted []string) {
	q.loads, q.cost = q.loads+1, q.cost+cost
	if q.loads < loadsPerVerdict && (q.pause == 0 || q.loads-q.firsts < loadsPerRetry) {
		return nil
	}
	switch gain := q.gained() - q.gainBefore; {
	case gain >= q.cost:
		if q.pause > 0 && q.loads < loadsPerVerdict {
			return nil // it has the benefit of a whole round, in which writers may still pause it
		}
		q.pause = 0
		q.selective.Store(q.Selective() && gain < 16*q.cost)
	case !q.Selective() && 2*q.firsts > q.loads:
		q.selective.Store(true)
	default:
		return j.pause(q, FewHits, now)
	}
	q.startRound()
	return nil
}

func (q *Query) startRound() { q.gainBefore, q.loads, q.firsts, q.cost = q.gained(), 0, 0, 0 }

func (j *Judge) pause(q *Query, reason string, now clock.Time) (unwanted []string) {
	q.pause, q.pausedAt = min(max(4*q.pause, firstPause), lastPause), now
	q.pausedUntil.Store(int64(now.Add(q.pause)))
	q.startRound()
	if q.OnPause != nil {
		q.OnPause(reason)
	}
	return j.leave(q)
}

func (j *Judge) table(oid uint32) *table {
	if j.tables[oid] == nil {
		j.tables[oid] = &table{queries: map[*Query]time.Duration{}}
	}
	return j.tables[oid]
}

func (q *Query) has(shape pgshape.Shape) bool {
	return slices.ContainsFunc(q.shapes, func(own pgshape.Shape) bool { return own.Group() == shape.Group() })
}

// maxShapes bounds those that are remembered for one query.
const maxShapes = 64

func (j *Judge) use(q *Query, shapes []pgshape.Shape) {
	for _, shape := range shapes {
		if q.has(shape) || len(q.shapes) == maxShapes {
			continue
		}
		q.shapes = append(q.shapes, shape)
		if t := j.table(shape.Table); !t.has(q) {
			t.queries[q] = q.gained()
		}
	}
}

func (t *table) has(q *Query) bool {
	_, found := t.queries[q]
	return found
}

// Forget is for a query that the process no longer remembers. Its shapes stay.
func (j *Judge) Forget(q *Query) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.leave(q)
}

// leave takes q off its tables, and returns the groups that no other query uses.
func (j *Judge) leave(q *Query) (unwanted []string) {
	for _, shape := range q.shapes {
		t := j.table(shape.Table)
		delete(t.queries, q)
		wanted := j.pinned[shape.Group()]
		for other := range t.queries {
			wanted = wanted || other.has(shape)
		}
		if !wanted {
			unwanted = append(unwanted, shape.Group())
		}
	}
	q.shapes = nil
	return unwanted
}

// Pin notes shapes that a typed cache uses. They are never unwanted.
func (j *Judge) Pin(shapes []pgshape.Shape) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if len(j.pinned) > pgshape.MaxShapes {
		clear(j.pinned)
	}
	for _, shape := range shapes {
		j.pinned[shape.Group()], j.table(shape.Table).pinned = true, true
	}
}

// Waited counts the wait of a commit that wrote these tables. It returns the part that is no
// query's share, and what Loaded does.
func (j *Judge) Waited(tables []uint32, wait time.Duration, now clock.Time) (rest time.Duration, unwanted []string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	var read []*table
	for _, oid := range tables {
		if t := j.tables[oid]; t != nil && (t.pinned || len(t.queries) > 0) && !slices.Contains(read, t) {
			read = append(read, t)
		}
	}
	rest = wait
	for _, t := range read {
		for q := range t.queries {
			if share := wait / time.Duration(len(read)*len(t.queries)); q.OnWait != nil {
				q.OnWait(share)
				rest -= share
			}
		}
		t.waits, t.waited = t.waits+1, t.waited+min(wait, longestWait)/time.Duration(len(read))
		if t.waits >= waitsPerVerdict {
			unwanted = append(unwanted, j.judgeTable(t, now)...)
		}
	}
	return rest, unwanted
}

// Changed is told that some process has written a table. It gives up the shapes of the queries
// that nobody here has asked for in a long time, since writers elsewhere may be waiting for
// them. It returns what Loaded does.
func (j *Judge) Changed(oid uint32, now clock.Time) (unwanted []string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.tables[oid] == nil {
		return nil
	}
	for q := range j.tables[oid].queries {
		switch {
		case q.gained() != q.usedGain:
			q.usedAt, q.usedGain = now, q.gained()
		case now.Sub(q.usedAt) > unusedAfter:
			unwanted = append(unwanted, j.leave(q)...)
		}
	}
	return unwanted
}

// judgeTable pauses all of a table's queries or none, since writers wait while one is left.
func (j *Judge) judgeTable(t *table, now clock.Time) (unwanted []string) {
	var gain time.Duration
	for q, before := range t.queries {
		t.queries[q] = q.gained()
		gain += t.queries[q] - before
	}
	if !t.pinned && gain < t.waited {
		for q := range t.queries {
			unwanted = append(unwanted, j.pause(q, WritersWait, now)...)
		}
	}
	t.waits, t.waited = 0, 0
	return unwanted
}

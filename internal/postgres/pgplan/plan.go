// Package pgplan works out from PostgreSQL's generic plan what a query depends on.
//
// A generic plan is a correct program for its query, whatever the arguments and
// the rows, until the schema changes. So rows that it cannot read do not matter,
// nor do rows that fail a scan's own conditions. Ignoring a condition is always
// safe, and that is what happens to any that is not recognised.
//
// EXPLAIN leaves things out: calls that were folded, the left side of IN before
// PostgreSQL 17, LIMIT, VALUES, collations. The words of the query, and of the
// views, policies and functions that it names, say when that may have happened.
//
// [Make] finds, once for a text, how each scan selects its rows: by conditions, bounds and
// patterns (selection.go), by the page of an ORDER BY with a LIMIT (window.go), and by the rows that
// it is joined with (join.go). [Plan.Resolve] fills in one run's values, from the arguments
// and from one extra statement (probe.go). [Resolution.Narrow] adds what the result shows (result.go).
package pgplan

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"unicode/utf8"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/larder-cache/larder/internal/postgres/pgshape"
	"github.com/larder-cache/larder/internal/postgres/pgtext"
)

// Limits. A query past one of the first three is not stored; past the others, it depends on more.
const (
	MaxText       = 128 << 10 // bytes of SQL
	MaxTables     = 256       // scans, where all the partitions of a table count as one
	MaxPartitions = 4096      // scans, counting each partition
	MaxValues     = 1000      // combinations of values for one scan
	MaxJoinedKeys = 500       // distinct values that are followed through a join
	MaxProbedRows = 5000      // rows of one table that a probe reads
	MaxReturned   = 200       // rows of a result that are followed one by one
)

// A Plan is what one query text depends on. It is safe for concurrent use.
type Plan struct {
	// Unfollowable says why results cannot be kept right, or is empty.
	Unfollowable string
	// PerSession says how results rest on the role or on a setting, or is empty.
	PerSession string
	// Varies says how the query reads the clock or draws random values. It is empty if the
	// query does neither, or if a probe can tell how long a result holds.
	Varies string
	// TimeParams holds the numbers of the parameters whose text may be read as a time, such as "now".
	TimeParams []int
	// UsesDefinitions says that the plan rests on the definition of a view or of a user's function.
	UsesDefinitions bool
	// Params holds the type of each parameter.
	Params []uint32
	// Unscanned holds the views, partitioned tables and tables that the query names
	// and the plan does not read. Only a change to their schema matters.
	Unscanned []uint32
	// Groups holds those of the Refs that say that a function or operator of the query has changed.
	Groups []string

	scans      []*scan // the source of a join comes before its target
	shapes     []pgshape.Shape
	shadowed   []definition
	hasStandIn bool
	clock      *clockUse   // nil unless a probe can tell when the clock changes a result
	quick      atomic.Bool // the last probe was
	answered   atomic.Bool // it found all that it asked for
}

// A scan is one reading of a table, or of all the partitions of one.
type scan struct {
	node     *node
	alias    string
	tables   []*table
	whole    bool // tables holds every partition of their root
	renamed  bool // the plan may call its columns by other names
	readsAll bool
	read     set

	conjuncts []pgtext.Tokens // what the plan tests each row for
	uneven    bool            // some partitions test for more

	selection             // what holds for every row that matters
	either    []selection // if there are any, one of these holds too
	filtered  bool        // it tests for more than its conditions
	arms      []*arm      // at least one
	window    *window     // or nil
	returned  *returned   // or nil
	joined    []*join     // those that it is the source of

	filter   fragment // the conjuncts that a probe can test for
	restated bool     // those are all
	probes   backoff
	advice   string // a sentence on what would make it narrower, or ""
}

// A condition says that its column equals one of the operands, or a value that the join's source has.
type condition struct {
	column   string
	kind     pgshape.Kind
	folded   bool // it is the column's lower case that is compared
	operands []operand
	join     *join
}

// An operand is a parameter or a constant.
type operand struct {
	param   int // from 1
	array   bool
	through string // a function of text that the server applies to the parameter
	value   []byte // the constant, canonical; nil for IS NULL
}

type set map[string]bool

// unfollowable is the reason that a query cannot be followed.
type unfollowable string

func (b unfollowable) Error() string { return string(b) }

func unfollowablef(format string, args ...any) error {
	return unfollowable(fmt.Sprintf(format, args...))
}

// Make plans sql, which is one query. An error may pass; what will not until the
// schema changes is in Plan.Unfollowable.
func Make(ctx context.Context, conn Borrowed, sql string) (*Plan, error) {
	plan, err := build(ctx, conn, sql)
	if reason, ok := errors.AsType[unfollowable](err); ok {
		return &Plan{Unfollowable: string(reason)}, nil
	}
	return plan, err
}

func build(ctx context.Context, conn Borrowed, sql string) (*Plan, error) {
	if len(sql) > MaxText {
		return nil, unfollowablef("its text is over %d KiB", MaxText>>10)
	}
	if !utf8.ValidString(sql) {
		return nil, errNotUTF8
	}
	tree, described, err := explain(ctx, conn, sql)
	if err != nil {
		return nil, err
	}
	scans, err := findScans(tree)
	if err != nil {
		return nil, err
	}
	if err := readTables(ctx, conn, scans); err != nil {
		return nil, err
	}
	words, err := readWords(ctx, conn, sql, tree)
	if err != nil {
		return nil, err
	}
	a := &analysis{
		tree: tree, scans: scans, words: words, params: described.ParamOIDs, results: described.Fields,
		hidesTests: majorVersion(conn.conn) < 17,
	}
	return a.plan()
}

// An analysis turns one plan tree into a Plan, with no I/O.
type analysis struct {
	tree       *node
	scans      []*scan
	words      *words
	params     []uint32
	results    []pgconn.FieldDescription
	hidesTests bool // the plan does not show what is compared with a subquery's rows
}

func (a *analysis) plan() (*Plan, error) {
	p := &Plan{
		Varies: a.words.whyVaries(), TimeParams: a.timeParams(), UsesDefinitions: a.words.defined,
		Params: a.params, Groups: a.words.groups(), shadowed: a.words.shadowed,
	}
	if a.words.session != "" {
		p.PerSession = a.words.session + ", so its result may differ between callers"
	}
	for _, oid := range a.words.tables {
		scanned := slices.ContainsFunc(a.scans, func(s *scan) bool { return s.tables[0].OID == oid })
		if !scanned && !slices.Contains(p.Unscanned, oid) {
			p.Unscanned = append(p.Unscanned, oid)
		}
	}
	for _, s := range a.scans {
		s.renamed = a.words.calls[s.alias] || a.words.calls[withoutSuffix(s.alias)] || a.words.formerNames && s.tables[0].InHierarchy
		s.conjuncts = s.node.conjuncts("Filter", "Index Cond")
	}
	if err := a.readColumns(); err != nil {
		return nil, err
	}
	a.mergePartitions()
	if len(a.scans) > MaxTables {
		return nil, unfollowablef("it reads more than %d tables", MaxTables)
	}
	for _, s := range a.scans {
		a.readConditions(s)
		a.restateFilter(s)
	}
	a.findWindows()
	for _, s := range a.scans {
		a.findReturned(s)
	}
	p.scans = a.orderByJoins()
	p.clock = a.findClockUse()
	if p.clock != nil {
		p.Varies = ""
	}
	for _, s := range p.scans {
		if w := s.window; w != nil && w.field < 0 && !s.hasProbeableWindow() && s.advice == "" {
			s.advice = s.adviseIndex("find where a page ends")
		}
		for _, j := range s.joined {
			a.findStandIn(j)
			if j.standIn != nil {
				p.hasStandIn, p.shapes = true, append(p.shapes, j.standIn.shapes.Each...)
			}
		}
		s.makeArms()
		for _, arm := range s.arms {
			p.shapes = append(p.shapes, arm.allShapes(arm.allConditions())...)
		}
	}
	return p, nil
}

// Shapes returns the shapes that the query uses when every condition narrows it.
func (p *Plan) Shapes() []pgshape.Shape { return p.shapes }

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
package pgplan

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/larder-cache/larder/internal/postgres/pgshape"
)

// Limits. A query past one of the first two is not stored; past the others, it depends on more.
const (
	MaxText       = 128 << 10 // bytes of SQL
	MaxTables     = 256       // scans, counting each partition
	MaxValues     = 1000      // combinations of values for one scan
	MaxJoinedRows = 500       // rows that a probe follows
	MaxReturned   = 200       // rows of a result that are followed one by one
)

// A Plan is what one query text depends on. It is safe for concurrent use.
type Plan struct {
	// Blind says why results cannot be kept right, or is empty.
	Blind string
	// Session says how results rest on the role or on a setting, or is empty.
	Session string
	// Varies says that the query reads the clock or draws random values.
	Varies bool
	// Defined says that the plan rests on the definition of a view or of a user's function.
	Defined bool
	// Params holds the type of each parameter.
	Params []uint32
	// Unscanned holds the views, partitioned tables and tables that the query names
	// and the plan does not read. Only a change to their schema matters.
	Unscanned []uint32

	scans  []*scan // the source of a join comes before its target
	shapes []pgshape.Shape
}

// A scan is one reading of a table, or of all the partitions of one.
type scan struct {
	node       *node
	alias      string
	tables     []*table
	whole      bool // tables holds every partition of their root
	renamed    bool // the plan may call its columns by other names
	readsAll   bool
	read       set
	conditions []*condition
	filtered   bool // it has conditions beyond those
	returned   *returned
	position   int // in Plan.scans

	mu   sync.Mutex // protects ways
	ways map[uint64]*Way
}

// A condition holds for every row that matters: its column equals one of the
// operands, or a value that the join's source has.
type condition struct {
	column   string
	kind     pgshape.Kind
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

// blind is the reason that a query cannot be followed.
type blind string

func (b blind) Error() string { return string(b) }

func blindf(format string, args ...any) error { return blind(fmt.Sprintf(format, args...)) }

// Make plans sql, one query, on conn, which must be idle. It leaves the session
// and any open transaction as it found them. An error may pass; what will not
// until the schema changes is in Plan.Blind.
func Make(ctx context.Context, conn *pgconn.PgConn, sql string) (*Plan, error) {
	if len(sql) > MaxText {
		return &Plan{Blind: fmt.Sprintf("its text is over %d KiB", MaxText>>10)}, nil
	}
	var plan *Plan
	err := Aside(ctx, conn, func() (err error) {
		plan, err = build(ctx, conn, sql)
		return err
	})
	if reason, ok := errors.AsType[blind](err); ok {
		return &Plan{Blind: string(reason)}, nil
	}
	return plan, err
}

func build(ctx context.Context, conn *pgconn.PgConn, sql string) (*Plan, error) {
	tree, params, err := explain(ctx, conn, sql)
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
	described, err := conn.Prepare(ctx, "", sql, nil)
	if err != nil {
		return nil, refusal(err)
	}
	a := &analysis{tree: tree, scans: scans, words: words, params: params, results: described.Fields, hidesTests: majorVersion(conn) < 17}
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
	p := &Plan{Varies: a.words.varies, Defined: a.words.defined, Params: a.params}
	if a.words.session != "" {
		p.Session = a.words.session + ", so its result may differ between callers; if the key tells them apart, use larderpg.SessionInKey"
	}
	for _, oid := range a.words.tables {
		if !slices.ContainsFunc(a.scans, func(s *scan) bool { return s.tables[0].OID == oid }) {
			p.Unscanned = append(p.Unscanned, oid)
		}
	}
	for _, s := range a.scans {
		s.renamed = a.words.calls[s.alias] || a.words.calls[withoutSuffix(s.alias)] || a.words.formerNames && s.tables[0].InHierarchy
		a.readConditions(s)
	}
	if err := a.readColumns(); err != nil {
		return nil, err
	}
	a.mergePartitions()
	p.scans = a.orderByJoins()
	for i, s := range p.scans {
		s.position, s.ways = i, map[uint64]*Way{}
		a.findReturned(s)
		p.shapes = append(p.shapes, s.way(s.allConditions()).allShapes()...)
	}
	return p, nil
}

// Shapes returns the shapes that the query uses when every condition narrows it.
func (p *Plan) Shapes() []pgshape.Shape { return p.shapes }

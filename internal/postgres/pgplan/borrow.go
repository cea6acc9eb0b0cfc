package pgplan

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

// ErrOutOfTime means that Larder's own SQL used up the time that it was given.
var ErrOutOfTime = errors.New("it took too long")

// A Borrowed runs Larder's own SQL on an application's connection, which must be idle.
// Whatever becomes of that SQL, the application's next statement runs as it would have:
//
//   - Each call is one round trip, and begins no transaction block. A pooler in statement
//     mode allows none, and one in transaction mode may send the next call elsewhere.
//   - In an open transaction it runs under a savepoint, which is rolled back.
//   - The server enforces the time limit. A context's deadline would close the connection.
//   - It waits only briefly for locks, since it may touch partitions that the query does not.
type Borrowed struct {
	conn  *pgconn.PgConn
	until time.Time
}

// Borrow returns a Borrowed whose calls all end by until.
func Borrow(conn *pgconn.PgConn, until time.Time) Borrowed { return Borrowed{conn, until} }

// Rows are a result's values as text; nil is NULL.
type Rows = [][][]byte

// Query runs one statement.
func (b Borrowed) Query(ctx context.Context, sql string, args ...[]byte) (Rows, error) {
	got, err := b.exchange(ctx, "", func(p *pgconn.Pipeline) { p.SendQueryParams(sql, args, nil, nil, nil) })
	return got.rows, err
}

// A Probe is a statement whose arguments and results are text.
type Probe struct {
	SQL   string
	Args  [][]byte
	Types []uint32 // 0 where the server is to work it out

	// Harmless says that it has been quick, and takes no lock that the query does not.
	Harmless bool
}

// ampleTime is what must be left for a harmless probe to run with no time limit.
const ampleTime = 250 * time.Millisecond

// NeedsNoLimits reports whether a probe can do without the time limits and the savepoint.
// Setting those is a statement too, which costs as much as most probes do.
func (b Borrowed) NeedsNoLimits(probe Probe) bool {
	return probe.Harmless && b.conn.TxStatus() == 'I' && time.Until(b.until) >= ampleTime
}

// Probe runs a probe. Unless name is empty, it runs the statement of that name, and prepares it first if isNew.
func (b Borrowed) Probe(ctx context.Context, probe Probe, name string, isNew bool) (Rows, error) {
	if !isNew && b.NeedsNoLimits(probe) {
		var result *pgconn.Result
		if name == "" {
			result = b.conn.ExecParams(ctx, probe.SQL, probe.Args, probe.Types, nil, nil).Read()
		} else {
			result = b.conn.ExecPrepared(ctx, name, probe.Args, nil, nil).Read()
		}
		return result.Rows, result.Err
	}
	got, err := b.exchange(ctx, "", func(p *pgconn.Pipeline) {
		if name == "" {
			p.SendQueryParams(probe.SQL, probe.Args, probe.Types, nil, nil)
			return
		}
		if isNew {
			p.SendPrepare(name, probe.SQL, probe.Types)
		}
		p.SendQueryPrepared(name, probe.Args, nil, nil)
	})
	return got.rows, err
}

// limitsSQL lasts until the next Sync, or until the savepoint is rolled back.
const limitsSQL = `SELECT pg_catalog.set_config('statement_timeout', $1, true),
	pg_catalog.set_config('lock_timeout', '100ms', true), pg_catalog.set_config('jit', 'off', true)`

// A reply holds the last result and the last description in an exchange.
type reply struct {
	rows        Rows
	description *pgconn.StatementDescription
}

// exchange runs what send queues. cleanUp, unless it is empty, runs even if that fails.
func (b Borrowed) exchange(ctx context.Context, cleanUp string, send func(*pgconn.Pipeline)) (reply, error) {
	left := time.Until(b.until).Milliseconds()
	if left < 1 {
		return reply{}, ErrOutOfTime
	}
	inTransaction := b.conn.TxStatus() != 'I'
	p := b.conn.StartPipeline(ctx)
	queue := func(sql string) { p.SendQueryParams(sql, nil, nil, nil, nil) }
	if inTransaction {
		queue("SAVEPOINT larder")
	}
	p.SendQueryParams(limitsSQL, [][]byte{strconv.AppendInt(nil, left, 10)}, nil, nil, nil)
	send(p)
	p.SendPipelineSync() // after an error, the server skips to the next Sync
	if inTransaction {
		queue("ROLLBACK TO larder")
	}
	if cleanUp != "" {
		queue(cleanUp)
	}
	if inTransaction || cleanUp != "" {
		p.SendPipelineSync()
	}
	if inTransaction { // the first ROLLBACK may have met the time limit, and cleanUp may have failed
		queue("ROLLBACK TO larder")
		queue("RELEASE larder")
		p.SendPipelineSync()
	}
	if err := p.Flush(); err != nil {
		return reply{}, err
	}
	got, err := readToSync(p)
	if sqlState(err) == "57014" {
		err = ErrOutOfTime
	}
	if closeErr := p.Close(); sqlState(closeErr) == "" { // Close reads the rest
		err = cmp.Or(err, closeErr)
	}
	return got, err
}

func readToSync(p *pgconn.Pipeline) (reply, error) {
	var got reply
	for {
		next, err := p.GetResults()
		switch next := next.(type) {
		case *pgconn.ResultReader:
			result := next.Read()
			got.rows, err = result.Rows, result.Err
		case *pgconn.StatementDescription:
			got.description = next
		default:
			return got, err
		}
		if err != nil {
			return got, err
		}
	}
}

func sqlState(err error) string {
	if e, ok := errors.AsType[*pgconn.PgError](err); ok {
		return e.Code
	}
	return ""
}

package larderpg

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/larder-cache/larder/internal/postgres/pgresult"
)

// OpenDB is [stdlib.OpenDB] with a cache: it returns a cached handle for database/sql,
// and so for GORM, sqlx, ent, bun and sqlc. Queries outside transactions are answered from the
// cache where that gives what the database would, and all else goes to pgx's driver.
//
// Its connections are attached, as by [Tracker.Attach]. config is not changed. In
// [sql.Conn.Raw], reach pgx through interface{ Conn() *pgx.Conn }.
func (t *Tracker) OpenDB(config *pgx.ConnConfig, options ...stdlib.OptionOpenDB) *sql.DB {
	config = config.Copy()
	t.Attach(config)
	ping := stdlib.OptionShouldPing(func(_ context.Context, params stdlib.ShouldPingParams) bool {
		return t.tracer.session(params.Conn).shouldPing(idleTooLong)
	})
	return sql.OpenDB(connector{stdlib.GetConnector(*config, append([]stdlib.OptionOpenDB{ping}, options...)...), t})
}

type connector struct {
	driver.Connector
	tracker *Tracker
}

func (c connector) Connect(ctx context.Context) (driver.Conn, error) {
	results, err := c.tracker.results()
	if err != nil {
		return nil, err
	}
	opened, err := c.Connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	plain := opened.(*stdlib.Conn)
	return &dbConn{plainConn: plain, results: results, session: results.tracer.session(plain.Conn()), kind: kindOfDB(plain.Conn().TypeMap())}, nil
}

// kindOfDB tells apart connections whose drivers make different values of the same times.
func kindOfDB(types *pgtype.Map) string {
	kind := "database/sql"
	for _, oid := range [...]uint32{pgtype.TimestampOID, pgtype.TimestamptzOID} {
		var zone *time.Location
		typ, _ := types.TypeForOID(oid)
		switch codec := typ.Codec.(type) {
		case *pgtype.TimestampCodec:
			zone = codec.ScanLocation
		case *pgtype.TimestamptzCodec:
			zone = codec.ScanLocation
		}
		kind += fmt.Sprintf(" %T %t %v", typ.Codec, zone != nil, zone)
	}
	return kind
}

// Under its own name, the embedded field would hide the method Conn.
type plainConn = stdlib.Conn

// A dbConn is a connection of pgx's driver, with all its methods.
type dbConn struct {
	*plainConn
	results *results
	session *session
	kind    string
	columns pgresult.Columns
}

func (c *dbConn) QueryContext(ctx context.Context, sql string, named []driver.NamedValue) (driver.Rows, error) {
	return c.query(ctx, c.session.mode, sql, named)
}

func (c *dbConn) query(ctx context.Context, mode pgx.QueryExecMode, sql string, named []driver.NamedValue) (driver.Rows, error) {
	if c.session.inTransaction() {
		return c.plainConn.QueryContext(ctx, sql, named)
	}
	args := make([]any, len(named))
	for i := range named {
		args[i] = named[i].Value
	}
	r, ok := c.results.newRead(ctx, c.kind, mode, sql, args)
	if !ok {
		return c.plainConn.QueryContext(ctx, sql, named)
	}
	if r.isHopeless() {
		return c.fetch(ctx, r, nil, sql, named)
	}
	id := r.identity(ctx, c.session)
	if id != nil {
		if result := r.local(ctx, id, c.Conn().TypeMap()); result != pgresult.Unfit {
			r.hit(ctx, result)
			return result.DriverRows(&c.columns), nil
		}
	}
	return c.fetch(ctx, r, id, sql, named)
}

// fetch answers a read that the process has no result for. id is nil if it is for the database.
func (c *dbConn) fetch(ctx context.Context, r read, id *identity, sql string, named []driver.NamedValue) (rows driver.Rows, err error) {
	send := func(ctx context.Context) (driver.Rows, error) {
		if !r.changed {
			return c.plainConn.QueryContext(ctx, sql, named)
		}
		sql, args := r.toSend(sql, nil)
		named := make([]driver.NamedValue, len(args))
		for i, arg := range args {
			named[i] = driver.NamedValue{Ordinal: i + 1, Value: arg}
		}
		return c.plainConn.QueryContext(ctx, sql, named)
	}
	if id != nil {
		ran := false
		stored := r.fetch(ctx, c.session, id, func(ctx context.Context) (result pgresult.Result, failure error) {
			ran = true
			rows, err = send(ctx)
			if err != nil {
				return pgresult.Unfit, err
			}
			rows, result, failure = pgresult.RecordDriver(rows, c.session.querySent(), &c.columns)
			return result, failure
		})
		if ran {
			return rows, err
		}
		if stored != pgresult.Unfit {
			r.hit(ctx, stored)
			return stored.DriverRows(&c.columns), nil
		}
	}
	defer r.passed(ctx, time.Now())
	return send(ctx)
}

func (c *dbConn) Prepare(sql string) (driver.Stmt, error) {
	return c.PrepareContext(context.Background(), sql)
}

func (c *dbConn) PrepareContext(ctx context.Context, sql string) (driver.Stmt, error) {
	prepared, err := c.plainConn.PrepareContext(ctx, sql)
	if err != nil {
		return nil, err
	}
	return &dbStmt{prepared.(*stdlib.Stmt), c, sql}, nil
}

// A dbStmt is a prepared statement of pgx's driver, which runs it by its text.
type dbStmt struct {
	*stdlib.Stmt
	conn *dbConn
	sql  string
}

func (s *dbStmt) QueryContext(ctx context.Context, named []driver.NamedValue) (driver.Rows, error) {
	return s.conn.query(ctx, pgx.QueryExecModeCacheStatement, s.sql, named)
}

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/larder-cache/larder/internal/postgres/pgurl"
)

// openPool returns a pool that connects on first use, and that works through a
// pooler in transaction mode.
func (s *settings) openPool(ctx context.Context) (*pgxpool.Pool, error) {
	url := s.databaseURL()
	if url == "" {
		return nil, errors.New("no database is named; set DATABASE_URL or pass --database-url, as in postgres://user@localhost:5432/shop")
	}
	config, err := pgurl.Parse(url)
	if err != nil {
		return nil, fmt.Errorf("the database URL (DATABASE_URL or --database-url) %w", err)
	}
	config.ConnConfig.DefaultQueryExecMode = pgx.QueryExecModeExec
	config.ConnConfig.ConnectTimeout = cmp.Or(config.ConnConfig.ConnectTimeout, 10*time.Second)
	params := config.ConnConfig.RuntimeParams
	params["client_encoding"] = cmp.Or(params["client_encoding"], "UTF8") // as arguments and output are
	return pgxpool.NewWithConfig(ctx, config)
}

// connectPool is openPool for a command that needs the database now.
func (s *settings) connectPool(ctx context.Context) (*pgxpool.Pool, error) {
	pool, err := s.openPool(ctx)
	if err != nil {
		return nil, err
	}
	if err := pool.Ping(ctx); err != nil {
		pool.Close()
		return nil, fmt.Errorf("%w\ncheck DATABASE_URL, and that PostgreSQL is running", err)
	}
	return pool, nil
}

package main

import (
	"context"
	"crypto/rand"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/larder-cache/larder/internal/testing/testserver"
)

const (
	catalogProducts  = 10_000
	catalogInstances = 4
	catalogRound     = 200_000 // operations

	createProducts = `CREATE TABLE products (
		id bigint PRIMARY KEY, sku text NOT NULL, name text NOT NULL, description text NOT NULL,
		category_id bigint NOT NULL, price_cents bigint NOT NULL, in_stock boolean NOT NULL,
		labels text[] NOT NULL, version bigint NOT NULL, updated_at timestamptz NOT NULL)`
	selectProduct = `SELECT id, sku, name, description, category_id, price_cents, in_stock, labels, version, updated_at
		FROM products WHERE id = $1`
	updateProduct = `UPDATE products SET price_cents = price_cents + 1, version = version + 1, updated_at = now()
		WHERE id = $1 RETURNING version`
)

var outdatedLines = []line{
	{title: "outdated reads", metric: "outdated", unit: count, combine: total, reference: "no cache"},
	{title: "of those, by more than 1 s", metric: "late", unit: count, combine: total, reference: "no cache", must: atMost(0)},
}

func catalogRow() experiment {
	return experiment{name: "catalog", contenders: everyone, noWarmUp: true, prepare: prepareCatalog, lines: slices.Concat([]line{
		{
			title: "Catalog on PostgreSQL: database reads saved", metric: "saved", unit: factor, combine: latest,
			reference: "best possible", must: atLeast(20), goal: atLeast(80),
		},
		{title: "counting the cold start", metric: "saved from cold", unit: factor, combine: latest, reference: "best possible"},
		{
			title: "median read, times faster than no cache", metric: "p50", unit: nanoseconds, against: reference, inverse: true,
			reference: "no cache", must: atLeast(20), goal: atLeast(200), plot: "Catalog, median read",
		},
		{title: "p99 read", metric: "p99", unit: nanoseconds, reference: "no cache"},
		{title: "operations", metric: "rate", unit: perSecond, against: reference, reference: "no cache"},
		{title: "longest that a read was outdated", metric: "oldest", unit: nanoseconds, combine: worst, reference: "no cache"},
	}, withPlot(outdatedLines, "Catalog, reads outdated by more than 1 s"))}
}

// withPlot returns lines with the last one plotted.
func withPlot(lines []line, title string) []line {
	lines = slices.Clone(lines)
	lines[len(lines)-1].plot = title
	return lines
}

// A repository is how the trace reaches one instance. Both methods return the
// product's version.
type repository interface {
	read(ctx context.Context, id int64) (int64, error)
	write(ctx context.Context, id int64) (int64, error)
}

// A service is one instance: a cache and a pool.
type service struct {
	cache instance
	db    *pgxpool.Pool
}

func (s service) read(ctx context.Context, id int64) (int64, error) {
	p, err := s.cache.Get(ctx, id)
	return p.Version, err
}

func (s service) write(ctx context.Context, id int64) (version int64, err error) {
	if err := s.db.QueryRow(ctx, updateProduct, id).Scan(&version); err != nil {
		return 0, err
	}
	return version, s.cache.Invalidate(ctx, id)
}

// A catalog is one contender's table, Redis and instances.
type catalog struct {
	services  []service
	histories []history // by product
	selects   atomic.Int64
}

func (l *lab) openCatalog(who string) *catalog {
	c := &catalog{histories: make([]history, l.size(catalogProducts, 20))}
	addr, schema := testserver.StartRedis(l).Addr(), "catalog_"+strings.ToLower(rand.Text())
	config, err := pgxpool.ParseConfig(l.session.postgres().URL())
	l.Check(err)
	config.ConnConfig.RuntimeParams["search_path"] = schema
	for range catalogInstances {
		db, err := pgxpool.NewWithConfig(background, config.Copy())
		l.Check(err)
		l.Cleanup(db.Close)
		load := func(ctx context.Context, id int64) (p product, err error) {
			c.selects.Add(1)
			err = db.QueryRow(ctx, selectProduct, id).Scan(&p.ID, &p.SKU, &p.Name, &p.Description,
				&p.CategoryID, &p.PriceCents, &p.InStock, &p.Labels, &p.Version, &p.UpdatedAt)
			return p, err
		}
		c.services = append(c.services, service{l.open(who, setup{addr: addr, load: load, keys: len(c.histories)}), db})
	}

	db := c.services[0].db
	_, err = db.Exec(background, "CREATE SCHEMA "+schema+"; "+createProducts)
	l.Check(err)
	columns := []string{"id", "sku", "name", "description", "category_id", "price_cents", "in_stock", "labels", "version", "updated_at"}
	_, err = db.CopyFrom(background, pgx.Identifier{"products"}, columns, pgx.CopyFromSlice(len(c.histories), func(i int) ([]any, error) {
		p := newProduct(int64(i))
		return []any{p.ID, p.SKU, p.Name, p.Description, p.CategoryID, p.PriceCents, p.InStock, p.Labels, p.Version, p.UpdatedAt}, nil
	}))
	l.Check(err)
	_, err = db.Exec(background, "VACUUM ANALYZE products")
	l.Check(err)
	return c
}

func (c *catalog) repositories() []repository {
	var repos []repository
	for _, s := range c.services {
		repos = append(repos, s)
	}
	return repos
}

// play has one caller for each repository take the next operation as soon as its
// last has ended.
func (c *catalog) play(l *lab, repos []repository, ops []operation) sample {
	type outcome struct{ took, outdatedFor time.Duration }
	outcomes := make([]outcome, len(ops))
	var cursor atomic.Int64
	took := l.timed(func() error {
		return together(len(repos), func(worker int) error {
			for i := cursor.Add(1) - 1; i < int64(len(ops)); i = cursor.Add(1) - 1 {
				op, h := ops[i], &c.histories[ops[i].id]
				if op.write {
					version, err := repos[worker].write(background, op.id)
					if err != nil {
						return err
					}
					h.acknowledge(version, time.Now())
					continue
				}
				began := time.Now()
				version, err := repos[worker].read(background, op.id)
				outcomes[i].took = time.Since(began)
				if err != nil {
					return err
				}
				outcomes[i].outdatedFor = h.outdatedFor(version, began)
			}
			return nil
		})
	})

	measured := sample{"rate": float64(len(ops)) / took.Seconds(), "loads": float64(c.selects.Swap(0)), "outdated": 0, "late": 0, "oldest": 0}
	var waits []time.Duration
	for i, o := range outcomes {
		if !ops[i].write {
			waits = append(waits, o.took)
		}
		if o.outdatedFor > 0 {
			measured["outdated"]++
			measured["oldest"] = max(measured["oldest"], float64(o.outdatedFor))
		}
		if o.outdatedFor > maxLag {
			measured["late"]++
		}
	}
	measured["reads"], measured["p50"], measured["p99"] = float64(len(waits)), quantile(waits, 0.5), quantile(waits, 0.99)
	return measured
}

func prepareCatalog(l *lab, who string) func() sample {
	c := l.openCatalog(who)
	t, ideal, n := newTrace(len(c.histories)), idealCache{}, l.length(catalogRound, 300)
	var version string
	l.Check(c.services[0].db.QueryRow(background, "SELECT split_part(current_setting('server_version'), ' ', 1)").Scan(&version))
	l.state("PostgreSQL %s, %s products, Zipf skew %.1f, %.0f%% writes, %d instances; %s operations after a cold start of %s.",
		version, grouped(len(c.histories)), skew, writeShare*100, catalogInstances, grouped(n*l.options.rounds), grouped(n))

	round := func() sample {
		ops := t.next(n)
		if who != reference {
			return c.play(l, c.repositories(), ops)
		}
		// With no cache each operation is like the last, so a part gives the timings.
		measured := c.play(l, c.repositories(), ops[:n/20])
		measured["reads"], measured["loads"] = ideal.replay(ops)
		return measured
	}
	cold := round()
	var reads, loads float64
	return func() sample {
		measured := round()
		reads, loads = reads+measured["reads"], loads+measured["loads"]
		measured["saved"] = reads / max(loads, 1)
		measured["saved from cold"] = (cold["reads"] + reads) / (cold["loads"] + loads)
		return measured
	}
}

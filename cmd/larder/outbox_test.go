package main

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"

	"github.com/larder-cache/larder/internal/testing/testserver"
)

const shopSchema = `CREATE TABLE products (id bigint PRIMARY KEY, price int, weight float8, "categoryId" int);`

var installProducts = strings.Fields("outbox install --table products --cache product --key id")

// newShop returns the settings for a new database with a table of products, and psql for it.
func newShop(t *testing.T) (env []string, psql func(sql string) string) {
	url := postgres.NewDatabase(t)
	psql = func(sql string) string {
		t.Helper()
		return postgres.Get(t).Psql(t, url, sql)
	}
	psql(shopSchema)
	return []string{"DATABASE_URL=" + url, "LARDER_NAMESPACE=shop"}, psql
}

func TestOutboxInstallStatusAndUninstall(t *testing.T) {
	t.Parallel()
	env, psql := newShop(t)
	runLarder(t, env, "outbox", "status").succeeds("not installed; run `larder outbox install`")

	flags := []string{"--table", "products", "--cache", "product", "--key", "id", "--tag", "band=categoryId, price", "--tag", "all", "--watch", "weight"}
	for range 2 {
		runLarder(t, env, append([]string{"outbox", "install"}, flags...)...).succeeds("larder relay --namespace shop")
	}
	psql("INSERT INTO products VALUES (1, 5, 0, 7)")
	if got := psql("SELECT refs FROM larder_outbox.pending"); got != "{product:1,#band:7:5,#all}" {
		t.Errorf("the outbox holds %s", got)
	}
	psql("ALTER TABLE products DISABLE TRIGGER USER")
	runLarder(t, env, "outbox", "status").succeeds("1 row, the oldest for", "is disabled; install again",
		"public.products invalidates product:{id} #band:{categoryId}:{price} #all; watches weight")
	runLarder(t, env, "outbox", "status", "--namespace", "blog").succeeds("Triggers   none", "Others     shop")

	uninstall := append([]string{"outbox", "uninstall"}, flags...)
	runLarder(t, env, uninstall...).succeeds("Removed 1 trigger from products")
	runLarder(t, env, uninstall...).succeeds("Nothing was removed")
	runLarder(t, env, "outbox", "uninstall").fails(`"table" not set`)
}

func TestOutboxStatusHasStableJSON(t *testing.T) {
	t.Parallel()
	env, _ := newShop(t)
	runLarder(t, env, installProducts...).succeeds()
	var got bytes.Buffer
	if err := json.Compact(&got, []byte(runLarder(t, env, "outbox", "status", "--json").succeeds().stdout)); err != nil {
		t.Fatal(err)
	}
	const want = `{"namespace":"shop","installed":true,"backlog":0,"oldest_seconds":0,"triggers":[{"table":"public.products",` +
		`"cache":"product","key":["id"],"tags":[],"watch":[],"notify":false,"per_row":false,"problems":[]}],` +
		`"set_aside":0,"latest_set_aside":[],"other_namespaces":[]}`
	if got.String() != want {
		t.Errorf("got  %s\nwant %s", &got, want)
	}
}

func TestOutboxInstallNamesAMistakeAndChangesNothing(t *testing.T) {
	t.Parallel()
	env, psql := newShop(t)
	for flags, want := range map[string]string{
		"--table prodcts --cache product --key id":      `table "prodcts" does not exist`,
		"--table products --cache product --key sku":    `has no column "sku"`,
		"--table products --cache product --key weight": `"weight" of public.products has type double precision`,
		"--table products --cache product":              "has no key",
		"--table products --tag category=":              `has no column ""`,
		"--cache product --key id":                      "names no table",
		"--table=":                                      "names no table",
	} {
		runLarder(t, env, strings.Fields("outbox install "+flags)...).fails(want)
	}
	if got := psql("SELECT to_regnamespace('larder_outbox')"); got != "" {
		t.Errorf("schema %s was created", got)
	}
	runLarder(t, env, "outbox", "install").succeeds("The outbox is installed")
}

func TestOutboxPrintsSQLForAMigrationTool(t *testing.T) {
	t.Parallel()
	env, psql := newShop(t)
	up := runLarder(t, env, append(installProducts, "--print")...).succeeds().stdout
	runLarder(t, env, "outbox", "uninstall", "--table", "products", "--print").fails("nothing to print")
	psql(up + "INSERT INTO products VALUES (1);")
	down := runLarder(t, env, "outbox", "uninstall", "--table", "products", "--print").succeeds().stdout
	psql(down + "INSERT INTO products VALUES (2);")
	if got := psql("SELECT refs FROM larder_outbox.pending"); got != "{product:1}" {
		t.Errorf("the outbox holds %s", got)
	}
}

func TestOutboxCommandsWorkThroughPgBouncer(t *testing.T) {
	t.Parallel()
	env, _ := newShop(t)
	direct := strings.TrimPrefix(env[0], "DATABASE_URL=")
	env = append(env, "DATABASE_URL="+testserver.StartPgBouncer(t, postgres.Get(t)).URL(direct)+"&pool_max_conns=2")
	for range 2 {
		runLarder(t, env, installProducts...).succeeds()
		runLarder(t, env, "outbox", "status").succeeds("product:{id}")
		runLarder(t, env, "outbox", "uninstall", "--table", "products").succeeds("Removed 1 trigger")
	}
}

func TestOutboxInstallNarrowsOnlyWithReplace(t *testing.T) {
	t.Parallel()
	env, _ := newShop(t)
	runLarder(t, env, append(installProducts, "--watch", "price,weight")...).succeeds()
	runLarder(t, env, append(installProducts, "--watch", "price")...).succeeds("--replace drops it")
	runLarder(t, env, "outbox", "status").succeeds("watches price, weight\n")
	runLarder(t, env, append(installProducts, "--watch", "price", "--replace")...).succeeds()
	runLarder(t, env, "outbox", "status").succeeds("watches price\n")
}

func TestOutboxInstallFindsAnAccentedNameInALatin1Database(t *testing.T) {
	t.Parallel()
	server := postgres.Get(t)
	server.Psql(t, server.URL(), "CREATE DATABASE latin1 TEMPLATE template0 LOCALE 'C' ENCODING 'LATIN1'")
	url := strings.Replace(server.URL(), "/postgres?", "/latin1?", 1)
	server.Psql(t, url, "CREATE TABLE cafés (numéro int)")
	env := []string{"DATABASE_URL=" + url, "LARDER_NAMESPACE=shop"}
	runLarder(t, env, strings.Fields("outbox install --table cafés --cache cafe --key numéro")...).succeeds()
	runLarder(t, env, "outbox", "status").succeeds("cafe:{numéro}")
}

package outbox_test

import (
	"os"
	"strings"
	"testing"

	"github.com/larder-cache/larder/internal/testing/testserver"
	"github.com/larder-cache/larder/outbox"
)

// runSample runs a file of testdata in psql.
func (db database) runSample(name string) {
	db.tb.Helper()
	sql, err := os.ReadFile("testdata/" + name)
	must(db.tb, err)
	postgres.Get(db.tb).Psql(db.tb, db.url, string(sql))
}

// wantWarning checks that the status has a warning that contains text, or none if text is empty.
func (db database) wantWarning(text string) {
	db.tb.Helper()
	if got := strings.Join(db.status().Warnings, "\n"); !strings.Contains(got, text) || text == "" && got != "" {
		db.tb.Errorf("got warnings %q, want %q", got, text)
	}
}

// firstReleaseInstall is what the first release ran for watching("price").
const firstReleaseInstall = "format1_install.sql"

func TestInstallUpgradesATriggerOfTheFirstRelease(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, productsTable+fillProducts(2))
	db.runSample(firstReleaseInstall)
	db.wantProblem("")
	db.wantWarning("installed by another release")
	db.exec("UPDATE products SET price = 1 WHERE id = 1")

	db.install(watching("views"))
	db.wantProblem("")
	db.wantWarning("")
	db.expect("", "product:1")
	db.expect("UPDATE products SET price = 2 WHERE id = 1; UPDATE products SET views = 2 WHERE id = 2", "product:1", "product:2")
}

func TestNarrowingByTheFirstReleaseIsReportedAndUndone(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	for lost, newer := range map[string]outbox.Trigger{`column "views"`: watching("price", "views"), "every column": watching()} {
		db := newDatabase(t, productsTable+fillProducts(1), newer)
		db.runSample(firstReleaseInstall)
		db.wantProblem("used to watch " + lost)
		db.install(watching("price"))
		db.wantProblem("")
		db.expect("UPDATE products SET views = 1", "product:1")
	}
}

func TestASwapIsReportedForATriggerOfTheFirstRelease(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, productsTable)
	db.runSample(firstReleaseInstall)
	db.exec("ALTER TABLE products RENAME TO retired; CREATE TABLE products (LIKE retired)")
	if got := db.status().Triggers; len(got) != 2 || got[1].Table != "public.products" || len(got[1].Problems) != 1 {
		t.Errorf("got %+v", got)
	}
}

// testdata/format1_coverage.sql is what users have stored. Never regenerate it.
func TestAStoredCoverageStillOpens(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, productsTable)
	db.runSample(firstReleaseInstall)
	db.runSample("format1_coverage.sql")
	db.wantProblem(`used to watch column "views"`)
	db.wantWarning(`no longer invalidates the tag "category"`)
}

func TestReplaceNarrowsATrigger(t *testing.T) {
	t.Parallel()
	wide, narrow := watching("price", "views"), watching("price")
	wide.Tags, narrow.Tags = []outbox.Tag{{Name: "old"}}, []outbox.Tag{{Name: "new"}}
	db := newDatabase(t, productsTable+fillProducts(1), wide)
	db.install(narrow)
	db.wantWarning(`no longer invalidates the tag "old"`)
	db.expect("UPDATE products SET views = 1", "product:1", "#new")

	narrow.Replace = true
	db.install(narrow)
	db.wantProblem("")
	db.wantWarning("")
	db.expect("UPDATE products SET views = 2")
}

func TestInstallKeepsNoColumnThatIsGone(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, productsTable+fillProducts(1), watching("price", "views"))
	db.exec("ALTER TABLE products DROP views")
	db.install(watching("price"))
	db.wantProblem("")
	db.expect("UPDATE products SET price = 1", "product:1")
}

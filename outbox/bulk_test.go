package outbox_test

import (
	"context"
	"fmt"
	"maps"
	"testing"
	"time"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/testing/testserver"
	"github.com/larder-cache/larder/outbox"
)

const (
	bulkRefs = 25_000
	bulkRows = 30_000
)

func TestAHugeWriteClearsItsCacheAndNoOther(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	for _, watch := range [][]string{nil, {"price"}} {
		trigger := watching(watch...)
		trigger.Tags = []outbox.Tag{{Name: "category", Columns: []string{"category_id"}}}
		inBothModes(t, productsTable+fillProducts(bulkRows), trigger, func(t *testing.T, db database) {
			// The last row has a tag of its own.
			db.exec(fmt.Sprintf("UPDATE products SET price = 1, category_id = CASE id WHEN %d THEN 9 ELSE category_id END", bulkRows))
			if n := db.count("larder_outbox.pending, unnest(refs)"); n > bulkRefs+10 {
				t.Errorf("the outbox holds %d Refs", n)
			}
			db.exec("DELETE FROM larder_outbox.pending WHERE refs[1] LIKE 'product:%'")
			db.expect("", "*product", "#category:0", "#category:1", "#category:2", "#category:9")
			db.expect("UPDATE products SET price = 2 WHERE id = 1", "product:1", "#category:1")
		})
	}
}

// A Clear has to reach whatever the keys that it stands for would have.
func TestAHugeWriteEndsEntriesThatDependOnItsKeysAndSparesOthers(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	db := newDatabase(t, productsTable+fillProducts(bulkRows), productTrigger)
	in := newInstance(db, testserver.StartRedis(t).URL())
	loads := map[string]int{}
	pages, err := larder.New(in.client, "page", func(ctx context.Context, name string) (_ string, err error) {
		switch loads[name]++; name {
		case "nested":
			_, err = in.prices.Get(ctx, 1)
		case "declared":
			larder.DependsOn(ctx, in.prices.Ref(2))
		default:
			larder.DependsOn(ctx, larder.Tag("news"))
		}
		return name, err
	}, larder.Options[string, string]{TTL: time.Hour, CommitLag: time.Minute})
	must(t, err)
	in.startRelay(db, outbox.RelayConfig{})
	for range 2 {
		db.exec("UPDATE products SET price = price + 1")
		must(t, outbox.Sync(t.Context(), in.client, ""))
		for _, name := range []string{"nested", "declared", "unrelated"} {
			_, err := pages.Get(t.Context(), name)
			must(t, err)
		}
	}
	if want := map[string]int{"nested": 2, "declared": 2, "unrelated": 1}; !maps.Equal(loads, want) {
		t.Errorf("got loads %v, want %v", loads, want)
	}
}

func TestManyStatementsOfOneTransactionCountTogether(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	db := newDatabase(t, productsTable+fillProducts(bulkRows), productTrigger)
	for _, rows := range []int{100, 2000} {
		db.exec(fmt.Sprintf(`DO $$ BEGIN FOR n IN 0..%d BY %[2]d LOOP
			UPDATE products SET price = n WHERE id > n AND id <= n + %[2]d; END LOOP; END $$`, bulkRows, rows))
		db.exec("DELETE FROM larder_outbox.pending WHERE refs[1] LIKE 'product:%'")
		db.expect("", "*product")
	}
}

func TestAHugeWriteThatIsRolledBackHidesNoLaterOne(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	inBothModes(t, productsTable+fillProducts(bulkRows), productTrigger, func(_ *testing.T, db database) {
		db.expect(`BEGIN; SAVEPOINT bulk; DELETE FROM products; ROLLBACK TO bulk;
			UPDATE products SET price = 1 WHERE id = 1; COMMIT`, "product:1")
	})
}

func TestAHugeUpdateOfUnwatchedColumnsClearsNothing(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, productsTable+fillProducts(bulkRows), watching("price"))
	db.expect("UPDATE products SET views = 1")
	db.expect("UPDATE products SET views = 2, price = (id = 7)::int", "product:7")
}

package larderpg_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/larder-cache/larder/internal/observe/insight"
	"github.com/larder-cache/larder/internal/postgres/pgadmit"
	"github.com/larder-cache/larder/internal/testing/testserver"
	"github.com/larder-cache/larder/larderpg"
)

func TestKeysThatNeverRepeatAreLeftToTheDatabase(t *testing.T) {
	t.Parallel()
	s := newShop(t, "")
	h := s.open("pool")
	for id := range 1000 {
		h.read(productName, id)
	}
	if q := s.account("FROM products"); q.Runs > 200 || q.Passed < 700 {
		t.Errorf("its account is %+v", q)
	}
	h.warm(productName, 5000) // one that does repeat is still stored
}

func TestTextsThatNeverRepeatAreNotPlanned(t *testing.T) {
	t.Parallel()
	s := newShop(t, "")
	h := s.open("db")
	for id := range 200 {
		h.read(fmt.Sprint("SELECT name FROM products WHERE id = ", id))
	}
	if queries := s.queries(); len(queries) != 0 {
		t.Errorf("the accounts are %+v", queries)
	}
	h.warm("SELECT name FROM products WHERE id = 1")
}

func TestAQueryThatDoesNotPayStopsCostingWritersUntilItDoes(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	s := newShop(t, "")
	h := s.open("pool")
	const stock = "SELECT stock FROM products WHERE id = $1"
	sell := func() { h.exec("UPDATE products SET stock = stock + 1 WHERE id = 1") }
	h.warm(stock, 1)
	for round := 0; s.account("stock").State != insight.PassedThrough; round++ {
		if round == 1000 {
			t.Fatalf("its account is %+v", s.account("stock"))
		}
		sell()
		h.read(stock, 1)
	}
	q := s.account("stock")
	if q.Reason != pgadmit.WritersWait && q.Reason != pgadmit.FewHits || len(q.DependsOn) != 1 || q.DependsOn[0].Ended < 30 {
		t.Errorf("its account is %+v", q)
	}
	testserver.Eventually(t, "a write waits for nothing", func() bool {
		before := s.tracker.Waits()
		sell()
		return s.tracker.Waits() == before
	})
	h.warm(stock, 1) // the writes have stopped
}

func TestAReloadThatBringsNothingNewIsCounted(t *testing.T) {
	t.Parallel()
	s := newShopWith(t, postgres.NewDatabase(t), "", larderpg.Config{CommitLag: 4 * time.Second}) // changes are counted with each heartbeat
	h := s.open("db")
	const search = "SELECT id FROM products WHERE name LIKE $1"
	h.warm(search, "%1")
	s.write("UPDATE products SET name = 'renamed' WHERE id = 2")
	h.warm(search, "%1")
	if q := s.account("LIKE"); q.Unchanged != 1 || q.Hits != 2 || q.Saved <= 0 || q.DependsOn[0].Ended != 1 || q.State != insight.Served {
		t.Errorf("its account is %+v", q)
	}
	testserver.Eventually(t, "the account names the column", func() bool {
		return slices.Contains(s.account("LIKE").DependsOn[0].Changes, insight.Change{Column: "name", Rows: 1})
	})
}

func TestATrialServesNothingAndCountsWhatItWouldHave(t *testing.T) {
	eachHandle(t, func(t *testing.T, kind string) {
		s := newShopWith(t, postgres.NewDatabase(t), "UPDATE products SET name = 'now' WHERE id = 2",
			larderpg.Config{Trial: true, CommitLag: time.Minute})
		h := s.open(kind)
		for i := range 10 {
			h.exec("UPDATE products SET name = $1 WHERE id = 1", fmt.Sprint("name ", i))
			h.expectAnswer(fmt.Sprint("name ", i), productName, 1)
			h.expectNoHit(productName, 1)
		}
		const moment = "SELECT name::timestamptz FROM products WHERE id = $1" // Larder cannot know that the row says 'now'
		h.expectNoHit(moment, 2)
		testserver.Eventually(t, "the wrong answers are counted", func() bool { return s.account("timestamptz").Wrong > 0 })
		if q := s.account("SELECT name FROM"); q.Hits == 0 || q.Saved <= 0 || q.Wrong != 0 || s.tracker.Waits() != 0 {
			t.Errorf("after %d waits, its account is %+v", s.tracker.Waits(), q)
		}
	})
}

func TestAccountsShowNoValues(t *testing.T) {
	t.Parallel()
	s := newShop(t, "")
	h := s.open("pool")
	h.warm("SELECT id FROM products WHERE name = 'secret' AND slug = $1", "secret")
	for range 3 {
		if _, err := h.query(t.Context(), `SELECT id FROM products WHERE name = "secret"`); err == nil {
			t.Error("there is no such column")
		}
	}
	if shown := fmt.Sprintf("%+v %s", s.queries(), s.log.String()); len(s.queries()) != 2 || strings.Contains(shown, "secret") {
		t.Errorf("they show %s", shown)
	}
}

package insight

import (
	"context"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/addon"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

func openCore(t *testing.T, url string) addon.Core {
	t.Helper()
	client, err := larder.Open(url, larder.Config{MaxLag: time.Minute, Timeout: 10 * time.Second, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = client.Close(context.Background()) })
	return addon.Of(client)
}

func TestAProcessWritesOnlyWhenItsAccountsHaveChanged(t *testing.T) {
	server := testserver.StartRedis(t)
	table := QueriesOf(openCore(t, server.URL()))
	table.startSharing.Do(func() {}) // the test keeps the time
	account, s := table.Account("main", "SELECT 1"), &sharer{table: table, process: "p"}
	for _, step := range []struct {
		name   string
		do     func()
		writes bool
	}{
		{"a run", func() { account.Add(Run{}) }, true},
		{"nothing", func() {}, false},
		{"a hit", func() { account.Hit(time.Second) }, true},
		{"a new route", func() { account.RanIn("/") }, true},
		{"the same route", func() { account.RanIn("/") }, false},
		{"a change by another process", func() { table.Changed("main", 1, Change{"name", 1}) }, false},
	} {
		const key = "larder:{larder}:accounts"
		server.Client().Del(t.Context(), key)
		step.do()
		s.writeIfChanged(t.Context())
		if wrote := server.Client().Exists(t.Context(), key).Val() == 1; wrote != step.writes {
			t.Errorf("after %s, it wrote: %v", step.name, wrote)
		}
	}
}

func TestARunningProcessReachesTheReportWithinSeconds(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	core := openCore(t, testserver.StartRedis(t).URL())
	QueriesOf(core).Account("main", "SELECT 1").Hit(time.Minute)
	testserver.Eventually(t, "the accounts", func() bool {
		fleet, err := ReadFleet(t.Context(), core.Store(), core.Sealer(), time.Hour)
		return err == nil && fleet.Serving != nil && strings.HasSuffix(fleet.Serving.Headline(), "has saved 1 min")
	})
}

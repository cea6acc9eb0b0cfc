//go:build unix

package main

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/addon"
	"github.com/larder-cache/larder/internal/coherence/source"
	"github.com/larder-cache/larder/internal/read/scope"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

func TestInspectAndWatchSayWhatTrackedRefsMean(t *testing.T) {
	t.Parallel()
	a, url, ctx := startShopApp(t, testserver.StartRedis(t).URL(), larder.Config{}), postgres.NewDatabase(t), t.Context()
	postgres.Get(t).Psql(t, url, "CREATE TABLE stock (id int)")
	oid := strings.TrimSpace(postgres.Get(t).Psql(t, url, "SELECT 'stock'::regclass::oid"))
	src, err := addon.Of(a.client).Sources().Track(source.Tracking{Name: "main", CommitLag: time.Hour})
	if err != nil {
		t.Fatal(err)
	}
	src.StartListening()
	src.Lease(addon.Of(a.client).Now(), time.Hour)
	row := src.Ref("t"+oid+".shape", "values")
	stock, err := larder.New(a.client, "stock", func(ctx context.Context, _ int) (int, error) {
		scope.From(ctx).RestOn(src)
		scope.From(ctx).Depend(src.Ref("t"+oid, ""), row)
		return 1, nil
	}, larder.Options[int, int]{MaxLag: time.Minute})
	now, nowErr := src.Now(ctx)
	if err := errors.Join(err, nowErr, src.SetWatermark(ctx, now), src.SyncLog(ctx)); err != nil {
		t.Fatal(err)
	}
	if _, err := stock.Get(ctx, 1); err != nil {
		t.Fatal(err)
	}
	a.run("inspect", "stock:1").succeeds("fresh", "(table "+oid+" as a whole)", "Rests on     the database main, whose commits are known up to").hides("*=")

	a.env = append(a.env, "DATABASE_URL="+url)
	watch := startLarder(t, a.env, "watch")
	watch.WaitForLine("watching")
	if _, err := src.Publish(ctx, []string{row, src.Ref("schema", "")}); err != nil {
		t.Fatal(err)
	}
	const meaning = " (the rows of stock that match a query's values)"
	watch.WaitForLine(row + meaning)
	watch.WaitForLine("the schema of the database main changed")
	a.run("inspect", "stock:1").succeeds("outdated: "+row+" was invalidated", "Depends on   "+row+meaning)
}

func TestEveryInternalRefHasAMeaningAndNoOtherHas(t *testing.T) {
	e := refExplainer{tables: map[uint64]string{}}
	for text, want := range map[string]string{
		"*@main": "everything from the database main", "*~0-5460": "Cluster slots 0-5460", "*=commit:5:outbox/": "own use",
		"@main/t7.x": "reads of table 7, in any row", "@main/leader": "another process", "@main/later": "something in", "@": "own use",
		"product:@1": "", "#@main/t7": "", "*product": "", "*": "",
	} {
		if got := e.meanings(t.Context(), []string{text})[text]; !strings.Contains(got, want) || (got == "") != (want == "") {
			t.Errorf("%s means %q, want %q", text, got, want)
		}
	}
}

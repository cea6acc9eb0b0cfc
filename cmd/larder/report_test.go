package main

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/addon"
	"github.com/larder-cache/larder/internal/observe/insight"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

// keepAccounts is a process that counts something, and then closes.
func keepAccounts(t *testing.T, url string, config larder.Config, trial bool, count func(*insight.QueryTable)) {
	t.Helper()
	config.Timeout, config.Logger = 10*time.Second, slog.New(slog.DiscardHandler)
	client, err := larder.Open(url, config)
	if err != nil {
		t.Fatal(err)
	}
	core := addon.Of(client)
	closeTracker := insight.Of(core).Trackers.Add("main", func() insight.Tracker { return insight.Tracker{Name: "main", Trial: trial} })
	count(insight.QueriesOf(core))
	closeTracker()
	if err := client.Close(t.Context()); err != nil {
		t.Fatal(err)
	}
}

func TestReportAddsUpTheProcessesAndKeepsATrialApart(t *testing.T) {
	t.Parallel()
	url := testserver.StartRedis(t).URL()
	const hostile = "\x1b[2J\nforged\tline\u202e"
	for _, route := range []string{"GET /a", "GET /b" + hostile} {
		keepAccounts(t, url, larder.Config{}, false, func(table *insight.QueryTable) {
			table.Account("main", "SELECT harmless"+hostile).Hit(time.Minute)
			users := &insight.Use{Text: "users(id = ?)", Table: "users", OID: 1}
			table.Changed("main", 1, insight.Change{Column: "seen" + hostile, Rows: 7})
			culprit := table.Account("main", "SELECT * FROM users WHERE id = ?")
			culprit.RanIn(route)
			for range 3 {
				culprit.Add(insight.Run{Uses: []*insight.Use{users}, EndedBy: users, Took: time.Second, Cost: time.Second})
			}
		})
	}
	keepAccounts(t, url, larder.Config{}, true, func(table *insight.QueryTable) {
		table.Account("main", "SELECT tried").Hit(time.Hour)
		table.Account("main", "SELECT tried").Wrong()
	})

	env := []string{"REDIS_URL=" + url}
	text := runLarder(t, env, "report").succeeds().hides("\x1b").hides("\u202e").hides("\nforged").hides("\t").stdout
	t.Log(text)
	rest := strings.Join(strings.Fields(text), " ")
	for _, want := range []string{
		"Larder has saved 1 min 54 s.", "2 processes", "1 12 s -6 s 0 6 6 0 0 served SELECT * FROM users WHERE id = ?", "2 0 2 min 2 0",
		"made it load again 6 times", "changed in 7 rows", "Routes: GET /a, GET /b",
		"Larder would have saved 1 h. 1 answer would have been wrong.", "1 process,", "WRONG", "larderpg.Fresh",
	} {
		var found bool
		if _, rest, found = strings.Cut(rest, want); !found {
			t.Fatalf("%q is missing or out of order", want)
		}
	}
	runLarder(t, env, "report", "--top", "1").succeeds("And 1 more").hides("harmless")

	var report fleetReport
	if err := json.Unmarshal([]byte(runLarder(t, env, "report", "--json").succeeds().hides("\u202e").stdout), &report); err != nil {
		t.Fatal(err)
	}
	if g := report.Serving; g.Processes != 2 || g.Totals.Saved != 2*time.Minute || g.Queries[0].Reloads != 6 || report.Trial.Totals.Wrong != 1 {
		t.Errorf("got %+v and %+v", g, report.Trial)
	}
	runLarder(t, env, "report", "--active", "1ns").succeeds("No process of namespace larder")
}

func TestReportNeedsTheKeysOfEncryptedAccounts(t *testing.T) {
	t.Parallel()
	server, secret := testserver.StartRedis(t), bytes.Repeat([]byte("k"), 32)
	count := func(table *insight.QueryTable) { table.Account("main", "SELECT salary").Hit(time.Second) }
	keepAccounts(t, server.URL(), larder.Config{EncryptionKeys: []larder.EncryptionKey{{ID: "one", Secret: secret}}}, false, count)
	env := []string{"REDIS_URL=" + server.URL()}
	runLarder(t, env, "report").fails("encrypted", "LARDER_ENCRYPTION_KEYS")
	runLarder(t, append(env, "LARDER_ENCRYPTION_KEYS=one:"+base64.StdEncoding.EncodeToString(secret)), "report").succeeds("SELECT salary")
	keepAccounts(t, server.URL(), larder.Config{}, false, count)
	runLarder(t, env, "report").succeeds("has saved 1 s", "accounts are encrypted: 1 process")
}

func TestReportNamesBadInput(t *testing.T) {
	t.Parallel()
	env := []string{"REDIS_URL=" + testserver.StartRedis(t).URL()}
	runLarder(t, nil, "report").fails("REDIS_URL")
	runLarder(t, env, "report", "--top", "0").fails("--top")
	runLarder(t, env, "report", "--active", "-1m").fails("--active")
	if o := runLarder(t, env, "report").fails("namespace larder has no log"); o.status != statusNoNamespace {
		t.Errorf("the status is %d", o.status)
	}
}

package main

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

// A shopApp is an application that the commands look at, in namespace shop.
type shopApp struct {
	t        *testing.T
	env      []string
	client   *larder.Client
	products *larder.Cache[string, string]
	pages    *larder.Cache[pageKey, string] // built from products
}

type pageKey struct {
	ID   string
	Lang string `larder:"variant"`
}

func startShopApp(t *testing.T, url string, config larder.Config) shopApp {
	t.Helper()
	config.Namespace, config.Timeout, config.MaxLag = "shop", 10*time.Second, 10*time.Second
	config.Logger = slog.New(slog.DiscardHandler)
	client, err := larder.Open(url, config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { closeClient(client) })
	a := shopApp{t: t, env: []string{"REDIS_URL=" + url, "LARDER_NAMESPACE=shop"}, client: client}
	if config.IDSecret != nil {
		a.env = append(a.env, "LARDER_ID_SECRET="+base64.StdEncoding.EncodeToString(config.IDSecret))
	}
	a.products, err = larder.New(client, "product", func(_ context.Context, id string) (string, error) {
		if id == "missing" {
			return "", larder.ErrNotFound
		}
		return "price of " + id, nil
	}, larder.Options[string, string]{TTL: time.Hour, Jitter: -1, NotFoundTTL: time.Hour, Tags: func(id, _ string) []string {
		if id == "untagged" {
			return nil
		}
		return []string{"category:7"}
	}})
	if err != nil {
		t.Fatal(err)
	}
	a.pages, err = larder.New(client, "page", func(ctx context.Context, key pageKey) (string, error) {
		return a.products.Get(ctx, key.ID)
	}, larder.Options[pageKey, string]{})
	if err := errors.Join(err, client.Sync(t.Context())); err != nil {
		t.Fatal(err)
	}
	return a
}

func (a shopApp) load(ids ...string) {
	a.t.Helper()
	for _, id := range ids {
		if _, err := a.products.Get(a.t.Context(), id); err != nil && id != "missing" {
			a.t.Fatal(err)
		}
	}
}

func (a shopApp) invalidate(texts ...string) {
	a.t.Helper()
	refs := make([]larder.Ref, len(texts))
	for i, text := range texts {
		refs[i], _ = larder.ParseRef(text) // Invalidate refuses the zero Ref
	}
	if err := a.client.Invalidate(a.t.Context(), refs...); err != nil {
		a.t.Fatal(err)
	}
}

// cached reports whether the application, once in sync, would answer without a load.
func (a shopApp) cached(id string) bool {
	a.t.Helper()
	if err := a.client.Sync(a.t.Context()); err != nil {
		a.t.Fatal(err)
	}
	_, err := a.products.Peek(a.t.Context(), id)
	return err == nil
}

const witnessKey = "shop:{shop}:w:#category:7"

// awaitWitness waits for what the load of a tagged product writes in the background.
func awaitWitness(t *testing.T, server *testserver.Redis) {
	testserver.Eventually(t, "the tag's witness", func() bool { return server.Client().Exists(t.Context(), witnessKey).Val() == 1 })
}

// overflowLog invalidates more than the log keeps.
func (a shopApp) overflowLog() {
	texts := make([]string, 1400)
	for i := range texts {
		texts[i] = fmt.Sprintf("#%04000d", i)
	}
	a.invalidate(texts...)
}

func (a shopApp) run(args ...string) outcome {
	a.t.Helper()
	return runLarder(a.t, a.env, args...)
}

func decodeOutput[T any](t *testing.T, text string) (v T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &v); err != nil {
		t.Fatalf("%v in %s", err, text)
	}
	return v
}

func TestInspectDescribesAnEntryAndShowsItsValueOnlyOnRequest(t *testing.T) {
	t.Parallel()
	a := startShopApp(t, testserver.StartRedis(t).URL(), larder.Config{})
	a.load("42", "missing")
	a.run("inspect", "product:42").succeeds("shop:product:42", "fresh", "left", "bytes", "Depends on   #category:7").hides("price of")
	a.run("inspect", "product:42", "--json").succeeds().hides("price of")
	a.run("inspect", "product:42", "--values").succeeds(`Value        "price of 42"`)
	a.run("inspect", "product:missing", "--values").succeeds(`a cached "not found"`)
	a.run("inspect", "product:43").succeeds("none in Redis")
	a.run("inspect", "product").fails("not a Ref")
	a.run("inspect").fails("give one Ref")

	report := decodeOutput[struct{ Entries []map[string]any }](t, a.run("inspect", "product:42", "--json", "--values").succeeds().stdout)
	e := report.Entries[0]
	const want = "age_seconds bytes compressed depends_on encryption_key key lease load_seconds not_found reason stale_seconds state ttl_seconds value variant version"
	if got := strings.Join(slices.Sorted(maps.Keys(e)), " "); got != want {
		t.Fatalf("an entry has the fields %s", got)
	}
	if life := e["age_seconds"].(float64) + e["ttl_seconds"].(float64); e["value"] != "price of 42" || life < 3599 || life > 3660 {
		t.Errorf("got %v, want the value, and an age and a TTL that add up to an hour", e)
	}
}

func TestInspectAgreesWithANewProcessOnWhetherAnEntryIsValid(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	for name, c := range map[string]struct {
		id     string
		change func(shopApp, *testserver.Redis)
		want   string
	}{
		"another tag": {"42", func(a shopApp, _ *testserver.Redis) { a.invalidate("#category:8", "*page") }, "fresh"},
		"its key":     {"42", func(a shopApp, _ *testserver.Redis) { a.invalidate("product:42") }, "none in Redis"},
		"its tag":     {"42", func(a shopApp, _ *testserver.Redis) { a.invalidate("#category:7") }, "outdated: #category:7 was invalidated at"},
		"its tag, before the load": {"42", func(a shopApp, _ *testserver.Redis) {
			a.invalidate("#category:7")
			a.load("42")
		}, "fresh"},
		"a write": {"42", func(a shopApp, _ *testserver.Redis) {
			_, _ = a.products.Write(a.t.Context(), "42", func(context.Context) (string, error) { return "new", nil })
		}, "fresh"},
		"a Clear that has left the log": {"untagged", func(a shopApp, _ *testserver.Redis) {
			a.invalidate("*product")
			a.overflowLog()
		}, "outdated: *product"},
		"a trimmed log": {"42", func(a shopApp, server *testserver.Redis) {
			awaitWitness(a.t, server)
			a.overflowLog()
		}, "fresh"},
		"a trimmed log, and no witness": {"42", func(a shopApp, server *testserver.Redis) {
			awaitWitness(a.t, server)
			server.Client().Del(a.t.Context(), witnessKey)
			a.overflowLog()
		}, "unknown: the log no longer reaches"},
		"a trimmed log, and no tags": {"untagged", func(a shopApp, _ *testserver.Redis) { a.overflowLog() }, "fresh"},
		"a new epoch": {"42", func(a shopApp, server *testserver.Redis) {
			server.Client().Del(a.t.Context(), "shop:{shop}:meta")
			a.cached("42")
		}, "outdated: it belongs to an epoch that has ended"},
		"another type": {"42", func(a shopApp, server *testserver.Redis) {
			server.Client().Set(a.t.Context(), "shop:product:42", "x", 0)
		}, "unreadable: the key is not a hash"},
		"garbage": {"42", func(a shopApp, server *testserver.Redis) {
			rdb, ctx := server.Client(), a.t.Context()
			rdb.HSet(ctx, "shop:product:42", rdb.HKeys(ctx, "shop:product:42").Val()[0], "x")
		}, "unreadable: the entry is cut short"},
	} {
		t.Run(name, func(t *testing.T) {
			server := testserver.StartRedis(t)
			a := startShopApp(t, server.URL(), larder.Config{})
			a.load(c.id)
			c.change(a, server)
			a.run("inspect", "product:"+c.id).succeeds(c.want)
			if served := startShopApp(t, server.URL(), larder.Config{}).cached(c.id); served != (c.want == "fresh") {
				t.Errorf("a new process serves it: %v", served)
			}
		})
	}
}

func TestInspectTellsStaleExpiredAndLoadingEntriesApart(t *testing.T) {
	t.Parallel()
	a := startShopApp(t, testserver.StartRedis(t).URL(), larder.Config{})
	for state, opts := range map[string]larder.Options[int, int]{
		"stale":   {TTL: time.Millisecond, Stale: time.Hour, LoadTimeout: 5 * time.Minute},
		"expired": {TTL: time.Millisecond, StaleIfError: time.Hour, LoadTimeout: 5 * time.Minute},
	} {
		cache, err := larder.New(a.client, state, func(context.Context, int) (int, error) {
			return len(a.run("inspect", state+":1").succeeds("empty: no value", "held by a loader").stdout), nil
		}, opts)
		if err != nil {
			t.Fatal(err)
		}
		if _, err := cache.Get(t.Context(), 1); err != nil {
			t.Fatal(err)
		}
		testserver.Eventually(t, "the state "+state, func() bool {
			return strings.Contains(a.run("inspect", state+":1").stdout, "State        "+state)
		})
	}
}

func TestInspectFindsVariantsAcrossAClusterAndOnlyThoseOfTheKey(t *testing.T) {
	t.Parallel()
	cluster := testserver.StartCluster(t, testserver.ClusterOptions{Replicas: 1})
	cluster.Failover("shop:{shop}:log") // the old primary stays on the list of nodes
	a := startShopApp(t, cluster.URL(), larder.Config{})
	for _, key := range []pageKey{{"[a]*", "de"}, {"[a]*", "en"}, {"[a]*", "{fr}"}, {"[a]*", "it"}, {"ab", "nl"}} {
		if _, err := a.pages.Get(t.Context(), key); err != nil {
			t.Fatal(err)
		}
	}
	a.run("inspect", "page:[a]*").succeeds("Variant      de", "Variant      en", "Variant      {fr}", "Variant      it", "Depends on   product:[a]*").
		hides("page:ab").hides("outdated")
	a.run("inspect", "page:[a]*", "--scan-timeout", "1ns").succeeds("there may be more variants")
	a.run("invalidate", "product:[a]*").succeeds()
	a.run("inspect", "page:[a]*").succeeds("outdated: product:[a]* was invalidated").hides("fresh")
	a.run("doctor").succeeds(cluster.PrimaryFor("shop:{shop}:log").Addr()+": a primary with 0 replicas", "may run every command", "unbroken")
}

func TestInspectSaysWhenATagWasLastInvalidated(t *testing.T) {
	t.Parallel()
	a := startShopApp(t, testserver.StartRedis(t).URL(), larder.Config{})
	a.run("inspect", "#category:7").succeeds("Invalidated  not by this Ref since")
	a.invalidate("#category:7")
	a.run("inspect", "#category:7").succeeds(" ago").hides("not by")
}

func TestInspectWorksWithHiddenIDsAndEncryptedValues(t *testing.T) {
	t.Parallel()
	key := larder.EncryptionKey{ID: "k1", Secret: []byte("0123456789abcdef")}
	a := startShopApp(t, testserver.StartRedis(t).URL(), larder.Config{
		IDSecret: []byte("fedcba9876543210"), EncryptionKeys: []larder.EncryptionKey{key},
	})
	a.load("ann@example.com")
	inspect := func(setting string) outcome {
		return runLarder(t, append(slices.Clone(a.env), setting), "inspect", "product:ann@example.com", "--values")
	}
	a.run("inspect", "product:ann@example.com").succeeds("fresh", "encrypted with key k1")
	inspect("LARDER_ENCRYPTION_KEYS=k1:" + base64.StdEncoding.EncodeToString(key.Secret)).succeeds("price of ann@example.com")
	inspect("LARDER_ENCRYPTION_KEYS=").fails("encrypted with key k1; add that to LARDER_ENCRYPTION_KEYS")
	inspect("LARDER_ENCRYPTION_KEYS=k1:" + strings.Repeat("A", 22)).fails("check the secret")
	inspect("LARDER_ID_SECRET=").fails("LARDER_ID_SECRET is not set")
}

func TestControlCharactersInKeysAndValuesNeverReachTheTerminal(t *testing.T) {
	t.Parallel()
	const id = "a\x1b[2J\nb\x7f\u009b\u202e\U000e0041"
	a := startShopApp(t, testserver.StartRedis(t).URL(), larder.Config{})
	a.invalidate("product:" + id)
	a.load(id)
	outputs := []string{
		a.run("inspect", "product:"+id, "--values").succeeds(`a\x1b[2J\nb`).stdout,
		a.run("inspect", "product:"+id, "--values", "--json").succeeds().stdout,
		a.run("invalidate", "product:"+id, "--dry-run").succeeds(`a\x1b[2J\nb`).stdout,
		a.run("invalidate", "product:"+id, "--json").succeeds().stdout,
		startLarder(t, a.env, "watch", "--since", "1h").WaitForLine(`a\x1b[2J\nb`),
		startLarder(t, a.env, "watch", "--since", "1h", "--json").WaitForLine("product:"),
	}
	for _, text := range outputs {
		if strings.ContainsAny(text, "\x1b\x7f\u009b\u202e\U000e0041") || strings.Contains(text, "\nb") {
			t.Errorf("unescaped: %q", text)
		}
	}
	if got := decodeOutput[watchEvent](t, outputs[5]).Refs; !slices.Equal(got, []string{"product:" + id}) {
		t.Errorf("the JSON decodes to %q", got)
	}
}

func TestCommandsLeaveAMistypedNamespaceUncreated(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	a := startShopApp(t, server.URL(), larder.Config{})
	a.env = append(a.env, "LARDER_NAMESPACE=shpo")
	for _, command := range []string{"inspect", "invalidate"} {
		if o := a.run(command, "product:42").fails("namespace shpo has no log", "larder doctor"); o.status != statusNoNamespace {
			t.Errorf("%s exited with %d", command, o.status)
		}
	}
	a.run("doctor").succeeds("namespace shpo has no log", "this Redis has shop")
	startLarder(t, a.env, "watch").WaitForLine("it has no log yet")
	if keys, err := server.Client().Keys(t.Context(), "shpo*").Result(); err != nil || len(keys) > 0 {
		t.Errorf("Redis now has %q, %v", keys, err)
	}
}

func TestCommandsNameWhyRedisCannotBeUsedButNoPassword(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	locked := testserver.StartRedis(t, "--requirepass", "right").Addr()
	for url, want := range map[string]string{
		"":                             "set REDIS_URL",
		"redis://:hunter2@" + locked:   "check the user and password",
		"redis://" + locked:            "check the user and password",
		"redis://:hunter2#x@" + locked: "invalid Redis URL",
		"redis://:hunter2@" + testserver.FreeAddr(t):                                                                           "connection refused",
		"redis://:hunter2@" + testserver.StartRedisTLS(t).Addr():                                                               "rediss://",
		"redis://:hunter2@" + testserver.StartRedis(t, "--rename-command", "auth", "", "--rename-command", "hello", "").Addr(): "unknown command",
	} {
		for _, args := range [][]string{{"doctor"}, {"doctor", "--json"}, {"inspect", "a:1"}, {"invalidate", "a:1"}, {"watch"}} {
			o := runLarder(t, []string{"REDIS_URL=" + url}, args...).fails().hides("hunter2")
			if !strings.Contains(o.stdout+o.stderr, want) {
				t.Errorf("larder %s with %s: want %q in %s%s", args, url, want, o.stdout, o.stderr)
			}
		}
	}
}

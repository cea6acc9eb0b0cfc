package main

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/testing/testserver"
	"github.com/larder-cache/larder/writebehind"
)

// A refusingShop is an application whose sink rejects everything until it is mended.
type refusingShop struct {
	env    []string
	carts  *writebehind.Cache[string, string]
	mended atomic.Bool
	saved  sync.Map
}

func startRefusingShop(t *testing.T, cfg larder.Config, keys ...string) *refusingShop {
	t.Helper()
	url := testserver.StartRedis(t).URL()
	shop := &refusingShop{env: []string{"REDIS_URL=" + url}}
	cfg.Logger, cfg.Timeout = slog.New(slog.DiscardHandler), 5*time.Second
	client, err := larder.Open(url, cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { closeClient(client) })
	shop.carts, err = writebehind.New(client, "cart",
		func(context.Context, string) (string, error) { return "", larder.ErrNotFound },
		func(_ context.Context, batch []writebehind.Write[string, string]) error {
			if !shop.mended.Load() {
				return fmt.Errorf("no such\nproduct: %w", writebehind.ErrRejected)
			}
			for _, w := range batch {
				shop.saved.Store(w.Key, w.Value)
			}
			return nil
		}, writebehind.Options[string, string]{Interval: 20 * time.Millisecond, Strict: true})
	for _, key := range keys {
		err = errors.Join(err, shop.carts.Put(t.Context(), key, "two lamps"))
	}
	if err = errors.Join(err, shop.carts.Flush(t.Context())); err != nil {
		t.Fatal(err)
	}
	return shop
}

func TestDeadLettersAreListedReplayedAndDropped(t *testing.T) {
	t.Parallel()
	shop := startRefusingShop(t, larder.Config{}, "ann", "bob", "\x1b[2J")
	runLarder(t, shop.env, "deadletter", "list").
		succeeds("cart: 3 dead letters, 0 keys pending", "cart:ann", `cart:\x1b[2J`, `no such\nproduct`).hides("lamps").hides("\x1b")
	runLarder(t, shop.env, "deadletter", "list", "cart", "--values", "--limit", "1").succeeds(`"two lamps"`, "and 2 more")

	runLarder(t, shop.env, "deadletter", "drop", "cart:bob", "cart:bpb").fails(`"cart:bpb" is not a dead letter`)
	if got, err := shop.carts.Get(t.Context(), "bob"); got != "two lamps" {
		t.Fatalf("a dead letter reads as %q, %v", got, err)
	}
	runLarder(t, shop.env, "deadletter", "drop", "cart:bob").succeeds("1 dead letter dropped")
	testserver.Eventually(t, "the dropped write to leave the cache", func() bool {
		_, err := shop.carts.Get(t.Context(), "bob")
		return errors.Is(err, larder.ErrNotFound)
	})

	shop.mended.Store(true)
	runLarder(t, shop.env, "deadletter", "replay", "*cart", "--json").succeeds(`"replayed": 2`)
	if err := shop.carts.Flush(t.Context()); err != nil {
		t.Fatal(err)
	}
	ann, _ := shop.saved.Load("ann")
	if _, bob := shop.saved.Load("bob"); ann != "two lamps" || bob {
		t.Errorf("saved %v for ann, and something for bob: %v", ann, bob)
	}
	runLarder(t, shop.env, "deadletter", "list", "--json").succeeds(`"dead_letters": []`)
}

func TestDeadLettersBeyondOnePageAreAllHandled(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	var keys []string
	for i := range 2*deadLetterPage + 1 {
		keys = append(keys, fmt.Sprint(i))
	}
	shop := startRefusingShop(t, larder.Config{}, keys...)
	var list deadLetterList
	out := runLarder(t, shop.env, "deadletter", "list", "--json", "--limit", "0").succeeds().stdout
	if err := json.Unmarshal([]byte(out), &list); err != nil || len(list.Journals[0].DeadLetters) != len(keys) {
		t.Fatalf("%v in %s", err, out)
	}
	runLarder(t, shop.env, "deadletter", "drop", "*cart", "cart:7").succeeds("201 dead letters dropped")
}

func TestDeadLettersNeedTheSecretsToBeRead(t *testing.T) {
	t.Parallel()
	secret := []byte(strings.Repeat("s", 32))
	shop := startRefusingShop(t, larder.Config{IDSecret: secret, EncryptionKeys: []larder.EncryptionKey{{ID: "k", Secret: secret}}}, "ann@example.com")
	runLarder(t, shop.env, "deadletter", "list", "--values").
		succeeds("1 dead letter", "LARDER_ENCRYPTION_KEYS").hides("ann@").hides("lamps").hides("product")

	encoded := base64.StdEncoding.EncodeToString(secret)
	env := append([]string{"LARDER_ID_SECRET=" + encoded, "LARDER_ENCRYPTION_KEYS=k:" + encoded}, shop.env...)
	runLarder(t, env, "deadletter", "list", "--values").succeeds("cart:ann@example.com", "lamps", "product")
	runLarder(t, env, "deadletter", "drop", "cart:ann@example.com").succeeds("1 dead letter dropped")
}

func TestDeadLetterCommandsNameWhatIsWrong(t *testing.T) {
	t.Parallel()
	shop := startRefusingShop(t, larder.Config{}, "ann")
	runLarder(t, shop.env, "deadletter", "list", "carts").fails(`no journal named "carts"`, `"cart"`)
	runLarder(t, shop.env, "deadletter", "replay", "cart").fails("'*cart'")
	runLarder(t, shop.env, "deadletter", "drop").fails("at least 1 arg")
	runLarder(t, shop.env, "deadletter", "list", "--namespace", "other").succeeds("no write-behind journal")
	runLarder(t, nil, "deadletter", "list").fails("REDIS_URL")
	runLarder(t, []string{"REDIS_URL=redis://:hunter2@" + testserver.FreeAddr(t)}, "deadletter", "list").fails("refused").hides("hunter2")
}

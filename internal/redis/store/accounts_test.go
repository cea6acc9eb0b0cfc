package store

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/larder-cache/larder/internal/testing/testserver"
)

func TestAccountsAreReplacedBoundedAndForgotten(t *testing.T) {
	server, ctx := testserver.StartRedis(t), t.Context()
	s, _ := borrowing(t, server, time.Minute)
	for _, step := range []struct {
		process, data string
		want          string
	}{
		{"a", "a1", "a1"},
		{"b", "b1", "a1 b1"},
		{"a", "a2", "a2 b1"},
		{"c", "c1", "a2 c1"}, // b has been silent longest
	} {
		time.Sleep(2 * time.Millisecond) // so that no two write in the same one
		if err := s.writeAccounts(ctx, step.process, []byte(step.data), time.Hour, 2); err != nil {
			t.Fatal(err)
		}
		var got []string
		err := s.ReadAccounts(ctx, time.Hour, func(data []byte) { got = append(got, string(data)) })
		if slices.Sort(got); err != nil || strings.Join(got, " ") != step.want {
			t.Errorf("after %s: got %q, %v; want %s", step.data, got, err, step.want)
		}
	}
	if ttl := server.Client().PTTL(ctx, s.accountsKey()).Val(); ttl <= 0 || ttl > time.Hour {
		t.Errorf("the key lasts %v", ttl)
	}

	server.Client().HSet(ctx, s.accountsKey(), "heard", `{"a":1,"c":1}`) // both long ago
	if err := s.ReadAccounts(ctx, time.Hour, func(data []byte) { t.Errorf("got %s", data) }); err != nil {
		t.Error(err)
	}
	if err := s.WriteAccounts(ctx, "d", []byte("d1")); err != nil {
		t.Fatal(err)
	}
	if fields := server.Client().HKeys(ctx, s.accountsKey()).Val(); len(fields) != 2 || !slices.Contains(fields, "d") {
		t.Errorf("the key has %q", fields)
	}
}

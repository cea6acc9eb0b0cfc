package deployments

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

// documentedRights returns a row of the table of rights in the manual.
func documentedRights(t *testing.T, use string) string {
	t.Helper()
	manual, err := os.ReadFile("../../../docs/deployments.md")
	must(t, err)
	row := regexp.MustCompile(`(?m)^\| ` + regexp.QuoteMeta(use) + " \\| `([^`]+)` \\|").FindSubmatch(manual)
	if row == nil {
		t.Fatalf("the manual gives no rights for %q", use)
	}
	return strings.ReplaceAll(string(row[1]), `\|`, "|")
}

func grant(t *testing.T, use string, servers ...*testserver.Redis) {
	t.Helper()
	for _, server := range servers {
		do(t, server, "acl setuser app on >secret "+documentedRights(t, use))
	}
}

func wantNoDenial(t *testing.T, servers ...*testserver.Redis) {
	t.Helper()
	for _, server := range servers {
		denials, err := server.Client().Do(t.Context(), "acl", "log").Slice()
		must(t, err)
		for _, denial := range denials {
			t.Errorf("denied: %v", denial.([]any)[:10])
		}
	}
}

func TestTheDocumentedRightsAreEnoughAndEachIsUsed(t *testing.T) {
	t.Parallel()
	r := testserver.StartRedis(t)
	d := single(r, at("redis://app:secret@"+r.Addr()+"/1"))
	for _, use := range []struct {
		name    string
		clauses []clause
	}{
		{"Caches and the relay", cacheContract},
		{"Locks", []clause{lockClause}},
		{"Write-behind", []clause{writeBehindClause}},
	} {
		do(t, r, "acl setuser app reset")
		grant(t, "Caches and the relay", r)
		grant(t, "A database other than 0", r)
		grant(t, use.name, r)
		do(t, r, "config resetstat")
		d.keeps(t, use.clauses...)
		wantNoDenial(t, r)
		calls := r.Calls()
		for right := range strings.FieldsSeq(documentedRights(t, use.name)) {
			if command, ok := strings.CutPrefix(right, "+"); ok && calls[command] == 0 {
				t.Errorf("%s: %s is granted and never used", use.name, right)
			}
		}
	}
}

func TestTheDocumentedRightsAreEnoughOnACluster(t *testing.T) {
	t.Parallel()
	c := testserver.StartCluster(t, testserver.ClusterOptions{Shards: 2, Replicas: 1})
	grant(t, "Caches and the relay", c.Nodes()...)
	grant(t, "Cluster", c.Nodes()...)
	d := deployment{at("redis://app:secret@" + c.Nodes()[0].Addr() + "?cluster=true"), c.Nodes()[:2]}
	d.keeps(t, cacheContract...)

	grant(t, "Cluster with `ReadReplicas`", c.Nodes()...)
	src := newSource()
	src.start(t, d.connect, calm).want("k", 0)
	src.start(t, d.connect, replicaReader).want("k", 0, larder.FromRedis)
	wantNoDenial(t, c.Nodes()...)
}

func TestDeniedINFOIsReportedOnce(t *testing.T) {
	t.Parallel()
	r := testserver.StartRedis(t)
	do(t, r, "acl setuser app on >secret ~* +@all -info")
	in := newSource().start(t, at("redis://app:secret@"+r.Addr()), calm)
	in.recover()
	in.recover()
	wantEqual(t, "warnings", strings.Count(in.log.String(), "does not say which server"), 1)
}

func TestCredentialsRotateWithoutARestart(t *testing.T) {
	t.Parallel()
	r, src := testserver.StartRedis(t), newSource()
	do(t, r, "acl setuser app on >token-1 ~* +@all")
	tokenFile := filepath.Join(t.TempDir(), "token")
	must(t, os.WriteFile(tokenFile, []byte("token-1\n"), 0o600))
	cfg := calm
	cfg.Credentials = func(context.Context) (user, password string, err error) {
		token, err := os.ReadFile(tokenFile)
		return "app", strings.TrimSpace(string(token)), err
	}
	a, b := src.start(t, at(r.URL()), cfg), src.start(t, at(r.URL()), calm)
	a.want("k", 0, larder.FromLoader)

	// The server forgets the old token before the program can get the new one.
	must(t, os.Remove(tokenFile))
	do(t, r, "acl setuser app resetpass >token-2")
	do(t, r, "client kill user app")
	testserver.Eventually(t, "the function's error", func() bool { return errors.Is(a.client.Sync(t.Context()), fs.ErrNotExist) })
	a.want("other", 0, larder.FromLoader)
	b.change("k", 1)
	b.want("k", 1)

	must(t, os.WriteFile(tokenFile, []byte("token-2\n"), 0o600))
	a.recover()
	a.want("k", 1, larder.FromRedis)
}

func TestAFailedConnectionIsExplainedWithoutThePassword(t *testing.T) {
	t.Parallel()
	const password = "hunter2-xyzzy"
	r, secure := testserver.StartRedis(t, "--requirepass", "right"), testserver.StartRedisTLS(t)
	sentinel := testserver.StartSentinel(t, testserver.SentinelOptions{Password: "right", SentinelPassword: "right"})
	for name, c := range map[string]struct{ url, cause string }{
		"wrong password":          {"redis://:" + password + "@" + r.Addr(), "WRONGPASS"},
		"wrong password in query": {"redis://" + r.Addr() + "?password=" + password, "WRONGPASS"},
		"no password":             {"redis://" + r.Addr(), "NOAUTH"},
		"nothing listening":       {"redis://:" + password + "@" + testserver.FreeAddr(t), "refused"},
		"unknown CA":              {"rediss://:" + password + "@" + secure.Addr(), "certificate"},
		"Cluster":                 {"redis://:" + password + "@" + r.Addr() + "?cluster=true", "WRONGPASS"},
		"the sentinel's":          {"redis://:" + password + "@" + sentinel.Addr() + "?master_name=larder&password=right", "WRONGPASS"},
		"behind the sentinel":     {"redis://:right@" + sentinel.Addr() + "?master_name=larder&password=" + password, "WRONGPASS"},
	} {
		t.Run(name, func(t *testing.T) {
			in := newSource().start(t, at(c.url), calm)
			in.want("k", 0, larder.FromLoader)
			syncErr, invalidateErr := in.client.Sync(t.Context()), in.items.Invalidate(t.Context(), "k")
			for _, said := range []any{syncErr, invalidateErr, in.log} {
				wantMention(t, said, c.cause)
			}
			if said := fmt.Sprintf("%+v", []any{syncErr, invalidateErr, in.client.Close(t.Context()), in.client.Stats(), in.log}); strings.Contains(said, password) {
				t.Errorf("the password is in: %s", said)
			}
		})
	}
}

func TestClientsThatCouldReturnOldValuesAreRefusedWithTheReason(t *testing.T) {
	t.Parallel()
	addr := testserver.StartRedis(t).Addr()
	for reason, rdb := range map[string]redis.UniversalClient{
		"moves keys to another server": redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"a": addr}}),
		"reads from replicas":          redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{addr}, ReadOnly: true}),
	} {
		_, err := borrowing(t, rdb)(larder.Config{})
		wantMention(t, err, reason)
	}
	_, err := larder.Open(addr, larder.Config{ReadReplicas: true})
	wantMention(t, err, "Sentinel or Cluster")
}

func TestClosingLeavesABorrowedClientOpen(t *testing.T) {
	t.Parallel()
	rdb := redis.NewClient(&redis.Options{Addr: testserver.StartRedis(t).Addr()})
	must(t, newSource().start(t, borrowing(t, rdb), calm).client.Close(t.Context()))
	must(t, rdb.Ping(t.Context()).Err())
}

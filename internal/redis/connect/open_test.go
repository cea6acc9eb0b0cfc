package connect

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/larder-cache/larder/internal/testing/testserver"
)

const increment = "return redis.call('INCR', KEYS[1])"

func open(t *testing.T, raw string, s Settings) redis.UniversalClient {
	t.Helper()
	client := mustParse(t, raw).Open(s)
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func must(t *testing.T, cmd redis.Cmder) {
	t.Helper()
	if err := cmd.Err(); err != nil {
		t.Fatalf("%s: %v", cmd.Name(), err)
	}
}

// wantPlainSession checks that everyone connected to r uses RESP2 and has not
// introduced itself.
func wantPlainSession(t *testing.T, r *testserver.Redis) {
	t.Helper()
	for name := range r.Calls() {
		if strings.HasPrefix(name, "client") {
			t.Errorf("the server ran %s", name)
		}
	}
	if list := r.Client().ClientList(t.Context()).Val(); strings.Contains(list, "resp=3") || strings.Contains(list, "name=app") {
		t.Errorf("CLIENT LIST:\n%s", list)
	}
}

func TestAClientSendsOnlyWhatManagedServersAllow(t *testing.T) {
	r := testserver.StartRedis(t, "--requirepass", "a+b/#%")
	must(t, open(t, r.URL()+"?protocol=3&client_name=app", Settings{}).Ping(t.Context()))
	wantPlainSession(t, r)
}

func TestAFailedLoginNamesTheCauseAndNotThePassword(t *testing.T) {
	r := testserver.StartRedis(t, "--requirepass", "right")
	for _, raw := range []string{"redis://:hunter2@" + r.Addr(), r.Addr() + "?password=hunter2"} {
		err := open(t, raw, Settings{}).Ping(t.Context()).Err()
		if err == nil || !strings.Contains(err.Error(), "WRONGPASS") || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v", raw, err)
		}
	}
}

func TestCredentialsReplaceThoseInTheURL(t *testing.T) {
	r := testserver.StartRedis(t, "--requirepass", "admin")
	must(t, r.Client().Do(t.Context(), "acl", "setuser", "app", "on", ">token", "+@all"))
	client := open(t, r.URL(), Settings{Credentials: func(context.Context) (string, string, error) { return "app", "token", nil }})
	if user, err := client.Do(t.Context(), "acl", "whoami").Text(); user != "app" {
		t.Fatalf("connected as %q, %v", user, err)
	}
}

func TestAUnixSocketReachesTheChosenDatabase(t *testing.T) {
	dir, err := os.MkdirTemp("", "sock") // t.TempDir can be too long for a socket
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	socket := filepath.Join(dir, "r.sock")
	r := testserver.StartRedis(t, "--unixsocket", socket)
	must(t, open(t, "unix://"+socket+"?db=3", Settings{}).Set(t.Context(), "k", "v", 0))
	if keyspace := r.Client().Info(t.Context(), "keyspace").Val(); !strings.Contains(keyspace, "db3:keys=1") {
		t.Fatal(keyspace)
	}
}

func TestTLSVerifiesTheServerAgainstAPrivateCA(t *testing.T) {
	r := testserver.StartRedisTLS(t)
	withCA := r.URL() + "?ca_file=" + r.CAFile()
	for name, c := range map[string]struct {
		url     string
		config  *tls.Config
		trusted bool
	}{
		"ca_file":                 {withCA, nil, true},
		"settings turn TLS on":    {r.Addr(), r.TLSConfig(), true},
		"settings keep ca_file":   {withCA, &tls.Config{MinVersion: tls.VersionTLS13}, true},
		"unknown CA":              {r.URL(), nil, false},
		"another name is checked": {withCA, &tls.Config{ServerName: "other.invalid"}, false},
	} {
		t.Run(name, func(t *testing.T) {
			err := open(t, c.url, Settings{TLS: c.config, Timeout: time.Minute}).Ping(t.Context()).Err()
			if _, distrusted := errors.AsType[*tls.CertificateVerificationError](err); c.trusted && err != nil || !c.trusted && !distrusted {
				t.Fatalf("got %v", err)
			}
			if c.trusted && c.config != nil && c.config.ServerName != "" {
				t.Fatal("Open changed the caller's configuration")
			}
		})
	}
}

func TestTimeoutsInTheURLWinOverSettings(t *testing.T) {
	const ms = time.Millisecond
	r := testserver.StartRedis(t)
	for query, want := range map[string][3]time.Duration{
		"":                                    {time.Second, 50 * ms, 50 * ms},
		"?read_timeout=2s&dial_timeout=300ms": {300 * ms, 2 * time.Second, 50 * ms},
	} {
		o := open(t, r.URL()+query, Settings{Timeout: 50 * ms}).(*redis.Client).Options()
		if got := [3]time.Duration{o.DialTimeout, o.ReadTimeout, o.WriteTimeout}; got != want {
			t.Errorf("%q: dial, read and write timeouts are %v, want %v", query, got, want)
		}
	}
}

func TestAContextDeadlineEndsTheWaitForASilentServer(t *testing.T) {
	proxy := testserver.StartProxy(t, testserver.StartRedis(t).Addr())
	client := open(t, proxy.URL(), Settings{Timeout: time.Hour})
	must(t, client.Ping(t.Context()))
	proxy.Silence()
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	if err := client.Ping(ctx).Err(); err == nil {
		t.Fatal("a silent server answered")
	}
}

// wantNoResend loses the reply to a script, alone and in a pipeline.
func wantNoResend(t *testing.T, client redis.UniversalClient, proxy *testserver.Proxy) {
	t.Helper()
	ctx := t.Context()
	proxy.DropReply(testserver.Contains("INCR"))
	alone := client.Eval(ctx, increment, []string{"alone"})
	proxy.DropReply(testserver.Contains("INCR"))
	pipe := client.Pipeline()
	piped := pipe.Eval(ctx, increment, []string{"piped"})
	_, _ = pipe.Exec(ctx)
	for key, cmd := range map[string]*redis.Cmd{"alone": alone, "piped": piped} {
		if runs := client.Get(ctx, key).Val(); runs != "1" || cmd.Err() == nil {
			t.Errorf("%s: ran %q times and returned error %v", key, runs, cmd.Err())
		}
	}
}

func TestAScriptWhoseReplyIsLostRunsOnce(t *testing.T) {
	proxy := testserver.StartProxy(t, testserver.StartRedis(t).Addr())
	wantNoResend(t, open(t, proxy.URL()+"?max_retries=5", Settings{}), proxy)
}

func TestAScriptWhoseReplyIsLostRunsOnceOnACluster(t *testing.T) {
	t.Parallel()
	node := testserver.StartCluster(t, testserver.ClusterOptions{Shards: 1}).Nodes()[0]
	proxy := testserver.StartProxy(t, node.Addr())
	host, port, _ := net.SplitHostPort(proxy.Addr())
	must(t, node.Client().Do(t.Context(), "config", "set", "cluster-announce-ip", host, "cluster-announce-port", port))
	wantNoResend(t, open(t, proxy.URL()+"?cluster=true", Settings{}), proxy)
}

func TestASentinelClientUsesBothPasswordsAndFollowsAFailover(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	s := testserver.StartSentinel(t, testserver.SentinelOptions{Password: "da+ta &", SentinelPassword: "wa+tch#"})
	client := open(t, s.URL(), Settings{})
	must(t, client.Set(ctx, "k", "old", 0))
	s.StallReplication()
	must(t, client.Set(ctx, "k", "new", 0))
	if got, err := open(t, s.URL(), Settings{ReadReplicas: true}).Get(ctx, "k").Result(); got != "old" {
		t.Errorf("the replica client read %q, %v", got, err)
	}
	s.Failover()
	testserver.Eventually(t, "a write to the new primary", func() bool { return client.Set(ctx, "k", "last", 0).Err() == nil })
	if got := s.Primary().Client().Get(ctx, "k").Val(); got != "last" {
		t.Errorf("the new primary has %q", got)
	}
}

func TestAClusterClientFollowsAMovedSlotAndAFailover(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	c := testserver.StartCluster(t, testserver.ClusterOptions{Shards: 2, Replicas: 1})
	client := open(t, c.Nodes()[0].URL()+"?cluster=true&client_name=app", Settings{})
	script := func() *redis.Cmd { return client.Eval(ctx, increment, []string{"n"}) }
	must(t, script())
	wantPlainSession(t, c.PrimaryFor("n"))

	c.MoveSlot("n")
	must(t, script())

	c.StallReplication("n")
	must(t, script())
	replicas := open(t, c.URL(), Settings{ReadReplicas: true})
	if primary, replica := client.Get(ctx, "n").Val(), replicas.Get(ctx, "n").Val(); primary != "3" || replica != "2" {
		t.Errorf("read %q from the primary and %q from the replica", primary, replica)
	}

	c.Failover("n")
	testserver.Eventually(t, "a script to run on the new primary", func() bool { return script().Val() == int64(3) })
}

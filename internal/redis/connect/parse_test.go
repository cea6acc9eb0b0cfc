package connect

import (
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func mustParse(t *testing.T, raw string) Target {
	t.Helper()
	target, err := Parse(raw)
	if err != nil {
		t.Fatalf("Parse(%q): %v", raw, err)
	}
	return target
}

func (t Target) credentials() (user, password string) {
	switch {
	case t.cluster != nil:
		return t.cluster.Username, t.cluster.Password
	case t.sentinel != nil:
		return t.sentinel.Username, t.sentinel.Password
	default:
		return t.single.Username, t.single.Password
	}
}

var accepted = []struct{ raw, display, user, password string }{
	{raw: "localhost:6379", display: "redis://localhost:6379"},
	{raw: ":6380", display: "redis://localhost:6380"},
	{raw: "cache", display: "redis://cache:6379"},
	{raw: "redis:6379", display: "redis://redis:6379"},
	{raw: "valkey://h", display: "redis://h:6379"},
	{raw: "valkeys://h:1", display: "rediss://h:1"},
	{raw: "rediss://h/2", display: "rediss://h:6379/2"},
	{raw: "REDIS://h:1/", display: "redis://h:1"},
	{raw: "\ufeff redis://h:1/3/\r\n", display: "redis://h:1/3"},
	{raw: "[::1]:7000", display: "redis://[::1]:7000"},
	{raw: "redis://[2001:db8::1]", display: "redis://[2001:db8::1]:6379"},
	{raw: "unix:///run/redis@main.sock?db=2", display: "unix:///run/redis@main.sock?db=2"},
	{raw: "redis://h?read_only=false&pool_size=3&cluster=false", display: "redis://h:6379"},
	{raw: "h:1/0?cluster=true", display: "redis://h:1?cluster=true"},
	{raw: "redis://a:1?addr=b:2&addr=[::1]:3", display: "redis://a:1?cluster=true&addr=b:2&addr=[::1]:3"},
	{raw: "valkeys://a:1/4?master_name=m&addr=b:2", display: "rediss://a:1/4?master_name=m&addr=b:2"},
	{"unix://:pw@/run/r.sock", "unix:///run/r.sock", "", "pw"},
	{"u:pw@h:1", "redis://h:1", "u", "pw"},
	{"redis://:a+b=,c@h", "redis://h:6379", "", "a+b=,c"},
	{"redis://u:a@b:c@h", "redis://h:6379", "u", "a@b:c"},
	{"redis://u:%23%2F%25%3F%20%C3%A9@h", "redis://h:6379", "u", "#/%? é"},
	{"redis://h?password=a+b;c@d/e%26&username=u", "redis://h:6379", "u", "a+b;c@d/e&"},
	{"redis://u@h?cluster=1&password=a+b", "redis://h:6379?cluster=true", "u", "a+b"},
	{"redis://:watch@h?master_name=m&password=a+b%2B", "redis://h:6379?master_name=m", "", "a+b+"},
}

func TestParseAcceptsURLsAsPeopleWriteThem(t *testing.T) {
	for _, c := range accepted {
		target := mustParse(t, c.raw)
		if user, password := target.credentials(); target.String() != c.display || user != c.user || password != c.password {
			t.Errorf("Parse(%q) = %s as %q, %q; want %s as %q, %q", c.raw, target, user, password, c.display, c.user, c.password)
		}
	}
}

// Every password here is made of "987" and "sec", neither of which may be shown.
var refused = []struct{ raw, cause string }{
	{" \n", "empty"},
	{`"redis://:sec@h"`, "quotes"},
	{`'h:6379'`, "quotes"},
	{"h:6380,password=sec,ssl=True,abortConnect=False", "StackExchange"},
	{"redis://u:sec,ssl=sec@h", "%2C"},
	{"REDIS_URL=redis://:sec@h", "before the scheme"},
	{"redis-cli -u rediss://:sec@h", "before the scheme"},
	{"h:6380,password=sec@sec", "StackExchange"},
	{"h:6380,ssl=True,password=sec/sec#", "StackExchange"},
	{"redis://:sec#sec@h", "%23"},
	{"redis://:987#sec@h", "%23"},
	{"redis://h?password=sec#sec", "%23"},
	{"redis://:sec/sec@h", "%2F"},
	{"redis://:987/sec@h", "%2F"},
	{"redis://u:987/987@h?addr=b:1", "%2F"},
	{"redis://:sec@sec/sec@h", "%2F"},
	{"unix://:987/sec@/run/r.sock", "%2F"},
	{"redis://:987?sec@h", "%3F"},
	{"redis://:987?master_name=sec@h", "%3F"},
	{"redis://:sec%sec@h", "%25"},
	{"redis://h?master_name=m&password=sec%", "%25"},
	{"redis://h?password=sec&sec=987", "%26"},
	{"redis://:sec sec@h", "percent-escaped"},
	{"redis://:sec@h?password=sec", "twice"},
	{"redis://", "no host"},
	{"redis://:sec@/0", "no host"},
	{"/run/redis.sock", "unix:///"},
	{"unix://run/redis.sock", "absolute path"},
	{"unix:///r.sock?cluster=true", "Unix socket"},
	{"postgres://u:sec@h", `"postgres"`},
	{"redis://u:sec", "HOST:PORT"},
	{"redis://:sec@h:70000", "65535"},
	{"::1", "brackets"},
	{"a:1,b:2", "?addr="},
	{"redis://h/sec", "database number"},
	{"redis://h/1?cluster=true", "database 0"},
	{"redis://h?addr=b:1&db=1", "database 0"},
	{"redis://h?addr=b", "addr"},
	{"redis://h?cluster=maybe", "true or false"},
	{"redis://h?cluster=true&master_name=m", "exclude"},
	{"redis://h?master_name=", "master_name is empty"},
	{"redis://:sec@h?pool=1", `"pool" is unknown`},
	{"redis://h?read_timeout=sec", "read_timeout has an invalid value"},
	{"redis://h?pool_size=4294967296", "pool_size"},
	{"redis://h?ca_file=ca.pem", "rediss://"},
	{"rediss://:sec@h?ca_file=missing.pem", "missing.pem"},
	{"redis://h?addr=b:1&read_only=true", "Config.ReadReplicas"},
	{"redis://h?addr=b:1&route_by_latency=1", "Config.ReadReplicas"},
	{"redis://h?master_name=m&route_randomly=true", "Config.ReadReplicas"},
	{"redis://h?master_name=m&replica_only=true", "Config.ReadReplicas"},
}

func TestParseNamesTheCauseAndNeverThePassword(t *testing.T) {
	for _, c := range refused {
		target, err := Parse(c.raw)
		switch {
		case err == nil:
			t.Errorf("Parse(%q) accepted it as %s", c.raw, target)
		case !strings.Contains(err.Error(), c.cause):
			t.Errorf("Parse(%q): %q does not mention %q", c.raw, err, c.cause)
		case strings.Contains(err.Error(), "sec"), strings.Contains(err.Error(), "987"):
			t.Errorf("Parse(%q): %q shows the password", c.raw, err)
		}
	}
}

func TestParseRefusesAnOverlongURL(t *testing.T) {
	if _, err := Parse(strings.Repeat("h", maxLength+1)); err == nil || !strings.Contains(err.Error(), "longer") {
		t.Fatalf("got %v", err)
	}
}

func TestParseRefusesACAFileWithoutCertificates(t *testing.T) {
	path := filepath.Join(t.TempDir(), "ca.pem")
	if err := os.WriteFile(path, []byte("text"), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := Parse("rediss://h?ca_file=" + path); err == nil || !strings.Contains(err.Error(), "no PEM certificate") {
		t.Fatalf("got %v", err)
	}
}

func TestNoFormatVerbShowsAPassword(t *testing.T) {
	target := mustParse(t, "redis://:hunter2@h?master_name=m&password=hunter2")
	if shown := fmt.Sprintf("%s %[1]v %+[1]v %#[1]v", target); strings.Contains(shown, "hunter2") {
		t.Fatal(shown)
	}
}

// FuzzParse uses its input as a whole URL, as an escaped password and as a raw one.
func FuzzParse(f *testing.F) {
	for _, c := range accepted {
		f.Add(c.raw)
	}
	for _, c := range refused {
		f.Add(c.raw)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if unescaped, _ := url.QueryUnescape(text); len(text) > 1000 || strings.Contains(text+unescaped, "ca_file") {
			return // the fuzzer is not to choose files to read
		}
		if target, err := Parse(text); err == nil && strings.ContainsFunc(target.String(), unicode.IsControl) {
			t.Errorf("Parse(%q) prints as %q", text, target)
		}

		const marker = "Zq7Zq7"
		password := text + marker
		escaped := strings.ReplaceAll(url.QueryEscape(password), "+", "%20")
		if _, got := mustParse(t, "redis://u:"+escaped+"@h").credentials(); got != password {
			t.Errorf("escaped password %q became %q", password, got)
		}

		raw := "redis://u:" + password + "@h:1"
		target, err := Parse(raw)
		if shown := fmt.Sprint(target, err); strings.Contains(shown, marker) {
			t.Errorf("Parse(%q) shows the password: %s", raw, shown)
		}
		// With a credential option in it, the text makes a sound URL for another host.
		if err == nil && target.String() != "redis://h:1" && !strings.Contains(text, "password=") && !strings.Contains(text, "username=") {
			t.Errorf("Parse(%q) leads to %s", raw, target)
		}
	})
}

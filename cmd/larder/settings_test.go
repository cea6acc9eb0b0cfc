package main

import (
	"reflect"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/postgres/pgurl"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

func TestAMissingURLIsAnError(t *testing.T) {
	t.Parallel()
	addr := testserver.FreeAddr(t)
	database, redis := "DATABASE_URL=postgres://"+addr, "REDIS_URL=redis://"+addr
	runLarder(t, []string{database}, "relay").fails("set REDIS_URL")
	runLarder(t, []string{database, redis}, "relay", "--redis-url", " ").fails("set REDIS_URL")
	runLarder(t, []string{redis}, "relay").fails("set DATABASE_URL")
	runLarder(t, nil, "outbox", "status").fails("set DATABASE_URL")
}

func TestFlagsOverrideTheEnvironment(t *testing.T) {
	t.Parallel()
	url := postgres.NewDatabase(t)
	env := []string{"DATABASE_URL=postgres://" + testserver.FreeAddr(t), "LARDER_NAMESPACE=shop\n"}
	runLarder(t, env, "outbox", "status").fails("connection refused", "check DATABASE_URL")
	runLarder(t, env, "outbox", "status", "--database-url", url).succeeds("Namespace  shop\n")
	runLarder(t, env, "--namespace", "blog", "outbox", "status", "--database-url", url).succeeds("Namespace  blog\n")
	runLarder(t, env, "outbox", "status", "--namespace", "a b").fails("LARDER_NAMESPACE", "contains ' '")
}

func TestNoOutputHasAPassword(t *testing.T) {
	t.Parallel()
	addr := testserver.FreeAddr(t)
	database, redis := "postgres://u:s3cret@"+addr+"/db", "redis://:s3cret@"+addr
	env := []string{"DATABASE_URL=" + database, "REDIS_URL=" + redis}
	runLarder(t, env, "relay", "--help").succeeds("--redis-url").hides("s3cret")
	runLarder(t, env, "outbox", "status").fails("connection refused").hides("s3cret")
	runLarder(t, env, "relay", redis).fails("unknown command").hides("s3cret")
	runLarder(t, env, "relay", "--redis-url", "redis://:s3cret%@"+addr).fails().hides("s3cret")
	runLarder(t, append(env, "LARDER_ID_SECRET=s3cret!"), "relay").fails("LARDER_ID_SECRET is not base64").hides("s3cret")
	runLarder(t, append(env, "LARDER_ENCRYPTION_KEYS=s3cret"), "relay").fails("item 1 of LARDER_ENCRYPTION_KEYS").hides("s3cret")
}

func TestABadDatabaseURLGetsItsCauseAndIsNotQuoted(t *testing.T) {
	for url, want := range map[string]string{
		`"postgres://u:s3cret@h/db?sslmode=disable"`:               "remove the quotes",
		"jdbc:postgresql://h/db?password=s3cret":                   "must begin with postgres://",
		"h:5432":                                                   "must begin with postgres://",
		"postgres://u:12/s3cret@h/db":                              "@ out of place",
		"postgres://u:p@s3cret@h/db":                               "@ out of place",
		"postgres://u:12#s3cret@h/db":                              "@ out of place",
		"postgres://u:12?s3cret@h/db":                              "@ out of place",
		"postgres://u:s3cret%@h/db":                                "percent-escape",
		"postgres://u:s3cret@h:port/db":                            "check the port",
		"host=h password = 's3cret":                                "cannot be parsed",
		"postgres://u:s3cret@h/db?sslrootcert=testdata/absent.pem": "absent.pem",
	} {
		if _, err := pgurl.Parse(url); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%s: got error %v, want one that says %q", url, err, want)
		}
	}
}

func TestDatabaseURLsAreReadAsPeopleWriteThem(t *testing.T) {
	for _, url := range []string{
		"postgres://me%40corp:a+b%2F@h/db?pool_max_conns=3",
		"POSTGRESQL://h:5432/db?user=me@corp&password=a%2Bb/",
		"host=h user=me@corp password='a+b/' dbname=db",
	} {
		config, err := pgurl.Parse(url)
		if err != nil {
			t.Fatalf("%s: %v", url, err)
		}
		if c := config.ConnConfig; c.Host != "h" || c.User != "me@corp" || c.Password != "a+b/" || c.Database != "db" {
			t.Errorf("%s: read as host %q, user %q, password %q, database %q", url, c.Host, c.User, c.Password, c.Database)
		}
	}
}

func TestSecretsAreReadInAnyBase64(t *testing.T) {
	t.Setenv("LARDER_NAMESPACE", "")
	t.Setenv("LARDER_ID_SECRET", " +/8=\n")
	t.Setenv("LARDER_ENCRYPTION_KEYS", "new:-_8, old: AQI= ,")
	config, err := newSettings(pflag.NewFlagSet("", pflag.ContinueOnError)).config()
	if err != nil {
		t.Fatal(err)
	}
	want := []larder.EncryptionKey{{ID: "new", Secret: []byte{0xfb, 0xff}}, {ID: "old", Secret: []byte{1, 2}}}
	if config.Namespace != "larder" || string(config.IDSecret) != "\xfb\xff" || !reflect.DeepEqual(config.EncryptionKeys, want) {
		t.Errorf("got %+v", config)
	}
}

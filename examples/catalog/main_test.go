package main

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"

	"go.uber.org/goleak"

	"github.com/larder-cache/larder/internal/testing/testserver"
)

var postgres = testserver.SharedPostgres{Settings: testserver.Logical()}

// TestMain lets the test binary be the service, so that -race covers that too.
func TestMain(m *testing.M) {
	if os.Getenv("CATALOG_TEST_SERVICE") != "" {
		main()
		return
	}
	testserver.MostlyWaiting()
	goleak.VerifyTestMain(postgres.Around(m))
}

// An instance is a catalog process.
type instance struct {
	*testserver.Process
	t   *testing.T
	url string

	cacheStatus string // of the last response
}

func start(t *testing.T, databaseURL, redisURL string, args ...string) *instance {
	env := []string{
		"CATALOG_TEST_SERVICE=1", "DATABASE_URL=" + databaseURL, "REDIS_URL=" + redisURL,
		"GORACE=halt_on_error=1 atexit_sleep_ms=0",
	}
	return &instance{Process: testserver.StartSelf(t, env, append([]string{"-addr", "127.0.0.1:0"}, args...)...), t: t}
}

func (i *instance) ready() *instance {
	i.t.Helper()
	_, i.url, _ = strings.Cut(i.WaitForLine("listening on "), "listening on ")
	return i
}

func (i *instance) stop() {
	i.t.Helper()
	i.Signal(syscall.SIGTERM)
	if code := i.Wait(); code != 0 {
		i.t.Errorf("exit status %d after SIGTERM:\n%s", code, i.Output())
	}
}

// call returns the status and the body, as in "200 {...}".
func (i *instance) call(method, path, body string) string {
	i.t.Helper()
	request, err := http.NewRequestWithContext(i.t.Context(), method, i.url+path, strings.NewReader(body))
	if err != nil {
		i.t.Fatal(err)
	}
	request.Close = true
	request.Header.Set("Cookie", "session=ann")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		i.t.Fatalf("%v\n%s", err, i.Output())
	}
	defer response.Body.Close()
	i.cacheStatus = response.Header.Get("Cache-Status")
	text, err := io.ReadAll(response.Body)
	if err != nil {
		i.t.Fatal(err)
	}
	return fmt.Sprintf("%d %s", response.StatusCode, text)
}

func (i *instance) shows(path, text string) {
	i.t.Helper()
	if got := i.call("GET", path, ""); !strings.Contains(got, text) {
		i.t.Errorf("GET %s: got %s, want %s", path, got, text)
	}
}

func (i *instance) setTeaPrice(cents int) {
	i.t.Helper()
	if got := i.call("PUT", "/products/3/price", fmt.Sprintf(`{"cents": %d}`, cents)); !strings.HasPrefix(got, "200") {
		i.t.Fatalf("setting a price: %s", got)
	}
}

func TestWithNoURLsItServesChangesAPriceAndStopsOnSIGTERM(t *testing.T) {
	t.Parallel()
	catalog := start(t, "", "").ready()
	catalog.shows("/products/3", `"cents":530`)
	catalog.setTeaPrice(1000)
	catalog.shows("/products/3", `"cents":1000`)
	catalog.stop()
}

func TestBadSettingsEndItWithTheCauseAndNoPassword(t *testing.T) {
	t.Parallel()
	database, redis := postgres.NewDatabase(t), testserver.StartRedis(t).URL()
	nobody := testserver.FreeAddr(t)
	for _, c := range []struct {
		database, redis string
		args            []string
		want            string
	}{
		{database, "", nil, "set both"},
		{"", redis, nil, "set both"},
		{"postgres://app:hunter2#/@" + nobody + "/shop", redis, nil, "database URL is not valid"},
		{"postgres://app:hunter2@" + nobody + "/shop", redis, nil, "connection refused"},
		{database, "http://:hunter2@" + nobody, nil, "scheme"},
		{database, redis, []string{"-addr", "8080"}, "missing port"},
		{"", "", []string{"8080"}, "unexpected argument"},
	} {
		catalog := start(t, c.database, c.redis, c.args...)
		if code, out := catalog.Wait(), catalog.Stderr(); code == 0 || !strings.Contains(out, c.want) || strings.Contains(out, "hunter2") {
			t.Errorf("%+v: exit status %d, with:\n%s", c, code, out)
		}
	}
}

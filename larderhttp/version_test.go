package larderhttp_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/larder-cache/larder/internal/testing/testserver"
	"github.com/larder-cache/larder/larderhttp"
)

// The test runs itself as instances of two releases. The second is the same executable
// with a byte added, so nothing that Go records of the build tells them apart.
func TestInstancesShareResponsesOnlyWithTheirOwnBuildUnlessVersionSaysSo(t *testing.T) {
	if url := os.Getenv("INSTANCE_REDIS"); url != "" {
		runInstance(t, url)
		return
	}
	// Not parallel: a process that another test forks could hold the new file open, and it would not run.
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	program, err := os.ReadFile(self)
	if err != nil {
		t.Fatal(err)
	}
	next := filepath.Join(t.TempDir(), "next")
	if err := os.WriteFile(next, append(program, 0), 0o700); err != nil {
		t.Fatal(err)
	}
	redis := testserver.StartRedis(t)
	for _, c := range []struct{ path, version, template, want string }{
		{self, "", "old", "old"},
		{self, "", "unused", "old"},
		{next, "", "new", "new"},
		{self, "v1", "first", "first"},
		{next, "v1", "unused", "first"},
	} {
		cmd := exec.CommandContext(t.Context(), c.path, "-test.run=^"+t.Name()+"$", "-test.v")
		cmd.Env = append(os.Environ(), "INSTANCE_REDIS="+redis.URL(), "INSTANCE_VERSION="+c.version, "INSTANCE_TEMPLATE="+c.template, "GORACE=atexit_sleep_ms=0")
		if out, err := cmd.CombinedOutput(); err != nil || !strings.Contains(string(out), "page: "+c.want) {
			t.Errorf("%+v: %v\n%s", c, err, out)
		}
	}
}

func runInstance(t *testing.T, url string) {
	opts := larderhttp.CacheOptions{Version: os.Getenv("INSTANCE_VERSION")}
	s := siteOn(t, clientAt(t, url), opts, answering(200, os.Getenv("INSTANCE_TEMPLATE")))
	t.Log("page:", s.get("/").body)
}

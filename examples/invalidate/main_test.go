package main

import (
	"testing"

	"github.com/larder-cache/larder/internal/testing/testserver"
)

func TestItPrintsTheOldPriceAndThenTheNew(t *testing.T) {
	program := testserver.Build(t, ".")
	for name, url := range map[string]string{
		"in process": "", "on Redis": testserver.StartRedis(t).URL(), "with Redis down": testserver.FreeAddr(t),
	} {
		p := testserver.StartProcess(t, []string{"REDIS_URL=" + url}, program)
		if status := p.Wait(); status != 0 || p.Stdout() != "1999 <nil>\n1499 <nil>\n" {
			t.Errorf("%s, it ended with %d after:\n%s", name, status, p.Output())
		}
	}
}

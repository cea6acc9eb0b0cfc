package doctor

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// The tests of the larder command run the checks against real servers. These
// cover what those servers cannot be made to say.

func TestVersionsAreJudgedByNumber(t *testing.T) {
	for _, c := range []struct {
		info   map[string]string
		status Status
		detail string
	}{
		{map[string]string{"redis_version": "6.2.14"}, Failed, "Redis 6.2.14 is too old"},
		{map[string]string{"redis_version": "10.0.0"}, OK, "Redis 10.0.0"},
		{map[string]string{"redis_version": "7.2.4", "valkey_version": "9.0.1"}, OK, "Valkey 9.0.1"},
	} {
		if f := (server{info: c.info}).version(); f.Status != c.status || !strings.HasPrefix(f.Detail, c.detail) {
			t.Errorf("%v: got %+v", c.info, f)
		}
	}
}

func TestAFailedWriteToTheAppendOnlyFileFails(t *testing.T) {
	s := server{info: map[string]string{"aof_enabled": "1", "aof_last_write_status": "err"}, appendFsync: "always"}
	if f := s.persistence(); f.Status != Failed {
		t.Errorf("got %+v", f)
	}
}

func TestTheRightsCheckCoversEveryCommandInTheScripts(t *testing.T) {
	call := regexp.MustCompile(`redis\.p?call\('(\w+)'`)
	for dir, commands := range map[string][]string{"redis/store": cacheCommands, "journal": slices.Concat(cacheCommands, journalCommands)} {
		scripts, err := filepath.Glob(filepath.Join("..", "..", dir, "lua", "*.lua"))
		if err != nil || len(scripts) == 0 {
			t.Fatalf("%s has no scripts: %v", dir, err)
		}
		for _, script := range scripts {
			source, err := os.ReadFile(script)
			if err != nil {
				t.Fatal(err)
			}
			for _, match := range call.FindAllStringSubmatch(string(source), -1) {
				if !slices.ContainsFunc(commands, func(command string) bool { return strings.Fields(command)[0] == match[1] }) {
					t.Errorf("%s runs %s, which rights.go does not list", script, match[1])
				}
			}
		}
	}
}

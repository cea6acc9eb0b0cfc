package testserver

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// releasedCommit is the release whose processes may run beside today's.
const releasedCommit = "a8a7e0a17dc34f11e07f6afd20dcc232f9ce43d2"

// BuildReleased compiles a main package against the released commit, and returns the
// path of the program. The Go files of pkg, and of the packages in also, are today's.
// All are named from the module's root.
func BuildReleased(tb testing.TB, pkg string, also ...string) string {
	tb.Helper()
	root, release := checkOutRelease(tb)
	var overlay struct{ Replace map[string]string }
	overlay.Replace = map[string]string{}
	for _, dir := range append(also, pkg) {
		files, err := filepath.Glob(filepath.Join(root, dir, "*.go"))
		must(tb, err)
		for _, file := range files {
			overlay.Replace[filepath.Join(release, dir, filepath.Base(file))] = file
		}
	}
	text, err := json.Marshal(overlay)
	must(tb, err)
	path := filepath.Join(tb.TempDir(), "overlay.json")
	must(tb, os.WriteFile(path, text, 0o600))
	return compile(tb, release, pkg, "build", "-overlay", path)
}

// BuildReleasedTest compiles the test binary of a package of the released commit.
func BuildReleasedTest(tb testing.TB, pkg string) string {
	tb.Helper()
	_, release := checkOutRelease(tb)
	return compile(tb, release, pkg, "test", "-c", "-vet=off")
}

func compile(tb testing.TB, module, pkg string, verb ...string) (program string) {
	tb.Helper()
	program = filepath.Join(tb.TempDir(), "released")
	cmd := exec.Command("go", append(verb, "-buildvcs=false", "-o", program, "./"+pkg)...)
	cmd.Dir = module
	run(tb, cmd)
	return program
}

// checkOutRelease returns the directories of today's module and of the released
// one. That is kept in the user's cache directory, since Go's build cache goes by path.
func checkOutRelease(tb testing.TB) (root, release string) {
	tb.Helper()
	goMod, err := exec.Command("go", "env", "GOMOD").Output()
	must(tb, err)
	cache, err := os.UserCacheDir()
	if err != nil {
		cache = tb.TempDir()
	}
	root, release = filepath.Dir(strings.TrimSpace(string(goMod))), filepath.Join(cache, "larder-test", releasedCommit)
	if exists(release) {
		return root, release
	}
	archive, files := filepath.Join(tb.TempDir(), "release.tar"), tb.TempDir()
	if out, err := exec.Command("git", "-C", root, "archive", "-o", archive, releasedCommit).CombinedOutput(); err != nil {
		tb.Fatalf("this test needs git and the released commit %s; in a shallow clone, run git fetch --unshallow: %v\n%s", releasedCommit, err, out)
	}
	run(tb, exec.Command("tar", "-xf", archive, "-C", files))
	if err := publish(files, release); !exists(release) { // another process may have been first
		must(tb, err)
	}
	return root, release
}

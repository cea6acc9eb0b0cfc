package testserver

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"
)

// builds maps a working directory, package and flags to the function that builds it once.
var builds sync.Map

// Build compiles a main package, given by import path or relative directory,
// and returns the path of the program. It builds each package once per test
// process. A flag is one of go build's, such as "-ldflags=-s".
//
// The program has the race detector if the test has. Otherwise every package under
// it, the standard library too, would be compiled a second time.
func Build(tb testing.TB, pkg string, flags ...string) string {
	tb.Helper()
	wd, err := os.Getwd()
	must(tb, err)
	// go test runs the test binary from a directory that it removes afterwards,
	// which is the lifetime the program needs.
	self, err := os.Executable()
	must(tb, err)
	once, _ := builds.LoadOrStore([3]string{wd, pkg, strings.Join(flags, " ")}, sync.OnceValues(func() (string, error) {
		dir, err := os.MkdirTemp(filepath.Dir(self), "build-")
		if err != nil {
			return "", err
		}
		program := filepath.Join(dir, filepath.Base(filepath.Join(wd, pkg)))
		// Debugging information would take most of the linker's time.
		args := []string{"build", "-buildvcs=false", "-ldflags=-s -w", fmt.Sprint("-race=", hasRaceDetector()), "-o", program}
		if out, err := exec.Command("go", slices.Concat(args, flags, []string{pkg})...).CombinedOutput(); err != nil {
			return "", fmt.Errorf("go build %s: %w\n%s", pkg, err, out)
		}
		return program, nil
	}))
	program, err := once.(func() (string, error))()
	must(tb, err)
	return program
}

func hasRaceDetector() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

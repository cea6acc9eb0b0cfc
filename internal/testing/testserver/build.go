package testserver

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
)

// builds maps a working directory and package to the function that builds it once.
var builds sync.Map

// Build compiles a main package, given by import path or relative directory,
// and returns the path of the program. It builds each package once per test
// process.
func Build(tb testing.TB, pkg string) string {
	tb.Helper()
	wd, err := os.Getwd()
	must(tb, err)
	// go test runs the test binary from a directory that it removes afterwards,
	// which is the lifetime the program needs.
	self, err := os.Executable()
	must(tb, err)
	once, _ := builds.LoadOrStore([2]string{wd, pkg}, sync.OnceValues(func() (string, error) {
		dir, err := os.MkdirTemp(filepath.Dir(self), "build-")
		if err != nil {
			return "", err
		}
		program := filepath.Join(dir, filepath.Base(filepath.Join(wd, pkg)))
		if out, err := exec.Command("go", "build", "-buildvcs=false", "-o", program, pkg).CombinedOutput(); err != nil {
			return "", fmt.Errorf("go build %s: %w\n%s", pkg, err, out)
		}
		return program, nil
	}))
	program, err := once.(func() (string, error))()
	must(tb, err)
	return program
}

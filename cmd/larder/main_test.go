package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/larder-cache/larder/internal/testing/testserver"
)

var postgres testserver.SharedPostgres

func TestMain(m *testing.M) {
	if filepath.Base(os.Args[0]) == programName {
		main()
		return
	}
	testserver.MostlyWaiting()
	goleak.VerifyTestMain(postgres.Around(m), goleak.IgnoreAnyFunction(testserver.Redial))
}

const programName = "larder"

// larderProgram returns the test binary under the name that makes it run main. That
// saves compiling and linking the command a second time.
func larderProgram(t *testing.T) string {
	t.Helper()
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	program := filepath.Join(t.TempDir(), programName)
	if err := os.Symlink(self, program); err != nil {
		t.Fatal(err)
	}
	return program
}

// startLarder starts the program with env ("NAME=value") as its only settings.
func startLarder(t *testing.T, env []string, args ...string) *testserver.Process {
	t.Helper()
	unset := []string{"REDIS_URL=", "DATABASE_URL=", "LARDER_NAMESPACE=", "LARDER_ID_SECRET=", "LARDER_ENCRYPTION_KEYS="}
	return testserver.StartProcess(t, append(unset, env...), larderProgram(t), args...)
}

// An outcome is what a finished run of the program left behind.
type outcome struct {
	t              *testing.T
	args           []string
	status         int
	stdout, stderr string
}

// runLarder is startLarder that waits for the end.
func runLarder(t *testing.T, env []string, args ...string) outcome {
	t.Helper()
	process := startLarder(t, env, args...)
	status := process.Wait()
	return outcome{t, args, status, process.Stdout(), process.Stderr()}
}

// succeeds checks for status 0 and each of texts on stdout.
func (o outcome) succeeds(texts ...string) outcome {
	o.t.Helper()
	return o.check(o.status == 0, "success", o.stdout, texts)
}

// fails checks for a status other than 0 and each of texts on stderr.
func (o outcome) fails(texts ...string) outcome {
	o.t.Helper()
	return o.check(o.status != 0, "failure", o.stderr, texts)
}

// hides checks that neither stream contains secret.
func (o outcome) hides(secret string) outcome {
	o.t.Helper()
	return o.check(!strings.Contains(o.stdout+o.stderr, secret), "no "+secret, "", nil)
}

func (o outcome) check(ok bool, want, stream string, texts []string) outcome {
	o.t.Helper()
	for _, text := range texts {
		ok = ok && strings.Contains(stream, text)
	}
	if !ok {
		o.t.Errorf("larder %q: want %s %q, got status %d\nstdout: %s\nstderr: %s", o.args, want, texts, o.status, o.stdout, o.stderr)
	}
	return o
}

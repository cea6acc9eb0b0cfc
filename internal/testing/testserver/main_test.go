package testserver_test

import (
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"testing"

	"go.uber.org/goleak"

	"github.com/larder-cache/larder/internal/testing/testserver"
)

var postgres testserver.SharedPostgres

func TestMain(m *testing.M) {
	if os.Getenv("TESTSERVER_CHILD") != "" {
		stop := make(chan os.Signal, 1)
		signal.Notify(stop, syscall.SIGTERM)
		fmt.Println("step 1\nstep 2")
		<-stop
		fmt.Fprintln(os.Stderr, "stopping")
		os.Exit(3)
	}
	testserver.MostlyWaiting()
	goleak.VerifyTestMain(postgres.Around(m))
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func TestAChildProcessCanBeWatchedAndSignalled(t *testing.T) {
	child := testserver.StartSelf(t, []string{"TESTSERVER_CHILD=1"})
	equal(t, "first line", child.WaitForLine("step"), "step 1")
	equal(t, "second line", child.WaitForLine("step"), "step 2")
	child.Signal(syscall.SIGTERM)
	equal(t, "exit code", child.Wait(), 3)
	equal(t, "stderr", child.Stderr(), "stopping\n")
}

func TestBuildCompilesAProgramOnce(t *testing.T) {
	program := testserver.Build(t, "./testdata/hello")
	equal(t, "second build", testserver.Build(t, "./testdata/hello"), program)
	hello := testserver.StartProcess(t, nil, program)
	equal(t, "exit code", hello.Wait(), 0)
	equal(t, "output", hello.Output(), "hello\n")
}

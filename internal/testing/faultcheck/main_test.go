package faultcheck_test

import (
	"encoding/json"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"
	"go.uber.org/goleak"
	"golang.org/x/sys/unix"

	"github.com/larder-cache/larder/internal/testing/faultcheck"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

const (
	namespace = "check"
	logKey    = "check:{check}:log"
	metaKey   = "check:{check}:meta"

	// Short bounds let short faults outlast them.
	maxLag    = 200 * time.Millisecond
	commitLag = 400 * time.Millisecond

	workerCount = 4

	// loadTimeout outlasts every fault of the database, so that no read has cause to fail.
	loadTimeout = 2 * time.Minute

	// partVariable holds a part, as JSON, in the environment of a child process.
	partVariable = "LARDER_CHECKER_PART"
)

var postgres testserver.SharedPostgres

func TestMain(m *testing.M) {
	logging.Disable() // go-redis reports every dial that a fault refuses
	text, child := os.LookupEnv(partVariable)
	if !child {
		goleak.VerifyTestMain(postgres.Around(m))
		return
	}
	var p part
	check(json.Unmarshal([]byte(text), &p))
	p.play()
	check(goleak.Find())
}

// now reads CLOCK_MONOTONIC. Package time counts from the start of each process.
func now() faultcheck.Time {
	var ts unix.Timespec
	check(unix.ClockGettime(unix.CLOCK_MONOTONIC, &ts))
	return faultcheck.Time(ts.Nano())
}

// check ends the process on an error that no fault explains.
func check(err error) {
	if err != nil {
		panic(fmt.Sprint("checker: ", err))
	}
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

package testserver

import (
	"flag"
	"runtime"
	"strconv"
	"testing"
)

// SkipIfShort leaves a test out of the quick tier, go test -short. It is for tests
// that take more than a second or two.
func SkipIfShort(tb testing.TB) {
	tb.Helper()
	if testing.Testing() && testing.Short() {
		tb.Skip("too slow for -short")
	}
}

// MostlyWaiting is for the TestMain of a package whose parallel tests spend their time
// waiting for servers and timeouts. It lets two of them run for each processor, where
// go test allows one. A -parallel on the command line still decides.
func MostlyWaiting() {
	if err := flag.Set("test.parallel", strconv.Itoa(2*runtime.GOMAXPROCS(0))); err != nil {
		panic(err) // only outside a test binary
	}
}

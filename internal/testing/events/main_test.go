package events

import (
	"flag"
	"fmt"
	"testing"

	"github.com/redis/go-redis/v9/logging"
	"go.uber.org/goleak"
	"golang.org/x/text/language"
	"golang.org/x/text/message"

	"github.com/larder-cache/larder/internal/testing/testserver"
)

var full = flag.Bool("full", false, "run the events at full size, and print a table of their loads")

func TestMain(m *testing.M) {
	logging.Disable() // go-redis reports every dial to a server that a test killed
	testserver.MostlyWaiting()
	goleak.VerifyTestMain(tabulated{m}, goleak.IgnoreAnyFunction(testserver.Redial))
}

// table holds the rows of the manual's table, under -full.
var table []string

type tabulated struct{ *testing.M }

func (m tabulated) Run() int {
	code := m.M.Run()
	if *full {
		fmt.Println("| Event | Entries | Changed | Loads |\n|---|--:|--:|--:|")
		for _, row := range table {
			fmt.Println(row)
		}
	}
	return code
}

// parallel is for a test that mostly waits, and whose timeouts a busy machine does not
// run into. Under -full it runs alone, which also keeps the table in order.
func parallel(t *testing.T) {
	if !*full {
		t.Parallel()
	}
}

// size chooses between the size for every test run and that for -full.
func size[T any](small, large T) T {
	if *full {
		return large
	}
	return small
}

var english = message.NewPrinter(language.English)

// An outcome is what an event cost.
type outcome struct {
	event   string
	entries int // that were cached, and read again
	changed int // of them, which had to be loaded
	loads   int
	allowed int // loads, beyond those of the changed entries
}

// judge fails the test if there were too many loads, and adds a row to the table.
func (o outcome) judge(t *testing.T) {
	t.Helper()
	row := english.Sprintf("| %s | %d | %d | %d |", o.event, o.entries, o.changed, o.loads)
	t.Log(row)
	if *full {
		table = append(table, row)
	}
	if o.loads > o.changed+o.allowed {
		t.Errorf("%s: %d loads; want at most %d", o.event, o.loads, o.changed+o.allowed)
	}
}

// bestOfThree is for events at the default Timeout. A stall of the machine looks
// like a silent Redis and adds loads, while a fault in Larder shows every time.
func bestOfThree(t *testing.T, attempt func() outcome) {
	t.Helper()
	o := attempt()
	for range 2 {
		if o.loads > o.changed+o.allowed {
			t.Logf("%s: %d loads; trying again", o.event, o.loads)
			o = attempt()
		}
	}
	o.judge(t)
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

package main

import (
	"encoding/json"
	"strings"
	"testing"
	"time"
)

func TestARowIsJudgedByTheMedianOfItsRoundsRatios(t *testing.T) {
	ln := line{metric: "time", unit: nanoseconds, against: otterName, must: atMost(1.2), goal: atMost(1)}
	for want, own := range map[string][3]float64{
		"1.10× (0.50–3.00)|≤ 1.2×|≤ 1×|must|30.0 ns|**20.0 ns**":   {30, 22, 500},
		"1.25× (1.00–2.00)|≤ 1.2×|≤ 1×|**no**|25.0 ns|**20.0 ns**": {20, 25, 1000},
		"0.90× (0.50–1.00)|≤ 1.2×|≤ 1×|goal|18.0 ns|20.0 ns":       {5, 18, 1000},
	} {
		r := result{samples: map[string][]sample{
			larderName: {{"time": own[0]}, {"time": own[1]}, {"time": own[2]}},
			otterName:  {{"time": 10}, {"time": 20}, {"time": 1000}},
		}}
		if got := strings.Join(r.mainCells(ln)[:6], "|"); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestWritingATableKeepsTheRestOfThePage(t *testing.T) {
	got, err := splice("a\n<!-- begin t -->old<!-- end t -->\nb", table{"t", "new\n"})
	if want := "a\n<!-- begin t -->\n\nnew\n\n<!-- end t -->\nb"; err != nil || got != want {
		t.Errorf("got %q, %v", got, err)
	}
	if _, err := splice("<!-- end t --><!-- begin t -->", table{name: "t"}); err == nil {
		t.Error("markers in the wrong order were accepted")
	}
}

func TestTheIdealCacheLoadsAtTheFirstReadAndOnceAfterWrites(t *testing.T) {
	reads, loads := idealCache{}.replay([]operation{{1, false}, {1, false}, {1, true}, {1, true}, {1, false}, {1, false}, {2, true}})
	if reads != 4 || loads != 2 {
		t.Errorf("got %v reads and %v loads, want 4 and 2", reads, loads)
	}
}

func TestAReadIsOutdatedOnlyIfItBeganAfterTheWriteWasAcknowledged(t *testing.T) {
	var h history
	acknowledged := time.Now()
	h.acknowledge(2, acknowledged)
	h.acknowledge(1, acknowledged.Add(time.Hour)) // the earlier write returns later
	for _, c := range []struct {
		version     int64
		began, want time.Duration
	}{{0, time.Second, time.Second}, {1, time.Minute, time.Minute}, {1, -time.Second, 0}, {2, time.Second, 0}} {
		if got := h.outdatedFor(c.version, acknowledged.Add(c.began)); got != c.want {
			t.Errorf("version %d at %v: got %v, want %v", c.version, c.began, got, c.want)
		}
	}
}

func TestAProductIsAboutThreeHundredBytes(t *testing.T) {
	if data, err := json.Marshal(newProduct(5000)); err != nil || len(data) < 280 || len(data) > 320 {
		t.Errorf("got %d bytes, %v", len(data), err)
	}
}

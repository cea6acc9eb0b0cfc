package flight

import (
	"strings"
	"testing"
)

func TestTheWaitThatClosesACycleFailsAndNamesIt(t *testing.T) {
	var g WaitGraph
	a, b, c := &WaitTarget{Name: "a"}, &WaitTarget{Name: "b"}, &WaitTarget{Name: "c"}
	for _, target := range []*WaitTarget{a, b, c} {
		target.Waiter.Store(new(Waiter))
	}
	for _, edge := range [][2]*WaitTarget{{a, b}, {b, c}, {a, c}} { // two ways to one key are no cycle
		if err := g.Add(edge[0].Waiter.Load(), edge[1]); err != nil {
			t.Fatal(err)
		}
	}
	if err := g.Add(c.Waiter.Load(), a); err == nil || !strings.HasSuffix(err.Error(), `"a" -> "b" -> "c" -> "a"`) {
		t.Errorf("got %v", err)
	}
	g.Remove(b.Waiter.Load(), c)
	if err := g.Add(c.Waiter.Load(), b); err != nil {
		t.Errorf("after b stopped waiting: %v", err)
	}
}

package work

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func TestDrainingTakesOnlyPartsOfRunningWork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, drained := NewGroup(), make(chan error, 1)
		g.Begin(Fresh)
		go func() { drained <- g.Drain(t.Context()) }()
		synctest.Wait()
		if g.Begin(Fresh) || g.Sleep(time.Hour) || !g.Go(Part, func() { time.Sleep(time.Minute) }) {
			t.Error("fresh work or a sleep went on, or a part did not")
		}
		g.End()
		if synctest.Wait(); len(drained) > 0 {
			t.Error("Drain did not wait for the part")
		}
		if err := <-drained; err != nil || g.Busy() || g.Begin(Part) {
			t.Errorf("Drain gave %v, or work is taken after it", err)
		}
	})
}

func TestDrainEndsWithItsContext(t *testing.T) {
	g := NewGroup()
	g.Begin(Fresh)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := g.Drain(ctx); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

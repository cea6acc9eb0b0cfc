package flight

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func take(t *testing.T, p *TurnPool, depth int) *Turn {
	turn, err := p.Take(nil, depth, time.Hour)
	if err != nil {
		t.Error(err)
	}
	return turn
}

func TestNestedLoadsGoBeforeThoseThatHaveNotBegun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, order := NewTurnPool(t.Context(), 1), make(chan int, 2)
		first := take(t, p, 0)
		for depth := range 2 {
			go func() {
				defer take(t, p, depth).End()
				order <- depth
			}()
			synctest.Wait()
		}
		first.End()
		if a, b := <-order, <-order; a != 1 || b != 0 {
			t.Errorf("the depths ran in the order %d, %d", a, b)
		}
	})
}

func TestAPausedTurnIsLentAndTakenBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := NewTurnPool(t.Context(), 1)
		outer := take(t, p, 0)
		outer.Pause()
		take(t, p, 1).End()
		outer.Resume(t.Context())
		if _, err := p.Take(nil, 0, time.Second); !errors.Is(err, ErrOverloaded) {
			t.Errorf("beside a resumed turn, Take gave %v", err)
		}
		if outer.End(); p.free != 1 {
			t.Errorf("%d turns are free", p.free)
		}
	})
}

func TestAWaitThatFailsLeavesItsQuota(t *testing.T) {
	life, stop := context.WithCancelCause(t.Context())
	p, closed := NewTurnPool(life, 1), errors.New("closed")
	take(t, p, 0)
	quota := p.NewQuota()
	quota <- struct{}{}
	stop(closed)
	if _, err := p.Take(quota, 0, time.Hour); !errors.Is(err, closed) || len(quota) != 0 {
		t.Errorf("got %v, with %d in the quota", err, len(quota))
	}
}

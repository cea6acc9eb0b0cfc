package addon

import (
	"context"
	"time"

	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/coherence/marks"
	"github.com/larder-cache/larder/internal/coherence/node"
)

// A Simulator lets a test move a client's clock, take its Redis away and watch its
// background work.
type Simulator struct{ node *node.Node }

// Simulator returns the client's Simulator.
func (c Core) Simulator() Simulator { return Simulator(c) }

// Advance makes every entry older by d.
func (s Simulator) Advance(d time.Duration) { s.node.State.Clock.Advance(d) }

// Busy reports whether loads, refreshes or writes are under way.
func (s Simulator) Busy() bool { return s.node.Busy() }

// FlushWitnesses stores now the witnesses that would follow in the background.
func (s Simulator) FlushWitnesses(ctx context.Context) { s.node.Witnesses.Flush(ctx) }

// MarkedAt returns when the client applied the last invalidation of a key, or 0.
func (s Simulator) MarkedAt(keyRef string) clock.Time {
	return s.node.State.Marks.History(marks.Subject{Key: keyRef}).Key.At
}

// BeginOutage makes a client without Redis behave as one whose Redis has gone.
func (s Simulator) BeginOutage() { s.node.BeginOutage() }

// EndOutage undoes BeginOutage.
func (s Simulator) EndOutage() { s.node.EndOutage() }

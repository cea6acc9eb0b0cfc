package addon

import (
	"time"

	"github.com/larder-cache/larder/internal/coherence/node"
)

// A Simulator lets a test move a client's clock and take its Redis away.
type Simulator struct{ node *node.Node }

// Simulator returns the client's Simulator.
func (c Core) Simulator() Simulator { return Simulator(c) }

// Advance makes every entry older by d.
func (s Simulator) Advance(d time.Duration) { s.node.State.Clock.Advance(d) }

// Busy reports whether loads, refreshes or writes are under way.
func (s Simulator) Busy() bool { return s.node.Busy() }

// BeginOutage makes a client without Redis behave as one whose Redis has gone.
func (s Simulator) BeginOutage() { s.node.BeginOutage() }

// EndOutage undoes BeginOutage.
func (s Simulator) EndOutage() { s.node.EndOutage() }

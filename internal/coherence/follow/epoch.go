package follow

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/larder-cache/larder/internal/coherence/breaker"
	"github.com/larder-cache/larder/internal/coherence/view"
	"github.com/larder-cache/larder/internal/redis/store"
)

// Broken is a reason why an epoch's entries can no longer be trusted.
type Broken string

func (b Broken) Error() string { return string(b) }

// The reasons that a reader of the log can find.
const (
	ErrLostRecords Broken = "Redis has lost some invalidations"
	ErrEnded       Broken = "another process found that Redis had restarted, failed over or lost data"
)

const (
	errEmptied    Broken = "Redis has restarted without its data, or was flushed"
	errRestarted  Broken = "Redis has restarted"
	errFailedOver Broken = "Redis has failed over to a replica"
)

// ErrAppended means that Check added to the log, whose head must be read again.
var ErrAppended = errors.New("the servers keep changing")

// An EpochKeeper notices when Redis may have undone a delete. If that is on the log's
// server it starts a new epoch, in which no older entry is valid. On another shard
// it records the slots in the log, and only their entries are in question. One
// goroutine uses it.
type EpochKeeper struct {
	State              *view.State
	Store              *store.Store
	Breaker            *breaker.Breaker
	KeepAcrossFailover bool

	shards       map[*store.Shard]*shard
	servers      []store.Server // as of the last Check
	disowned     []string       // keys to invalidate for every process
	cause        Broken         // of the last Rotate
	warnIdentity sync.Once

	anonymous   bool        // in the last Check, a server did not say who it is
	lostContact atomic.Bool // a connection has broken since the last Check
}

// Check returns a Broken if head's epoch must end. before is the View from before
// head was read. The servers are asked after head, so that a failover between the
// two shows as a new primary.
func (k *EpochKeeper) Check(before *view.View, head store.Head) error {
	if err := k.identifyAll(); err != nil {
		return err
	}
	if head.Epoch == 0 || head.Pos == 0 {
		return errEmptied
	}
	// A failover breaks connections. Where nothing else tells of one, that has to do.
	if k.lostContact.Load() && k.anonymous && !k.KeepAcrossFailover && head.Epoch == before.Epoch {
		return Broken("a connection has broken, and the server does not say whether it is still the same")
	}
	k.lostContact.Store(false)
	record, lost := CompareServers(head, k.servers)
	logSlot := store.SlotOf(k.Store.LogKey())
	if lost.Has(logSlot) && !k.KeepAcrossFailover {
		return k.howPrimaryChanged(logSlot)
	}
	// A mark ahead of both the log and its clock is that of a lost record. It would
	// seem to cover the records to come, which would then end nothing.
	if head.Epoch == before.Epoch && (head.Pos < before.Pos || max(head.Pos, head.Time) < before.Ahead) {
		return ErrLostRecords
	}

	if head.Secret != "" && !k.Store.HasSecret() {
		return nil // the caches would take its record for a Clear of everything, and write their own
	}

	// The loss goes into the log before the record of servers stops showing it.
	refs := k.disowned
	if lost != nil && (!lost.Has(logSlot) || !k.onlyTheLogsShardHas(lost)) {
		k.State.Logger().Warn("larder: a shard has restarted or failed over; its older entries in Redis may be loaded again", "slots", lost.String())
		refs = append(slices.Clip(refs), store.LossRef(lost))
	}
	if err := k.Send(refs); err != nil {
		return err
	}
	k.disowned = nil
	if err := k.Store.RecordServers(k.State.Life, head, record); err != nil || len(refs) == 0 {
		return err
	}
	return ErrAppended
}

// howPrimaryChanged tells a restart from a failover: only a server that has been a replica
// since it started has received anything from a primary.
func (k *EpochKeeper) howPrimaryChanged(slot int) Broken {
	if slices.ContainsFunc(k.servers, func(s store.Server) bool { return s.Slots.Has(slot) && s.Received != "0" && s.Received != "" }) {
		return errFailedOver
	}
	return errRestarted
}

// onlyTheLogsShardHas reports whether lost deletes can only be those whose records
// were lost too, since one server took both in that order.
func (k *EpochKeeper) onlyTheLogsShardHas(lost store.SlotSet) bool {
	return !slices.ContainsFunc(k.Store.Topology().Shards, func(s store.ShardAt) bool {
		return !s.HoldsLog && slices.ContainsFunc(s.Slots, func(r store.SlotRange) bool { return lost.Has(r.First) })
	})
}

// Send appends refs to the log, for the caller to apply like any others.
func (k *EpochKeeper) Send(refs []string) error {
	for len(refs) > 0 {
		var first []string
		first, refs = store.CutRecord(refs)
		if _, err := k.Store.Publish(k.State.Life, first, nil, 0); err != nil {
			return err
		}
	}
	return nil
}

// CompareServers returns what the log's metadata should say about servers, and the slots
// that may have lost deletes since it was last written.
func CompareServers(head store.Head, servers []store.Server) (record []store.Server, lost store.SlotSet) {
	find := func(in []store.Server, node string) int {
		return slices.IndexFunc(in, func(s store.Server) bool { return s.Node == node })
	}
	for _, s := range servers {
		i := find(head.Servers, s.Node)
		switch {
		case s.ReplID == "" && i < 0:
			continue
		case s.ReplID == "":
			s = head.Servers[i]
		case i >= 0 && !s.Continues(head.Servers[i]):
			lost = slices.Concat(lost, s.Slots, head.Servers[i].Slots)
		case i >= 0:
		case head.Servers == nil: // whoever began the epoch was denied INFO, so it may have been on any server
			lost = append(lost, s.Slots...)
		case s.Received != "0": // a new shard that was promoted before anyone saw it
			lost = append(lost, s.Slots...)
		}
		record = append(record, s)
	}
	for _, old := range head.Servers {
		if find(servers, old.Node) < 0 {
			lost = append(lost, old.Slots...)
		}
	}
	slices.SortFunc(lost, func(a, b store.SlotRange) int { return a.First - b.First })
	return record, slices.Compact(lost)
}

// Rotate starts a new epoch, unless another process has ended that of head.
func (k *EpochKeeper) Rotate(head store.Head, cause Broken) error {
	if k.cause = cause; k.State.View().Epoch != 0 {
		k.State.Logger().Warn("larder: starting a new epoch; every entry will be loaded again", "cause", cause)
	}
	return k.Store.Rotate(k.State.Life, head, slices.DeleteFunc(slices.Clone(k.servers), func(s store.Server) bool { return s.ReplID == "" }))
}

// TakeCause returns why this process last ended an epoch, once, and otherwise "".
func (k *EpochKeeper) TakeCause() (cause Broken) {
	cause, k.cause = k.cause, ""
	return cause
}

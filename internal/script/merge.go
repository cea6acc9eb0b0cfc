package script

import (
	"context"
	"fmt"
	"slices"

	"github.com/redis/go-redis/v9"
)

// maxMerged keeps one call from holding the server for more than about a millisecond.
const maxMerged = 64

// Mergeable lets RunMerged send c, which has one key, as part of another call of its
// script, and after the commands that follow it. Given several keys, and then the
// arguments of each in turn, the script must return a list with a reply for each.
func (c Call) Mergeable() Call {
	c.mergeable = true
	return c
}

// CanMerge reports whether cmds hold more than one Mergeable call.
func CanMerge(cmds []redis.Cmder) bool {
	first := slices.IndexFunc(cmds, isMergeable)
	return first >= 0 && slices.ContainsFunc(cmds[first+1:], isMergeable)
}

func isMergeable(cmd redis.Cmder) bool {
	call, ok := cmd.(Call)
	return ok && call.mergeable
}

// RunMerged is Run with one call for many Mergeable ones, for a server on which a script
// may use any keys together. It reports whether no such call failed as a whole.
func RunMerged(ctx context.Context, rdb redis.UniversalClient, cmds []redis.Cmder) (ok bool) {
	sent, groups := group(cmds)
	others := len(sent)
	for _, calls := range groups {
		sent = append(sent, merge(calls))
	}
	Run(ctx, rdb, sent...)
	ok = true
	for i, calls := range groups {
		if len(calls) > 1 && !split(sent[others+i].(Call), calls) {
			ok = false
		}
	}
	return ok
}

// group sorts the Mergeable calls by script.
func group(cmds []redis.Cmder) (others []redis.Cmder, groups [][]Call) {
	for _, cmd := range cmds {
		if !isMergeable(cmd) {
			others = append(others, cmd)
			continue
		}
		call := cmd.(Call)
		i := slices.IndexFunc(groups, func(calls []Call) bool { return calls[0].script == call.script && len(calls) < maxMerged })
		if i < 0 {
			i, groups = len(groups), append(groups, make([]Call, 0, min(len(cmds), maxMerged)))
		}
		groups[i] = append(groups[i], call)
	}
	return others, groups
}

func merge(calls []Call) Call {
	if len(calls) == 1 {
		return calls[0]
	}
	s := calls[0].script
	command := s.command(len(calls), len(calls)*len(calls[0].Args()[firstKey:]))
	for _, call := range calls {
		command = append(command, call.Args()[firstKey])
	}
	for _, call := range calls {
		command = append(command, call.Args()[firstKey+1:]...)
	}
	return s.callOf(command)
}

// split gives each of calls its part of merged's outcome, and reports whether it had parts.
func split(merged Call, calls []Call) bool {
	replies, err := merged.Slice()
	if err == nil && len(replies) != len(calls) {
		err = fmt.Errorf("a script gave %d replies for %d keys", len(replies), len(calls))
	}
	for i, call := range calls {
		if err != nil {
			call.SetErr(err)
		} else if own, failed := replies[i].(error); failed {
			call.SetErr(own)
		} else {
			call.SetVal(replies[i])
		}
	}
	return err == nil
}

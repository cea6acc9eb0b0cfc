package store

import (
	"context"
	"fmt"
	"slices"

	"github.com/redis/go-redis/v9"
)

const (
	// maxMergedSize is how many bytes one call may carry. Redis answers only once it has
	// them all, and on a narrow link a longer silence would pass for a failure.
	maxMergedSize = 16 << 10

	// minSize is the least that a call counts for. So a merged one has at most 64 keys,
	// and holds the server for less than a millisecond.
	minSize = maxMergedSize / 64
)

// Mergeable lets runMerged send c, which has one key and about size bytes, as part of
// another call of its script, and ahead of other commands. Given several keys, and then
// the arguments of each in turn, the script must return a list with a reply for each.
func (c ScriptCall) Mergeable(size int) ScriptCall {
	c.size = max(size, minSize)
	return c
}

// canMerge reports whether cmds hold several Mergeable calls, and gives the key of one.
func canMerge(cmds []redis.Cmder) (key string, ok bool) {
	first := slices.IndexFunc(cmds, isMergeable)
	if first < 0 || !slices.ContainsFunc(cmds[first+1:], isMergeable) {
		return "", false
	}
	return cmds[first].Args()[firstKey].(string), true
}

func isMergeable(cmd redis.Cmder) bool {
	call, ok := cmd.(ScriptCall)
	return ok && call.size > 0
}

// runMerged is RunScripts with one call for many Mergeable ones, for a server on which a script
// may use any keys together. It reports whether no such call failed as a whole.
func runMerged(ctx context.Context, rdb redis.UniversalClient, cmds []redis.Cmder) (ok bool) {
	groups, others := sortByScript(cmds)
	sent := make([]redis.Cmder, len(groups), len(groups)+len(others))
	for i, g := range groups {
		sent[i] = merge(g.calls)
	}
	RunScripts(ctx, rdb, append(sent, others...)...)
	ok = true
	for i, g := range groups {
		if len(g.calls) > 1 && !split(sent[i].(ScriptCall), g.calls) {
			ok = false
		}
	}
	return ok
}

// A group is calls of one script that go as one.
type group struct {
	calls []ScriptCall
	size  int
}

func sortByScript(cmds []redis.Cmder) (groups []group, others []redis.Cmder) {
	for _, cmd := range cmds {
		if !isMergeable(cmd) {
			others = append(others, cmd)
			continue
		}
		call := cmd.(ScriptCall)
		i := len(groups) - 1
		for i >= 0 && groups[i].calls[0].script != call.script {
			i--
		}
		if i < 0 || groups[i].size+call.size > maxMergedSize {
			i, groups = len(groups), append(groups, group{calls: make([]ScriptCall, 0, min(len(cmds), maxMergedSize/call.size))})
		}
		groups[i] = group{append(groups[i].calls, call), groups[i].size + call.size}
	}
	return groups, others
}

func merge(calls []ScriptCall) ScriptCall {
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
func split(merged ScriptCall, calls []ScriptCall) bool {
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

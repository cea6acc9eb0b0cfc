package larderpg

import (
	"runtime"
	"strings"
	"sync/atomic"

	"github.com/larder-cache/larder/internal/coherence/node"
)

// droppedContexts warns of a loader that runs SQL with a context other than the
// one it was given. Such SQL looks like any outside a loader but for its stack.
type droppedContexts struct{ warned atomic.Bool }

// check looks at a statement's first runs outside loaders, and then at one in a thousand.
func (d *droppedContexts) check(n *node.Node, st *statement) {
	if runs := st.outside.Add(1); runs&(runs-1) != 0 && runs%1024 != 0 || d.warned.Load() {
		return
	}
	var stack [128]uintptr
	frames := runtime.CallersFrames(stack[:runtime.Callers(0, stack[:])])
	for {
		frame, more := frames.Next()
		if strings.HasSuffix(frame.Function, "larder/internal/read/scope.(*Scope).Run") {
			if !d.warned.Swap(true) {
				n.Logger().Warn("larder: a loader ran SQL without the context that it was given, so no write will end its entry", "query", st.shown())
			}
			return
		}
		if !more {
			return
		}
	}
}

package load

import (
	"time"

	"github.com/larder-cache/larder/internal/clock"
)

// A warning is a kind of message that a Loader logs at most once a minute.
type warning int

const (
	warnUnstored warning = iota
	warnUnshared
	warnEmptyTag
	warningKinds
)

func (l *Loader) warn(kind warning, message string, args ...any) {
	now, last := l.Node.State.Clock.Now(), &l.warned[kind]
	if then := last.Load(); now > clock.Time(then).Add(time.Minute) && last.CompareAndSwap(then, int64(now)) {
		l.Log.Warn(message, args...)
	}
}

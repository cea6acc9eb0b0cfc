package larderpg

import (
	"context"
	"sync"
	"time"

	"github.com/larder-cache/larder/internal/addon"
	"github.com/larder-cache/larder/internal/observe/insight"
	"github.com/larder-cache/larder/internal/postgres/pgfollow"
	"github.com/larder-cache/larder/internal/read/entry"
)

// A trial finds out whether entries that differed from the database's answer were wrong.
// Most are only about to be ended by a commit that is still on its way. One is wrong if
// it is still valid when the process has seen every commit from before that answer.
type trial struct {
	follower *pgfollow.Follower
	cache    addon.InlineReader

	mu       sync.Mutex // protects all below
	suspects []suspect
	checking bool
}

type suspect struct {
	key     entry.Key
	entry   *entry.Entry
	account *insight.Account
}

const (
	maxSuspects = 4096             // that wait to be checked
	checkWait   = 10 * time.Second // a tracker that is further behind serves nothing
)

func (t *trial) add(s suspect) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.suspects) < maxSuspects {
		t.suspects = append(t.suspects, s)
	}
	if !t.checking {
		t.checking = true
		go t.check()
	}
}

// take returns nil, and lets the next suspect start a check, if there are none.
func (t *trial) take() (suspects []suspect) {
	t.mu.Lock()
	defer t.mu.Unlock()
	suspects, t.suspects = t.suspects, nil
	t.checking = suspects != nil
	return suspects
}

func (t *trial) check() {
	for suspects := t.take(); suspects != nil; suspects = t.take() {
		ctx, cancel := context.WithTimeout(context.Background(), checkWait)
		err := t.follower.Sync(ctx)
		cancel()
		for _, s := range suspects {
			if err == nil && t.cache.Holds(s.key, s.entry) {
				s.account.Wrong()
			}
		}
	}
}

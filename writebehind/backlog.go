package writebehind

import (
	"context"
	"fmt"
	"time"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/addon"
	"github.com/larder-cache/larder/internal/journal"
)

// Backlog is what one journal has yet to flush.
type Backlog struct {
	Name        string        // of the Cache or Counter
	Pending     int           // keys with unflushed writes, dead letters aside
	Oldest      time.Duration // the age of the oldest of those writes
	DeadLetters int
}

// ReadBacklogs returns the Backlog of every journal in the client's namespace,
// whichever process opened it, in the order of their names. It takes one round
// trip and one more for each journal, however much they hold.
func ReadBacklogs(ctx context.Context, client *larder.Client) ([]Backlog, error) {
	statuses, err := journal.Statuses(ctx, addon.Of(client))
	if err != nil {
		return nil, fmt.Errorf("writebehind: reading the backlog: %w", err)
	}
	backlogs := make([]Backlog, len(statuses))
	for i, s := range statuses {
		backlogs[i] = Backlog{s.Name, s.Pending, s.Oldest, s.Dead}
	}
	return backlogs, nil
}

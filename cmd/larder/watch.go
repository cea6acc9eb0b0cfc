package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/observe/doctor"
	"github.com/larder-cache/larder/internal/redis/store"
)

// watchPause is how long watch rests after a failure, or a wake with nothing to read.
const watchPause = 200 * time.Millisecond

func newWatchCommand(s *settings) *cobra.Command {
	var asJSON bool
	var since time.Duration
	cmd := &cobra.Command{
		Use:   "watch",
		Short: "Print invalidations as they happen",
		Long: `Print each invalidation in the namespace until SIGINT or SIGTERM.

It waits out failures of Redis, and says where it may have missed something.
Times are those of Redis, in UTC. With an id secret, ids appear as their HMAC.
With DATABASE_URL, tracked tables appear by name.`,
		Example: "  larder watch --since 10m | grep product:42",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if since < 0 {
				return fmt.Errorf("--since is %v; it cannot be negative", since)
			}
			ctx, stop := untilSignal(cmd.Context())
			defer stop()
			v, err := s.visit()
			if err != nil {
				return err
			}
			defer v.close()
			w := watcher{visit: v, out: cmd.OutOrStdout(), asJSON: asJSON, explainer: newRefExplainer(ctx, s)}
			defer w.explainer.close()
			return w.run(ctx, since)
		},
	}
	cmd.Flags().DurationVar(&since, "since", 0, "begin this far back, as far as the log reaches")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one JSON object on each line")
	return cmd
}

// A watchEvent is one line of --json.
type watchEvent struct {
	Time   time.Time `json:"time"`
	Event  string    `json:"event"`
	Refs   []string  `json:"refs,omitempty"`
	Detail string    `json:"detail,omitempty"`

	Meanings map[string]string `json:"meanings,omitempty"` // of the Refs that only Larder writes
}

type watcher struct {
	visit     *visit
	out       io.Writer
	asJSON    bool
	explainer *refExplainer

	epoch    uint64
	pos      int64 // the log has been printed up to here
	down     bool
	writeErr error
}

func (w *watcher) run(ctx context.Context, since time.Duration) error {
	head, err := w.visit.namespace.Store.Head(ctx)
	if err != nil {
		return w.visit.explain(err) // more likely a wrong setting than an outage
	}
	w.epoch, w.pos = head.Epoch, head.Pos
	if since > 0 {
		w.pos = max(min(head.Pos, head.Time-since.Microseconds()), 0)
	}
	about := fmt.Sprintf("watching namespace %s at %s", w.visit.namespace.Name, w.visit.namespace.Where)
	if head.Epoch == 0 {
		about += "; it has no log yet, so check its name if the application is running"
	}
	w.note(doctor.Time(head.Time), "start", about)

	for woken := false; ctx.Err() == nil && w.writeErr == nil; {
		before := w.pos
		err := w.catchUp(ctx)
		if store.IsDenied(err) {
			return w.visit.explain(fmt.Errorf("reading the log needs scripts and xrange: %w", err))
		}
		if err == nil && woken && w.pos == before {
			clock.Sleep(ctx, watchPause) // waiting on the stream does not work just now, so poll
		}
		if err == nil {
			var records []store.Record
			records, err = w.visit.namespace.Store.Tail(ctx, w.pos, time.Second)
			if woken = len(records) > 0; store.IsRefusal(err) {
				woken, err = true, nil
			}
		}
		if err == nil || ctx.Err() != nil || errors.Is(err, doctor.ErrEpochEnded) {
			continue
		}
		if !w.down {
			w.note(time.Now().UTC(), "down", "Redis has failed, and is being retried: "+w.visit.namespace.Cause(err))
		}
		w.down = true
		clock.Sleep(ctx, watchPause)
	}
	return w.writeErr
}

func (w *watcher) catchUp(ctx context.Context) error {
	head, err := w.visit.namespace.Store.Head(ctx)
	if err != nil {
		return err
	}
	now := doctor.Time(head.Time)
	if w.down {
		w.note(now, "up", "Redis is back")
		w.down = false
	}
	switch {
	case head.Epoch == w.epoch && head.Pos >= w.pos:
	case head.Epoch == w.epoch:
		w.note(now, "gap", "the log has lost its latest records, as after a failover")
		w.pos = head.Pos
	case head.Epoch == 0:
		w.note(now, "epoch", "the log is gone, as after a flush or a restart; every entry is outdated")
		w.epoch, w.pos = 0, 0
	default:
		w.note(now, "epoch", "a new epoch has begun; every earlier entry is outdated")
		w.epoch, w.pos = head.Epoch, 0
	}
	for step, err := range w.visit.namespace.Walk(ctx, head, w.pos) {
		if err != nil {
			return err
		}
		at := doctor.Time(step.Pos)
		switch w.pos = step.Pos; {
		case step.Missing:
			w.note(at, "gap", "records up to this time are no longer in the log")
		case step.Foreign:
			w.note(at, "foreign", "an invalidation was written with another id secret or format; check LARDER_ID_SECRET")
		case len(step.Refs) > 0:
			w.print(watchEvent{Time: at, Event: "invalidate", Refs: step.Refs, Meanings: w.explainer.meanings(ctx, step.Refs)})
		}
	}
	return nil
}

func (w *watcher) note(at time.Time, event, detail string) {
	w.print(watchEvent{Time: at, Event: event, Detail: detail})
}

func (w *watcher) print(e watchEvent) {
	if w.writeErr != nil {
		return
	}
	if w.asJSON {
		w.writeErr = newJSONEncoder(w.out).Encode(e)
		return
	}
	lines := e.Refs
	if e.Detail != "" {
		lines = []string{"-- " + e.Detail}
	}
	var text strings.Builder
	for _, line := range lines {
		fmt.Fprintf(&text, "%s %s\n", e.Time.Format(timeLayout), printable(withMeaning(line, e.Meanings)))
	}
	_, w.writeErr = io.WriteString(w.out, text.String())
}

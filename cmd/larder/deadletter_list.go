package main

import (
	"context"
	"fmt"
	"io"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/larder-cache/larder/internal/addon"
	"github.com/larder-cache/larder/internal/format/ref"
	"github.com/larder-cache/larder/internal/journal"
)

func newDeadLetterListCommand(s *settings) *cobra.Command {
	var asJSON, withValues bool
	var limit uint
	cmd := &cobra.Command{
		Use:   "list [NAME...]",
		Short: "Show each journal's backlog and dead letters",
		RunE: func(cmd *cobra.Command, wanted []string) error {
			client, err := s.openClient()
			if err != nil {
				return err
			}
			defer closeClient(client)
			core := addon.Of(client)
			names, err := journalNames(cmd.Context(), core, wanted)
			if err != nil {
				return err
			}
			report := deadLetterList{core.Namespace(), make([]deadLetterJournal, len(names))}
			for i, name := range names {
				if report.Journals[i], err = readDeadLetters(cmd.Context(), core, name, limit, withValues); err != nil {
					return err
				}
			}
			if asJSON {
				return printJSON(cmd.OutOrStdout(), report)
			}
			_, err = io.WriteString(cmd.OutOrStdout(), report.text())
			return err
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	cmd.Flags().BoolVar(&withValues, "values", false, "also show the values, which may be personal data")
	cmd.Flags().UintVar(&limit, "limit", 100, "show the oldest `N` of each journal; 0 shows all")
	return cmd
}

// deadLetterList is the output of --json. Lists are never null.
type deadLetterList struct {
	Namespace string              `json:"namespace"`
	Journals  []deadLetterJournal `json:"journals"`
}

type deadLetterJournal struct {
	Name          string       `json:"name"`
	Pending       int          `json:"pending"`
	OldestSeconds float64      `json:"oldest_seconds"`
	Dead          int          `json:"dead"`
	DeadLetters   []deadLetter `json:"dead_letters"`
}

type deadLetter struct {
	Ref         string     `json:"ref"`
	Op          journal.Op `json:"op,omitempty"`
	Amount      int64      `json:"amount,omitempty"`
	Seq         int64      `json:"seq"`
	Attempts    int        `json:"attempts"`
	Died        time.Time  `json:"died"`
	Reason      string     `json:"reason"`
	Value       string     `json:"value,omitempty"`
	ValueBase64 []byte     `json:"value_base64,omitempty"` // if it is not text
	Unreadable  string     `json:"unreadable,omitempty"`
}

func readDeadLetters(ctx context.Context, core addon.Core, name string, limit uint, withValues bool) (deadLetterJournal, error) {
	status, err := journal.OpenRedis(core, journal.Config{Name: name}).Status(ctx)
	if err != nil {
		return deadLetterJournal{}, fmt.Errorf("journal %s: %w", name, err)
	}
	j := deadLetterJournal{name, status.Pending, status.Oldest.Seconds(), status.Dead, []deadLetter{}}
	err = eachDeadLetter(ctx, core, name, func(letter journal.DeadLetter) bool {
		j.DeadLetters = append(j.DeadLetters, describeDeadLetter(core, name, letter, withValues))
		return uint(len(j.DeadLetters)) != limit
	})
	return j, err
}

// describeDeadLetter names a letter that it cannot decrypt by its id in Redis.
func describeDeadLetter(core addon.Core, name string, letter journal.DeadLetter, withValue bool) deadLetter {
	d := deadLetter{Ref: letter.Record.ID, Amount: letter.Record.Amount, Seq: letter.Record.Seq, Attempts: letter.Record.Attempts, Died: letter.Died.UTC()}
	d.Reason, _ = journal.OpenReason(core, letter.Record.ID, letter.Reason) // the body's error says as much
	body, err := journal.OpenBody(core, letter.Record.ID, letter.Record.Body)
	if err != nil {
		d.Unreadable = err.Error() + "; check LARDER_ENCRYPTION_KEYS"
		return d
	}
	d.Ref, d.Op = ref.Key(name, body.Key), body.Op
	if withValue && utf8.Valid(body.Value) {
		d.Value = string(body.Value)
	} else if withValue {
		d.ValueBase64 = body.Value
	}
	return d
}

func (l deadLetterList) text() string {
	if len(l.Journals) == 0 {
		return "The namespace " + l.Namespace + " has no write-behind journal.\n"
	}
	var text strings.Builder
	detail := func(label, value string) {
		if value != "" {
			fmt.Fprintf(&text, "    %-12s%s\n", label, printable(value))
		}
	}
	for _, j := range l.Journals {
		fmt.Fprintf(&text, "%s: %s, %s pending", j.Name, plural(j.Dead, "dead letter"), plural(j.Pending, "key"))
		if j.Pending > 0 {
			fmt.Fprintf(&text, ", the oldest for %.1fs", j.OldestSeconds)
		}
		text.WriteString("\n")
		for _, d := range j.DeadLetters {
			fmt.Fprintf(&text, "  %s\n", printable(d.Ref))
			if d.Op == journal.Add {
				detail("Write", fmt.Sprint("add ", d.Amount))
			} else {
				detail("Write", string(d.Op))
			}
			detail("Value", d.Value+string(d.ValueBase64))
			detail("Unreadable", d.Unreadable)
			detail("Died", fmt.Sprintf("%s after %s, seq %d", d.Died.Format(time.RFC3339), plural(d.Attempts, "attempt"), d.Seq))
			detail("Reason", d.Reason)
		}
		if more := j.Dead - len(j.DeadLetters); more > 0 {
			fmt.Fprintf(&text, "  and %d more; see them with --limit 0\n", more)
		}
	}
	return text.String()
}

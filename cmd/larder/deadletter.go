package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/larder-cache/larder/internal/addon"
	"github.com/larder-cache/larder/internal/format/ref"
	"github.com/larder-cache/larder/internal/journal"
)

func newDeadLetterCommand(s *settings) *cobra.Command {
	return newGroupCommand("deadletter", "Show, replay or drop the writes that a write-behind sink refused",
		newDeadLetterListCommand(s),
		newDeadLetterAction(s, "replay", "Hand dead letters back to the application's flushers", "replayed",
			func(ctx context.Context, _ addon.Core, j *journal.Redis, letters []journal.Record) (int, error) {
				return j.Replay(ctx, letters)
			}),
		newDeadLetterAction(s, "drop", "Discard dead letters for good", "dropped", dropDeadLetters),
	)
}

// deadLetterPage is how many dead letters one call to Redis handles.
const deadLetterPage = 100

type deadLetterAction func(context.Context, addon.Core, *journal.Redis, []journal.Record) (int, error)

func newDeadLetterAction(s *settings, verb, short, done string, act deadLetterAction) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:     verb + " REF...",
		Short:   short,
		Long:    short + ".\n\nA REF is one that `larder deadletter list` shows, or *NAME for all of a journal's.",
		Example: "  larder deadletter " + verb + " cart:42 '*views'",
		Args:    cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, refs []string) error {
			client, err := s.openClient()
			if err != nil {
				return err
			}
			defer closeClient(client)
			ctx, n := cmd.Context(), addon.Of(client)
			chosen, err := chooseDeadLetters(ctx, n, refs)
			if err != nil {
				return err
			}
			total := 0
			for name, letters := range chosen {
				for page := range slices.Chunk(letters, deadLetterPage) {
					count, err := act(ctx, n, journal.OpenRedis(n, journal.Config{Name: name}), page)
					if total += count; err != nil {
						return fmt.Errorf("%s %s, and then: %w", done, plural(total, "dead letter"), err)
					}
				}
			}
			if asJSON {
				return printJSON(cmd.OutOrStdout(), map[string]int{done: total})
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), plural(total, "dead letter"), done)
			return err
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func dropDeadLetters(ctx context.Context, core addon.Core, j *journal.Redis, letters []journal.Record) (int, error) {
	// Nothing is dropped unless the caches, which may hold these writes, can be told.
	if err := core.Sync(ctx); err != nil {
		return 0, err
	}
	dropped, err := j.Drop(ctx, letters)
	ids := make([]string, len(letters))
	for i, letter := range letters {
		ids[i] = letter.ID
	}
	return dropped, cmp.Or(err, core.InvalidateHidden(ctx, ids))
}

// chooseDeadLetters returns what refs name, by journal. It fails if the Ref of a key
// names nothing, so that a slip is noticed before anything is changed.
func chooseDeadLetters(ctx context.Context, core addon.Core, refs []string) (map[string][]journal.Record, error) {
	var names []string
	asked, found := map[string]bool{}, map[string]bool{}
	for _, text := range refs {
		name, _, isKey := ref.SplitKey(text)
		if ref.Check(text) != nil || ref.IsTag(text) {
			return nil, fmt.Errorf("%q names no dead letter; write cart:42 for one, or '*cart' for all of a journal's", text)
		} else if !isKey {
			name = strings.TrimPrefix(text, "*")
		}
		names, asked[text], found[text] = append(names, name), true, !isKey
	}
	names, err := journalNames(ctx, core, names)
	if err != nil {
		return nil, err
	}

	chosen := map[string][]journal.Record{}
	for _, name := range names {
		err := eachDeadLetter(ctx, core, name, func(letter journal.DeadLetter) bool {
			shown := describeDeadLetter(core, name, letter, false).Ref
			if asked[ref.Clear(name)] || asked[shown] {
				found[shown] = true
				chosen[name] = append(chosen[name], journal.Record{ID: letter.Record.ID, Seq: letter.Record.Seq})
			}
			return true
		})
		if err != nil {
			return nil, err
		}
	}
	if i := slices.IndexFunc(refs, func(text string) bool { return !found[text] }); i >= 0 {
		return nil, fmt.Errorf("%q is not a dead letter, so nothing was changed; see `larder deadletter list`", refs[i])
	}
	return chosen, nil
}

// journalNames returns the wanted journals, each once, or all if none is named.
func journalNames(ctx context.Context, core addon.Core, wanted []string) ([]string, error) {
	known, err := journal.Names(ctx, core)
	if err != nil {
		return nil, fmt.Errorf("reading the list of journals: %w", err)
	}
	if len(wanted) == 0 {
		return known, nil
	}
	for _, name := range wanted {
		if !slices.Contains(known, name) {
			return nil, fmt.Errorf("the namespace %s has no journal named %q; it has %q", core.Namespace(), name, known)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(wanted))), nil
}

// eachDeadLetter calls visit, oldest first, until it returns false.
func eachDeadLetter(ctx context.Context, core addon.Core, name string, visit func(journal.DeadLetter) bool) error {
	j := journal.OpenRedis(core, journal.Config{Name: name})
	for skip := 0; ; skip += deadLetterPage {
		page, err := j.DeadLetters(ctx, skip, deadLetterPage)
		if err != nil {
			return fmt.Errorf("journal %s: %w", name, err)
		}
		for _, letter := range page {
			if !visit(letter) {
				return nil
			}
		}
		if len(page) < deadLetterPage {
			return nil
		}
	}
}

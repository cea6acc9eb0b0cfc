package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/larder-cache/larder/internal/format/ref"
	"github.com/larder-cache/larder/internal/redis/store"
)

var errNoRefs = errors.New("no Refs were given; pass them as arguments, with --file, or on stdin\n" +
	"quote tags and whole caches from the shell, as in: larder invalidate product:42 '#category:7' '*page'")

func newInvalidateCommand(s *settings) *cobra.Command {
	var files []string
	var asJSON, dryRun, force bool
	cmd := &cobra.Command{
		Use:   "invalidate [REF...]",
		Short: "Invalidate keys, tags or whole caches",
		Long: `Invalidate keys, tags or whole caches, in Redis and in every process.

Refs come from the arguments, from --file, or from stdin if there is neither or
an argument is "-". A list has one Ref on each line, and spaces round it are
dropped; an argument is taken exactly. If any Ref is bad, none is invalidated.`,
		Example: `  larder invalidate product:42 '#category:7' '*page'
  larder invalidate --file refs.txt
  psql -Atc "SELECT 'product:' || id FROM products WHERE price = 0" | larder invalidate`,
		RunE: func(cmd *cobra.Command, args []string) error {
			refs, err := gatherRefs(args, files, cmd.InOrStdin())
			if err != nil {
				return fmt.Errorf("%w\nnothing was invalidated", err)
			}
			namespace, err := s.namespace()
			if err == nil && !dryRun {
				err = publishRefs(cmd.Context(), s, refs, force)
			}
			if err != nil {
				return err
			}
			report := newInvalidateReport(namespace, refs, dryRun)
			if asJSON {
				return printJSON(cmd.OutOrStdout(), report)
			}
			_, err = io.WriteString(cmd.OutOrStdout(), report.text())
			return err
		},
	}
	flags := cmd.Flags()
	flags.StringArrayVarP(&files, "file", "f", nil, "read Refs from this `FILE`, or - for stdin; may be repeated")
	flags.BoolVar(&dryRun, "dry-run", false, "check and list the Refs, without connecting")
	flags.BoolVar(&force, "force", false, "if LARDER_ID_SECRET is not the application's, clear every cache")
	flags.BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

// gatherRefs returns each Ref once, or an error about the first that is bad.
func gatherRefs(args, files []string, stdin io.Reader) ([]string, error) {
	implied := len(args)+len(files) == 0
	if implied {
		if info, err := os.Stdin.Stat(); err == nil && info.Mode()&os.ModeCharDevice != 0 {
			return nil, errNoRefs
		}
		files = []string{"-"}
	}
	var list refList
	for i, text := range args {
		if text == "-" {
			files = append(files, text)
		} else if err := list.add(text); err != nil {
			return nil, fmt.Errorf("argument %d: %w", i+1, err)
		}
	}
	for _, name := range files {
		if err := list.addFile(name, stdin); err != nil {
			return nil, err
		}
	}
	if implied && len(list.refs) == 0 {
		return nil, errNoRefs
	}
	return list.refs, nil
}

func publishRefs(ctx context.Context, s *settings, refs []string, force bool) error {
	v, err := s.visit()
	if err != nil {
		return err
	}
	defer v.close()
	head, err := v.requireLog(ctx)
	if err != nil {
		return err
	}
	if mismatch := v.namespace.SecretMismatch(head); mismatch != "" && len(refs) > 0 {
		if !force {
			return fmt.Errorf("%s\nnothing was invalidated; set the application's secret, or pass --force to clear every cache", mismatch)
		}
		refs = []string{ref.Everything} // which keeps the ids out of Redis
	}
	hidden := make([]string, len(refs))
	for i, text := range refs {
		hidden[i] = v.hide(text)
	}
	for len(hidden) > 0 {
		first, rest := store.CutRecord(hidden)
		if _, err := v.namespace.Store.Publish(ctx, first, nil, 0); err != nil {
			return fmt.Errorf("%w\n%d of %s were invalidated; it is safe to run the command again",
				v.explain(err), len(refs)-len(hidden), plural(len(refs), "Ref"))
		}
		hidden = rest
	}
	return nil
}

// invalidateReport is the output of --json.
type invalidateReport struct {
	Namespace string   `json:"namespace"`
	DryRun    bool     `json:"dry_run"`
	Keys      int      `json:"keys"`
	Tags      int      `json:"tags"`
	Caches    int      `json:"caches"`
	Refs      []string `json:"refs"`
}

func newInvalidateReport(namespace string, refs []string, dryRun bool) invalidateReport {
	r := invalidateReport{Namespace: namespace, DryRun: dryRun, Refs: append([]string{}, refs...)}
	r.Keys, r.Tags, r.Caches = countKinds(refs)
	return r
}

func countKinds(refs []string) (keys, tags, caches int) {
	for _, text := range refs {
		switch {
		case ref.IsTag(text):
			tags++
		case ref.IsClear(text):
			caches++
		default:
			keys++
		}
	}
	return keys, tags, caches
}

func (r invalidateReport) text() string {
	var text strings.Builder
	verb := "Invalidated"
	if r.DryRun {
		verb = "Would invalidate"
		for _, name := range r.Refs {
			text.WriteString(printable(name) + "\n")
		}
	}
	fmt.Fprintf(&text, "%s %s, %s and %s in namespace %s.\n",
		verb, plural(r.Keys, "key"), plural(r.Tags, "tag"), plural(r.Caches, "whole cache"), r.Namespace)
	return text.String()
}

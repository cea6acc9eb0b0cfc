package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/larder-cache/larder/internal/format/ref"
)

const timeLayout = "2006-01-02T15:04:05.000Z07:00"

func newInspectCommand(s *settings) *cobra.Command {
	var asJSON bool
	var in inspection
	cmd := &cobra.Command{
		Use:   "inspect REF",
		Short: "Show what Redis holds for a key, and whether it is still valid",
		Long: `Show a key's entries in Redis: their state, age, TTL, size and dependencies.
For a tag or a whole cache, show when it was last invalidated.

It changes nothing, and cannot see what processes hold in their own memory.`,
		Example: "  larder inspect product:42 --values",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 {
				return errors.New("give one Ref, quoting a tag or a whole cache, as in product:42, '#category:7' or '*product'")
			}
			return ref.Check(args[0])
		},
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if in.scanFor <= 0 {
				return fmt.Errorf("--scan-timeout is %v; it must be positive", in.scanFor)
			}
			if in.visit, err = s.visit(); err != nil {
				return err
			}
			defer in.visit.close()
			in.explainer = newRefExplainer(cmd.Context(), s)
			defer in.explainer.close()
			report, err := in.inspect(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			if asJSON {
				err = printJSON(cmd.OutOrStdout(), report)
			} else {
				_, err = io.WriteString(cmd.OutOrStdout(), report.text())
			}
			return cmp.Or(err, in.valueErr)
		},
	}
	cmd.Flags().BoolVar(&in.withValue, "values", false, "also show the values, decrypted with LARDER_ENCRYPTION_KEYS if need be")
	cmd.Flags().DurationVar(&in.scanFor, "scan-timeout", 5*time.Second, "how long to search for variants of the key")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func (r inspectReport) text() string {
	var text strings.Builder
	line := func(label, value string) { fmt.Fprintf(&text, "%-13s%s\n", label, printable(value)) }

	line("Ref", r.Ref)
	line("Namespace", r.Namespace)
	if r.LastInvalidated != nil {
		line("Invalidated", fmt.Sprintf("%s, %v ago", r.LastInvalidated.Format(timeLayout), roughly(r.Time.Sub(*r.LastInvalidated).Seconds())))
	} else {
		line("Invalidated", "not by this Ref since "+r.LogSince.Format(timeLayout)+", where the log begins")
	}
	if _, _, isKey := ref.SplitKey(r.Ref); isKey && len(r.Entries) == 0 {
		line("Entries", "none in Redis")
	}
	for _, note := range r.Notes {
		line("Note", note)
	}
	for _, e := range r.Entries {
		text.WriteString("\n")
		line("Redis key", e.Key)
		optional := func(label, value string) {
			if value != "" {
				line(label, value)
			}
		}
		optional("Variant", e.Variant)
		optional("Version", e.Version)
		line("State", e.State+": "+e.Reason)
		if e.Lease != "" {
			line("Lease", "held by a "+e.Lease)
		}
		if e.entryFacts == nil {
			continue
		}
		line("Age", fmt.Sprintf("%v; the load took %v", roughly(e.AgeSeconds), roughly(e.LoadSeconds)))
		line("TTL", e.ttlText())
		line("Size", e.sizeText())
		for _, dep := range e.DependsOn {
			line("Depends on", withMeaning(dep, e.Meanings))
		}
		for _, source := range e.Sources {
			line("Rests on", source.text(r.Time))
		}
		optional("Value", string(e.payload))
	}
	return text.String()
}

func (s sourceReport) text(now time.Time) string {
	if s.Watermark == nil {
		return sourceName(s.Name) + ", which nothing has followed in this epoch"
	}
	return fmt.Sprintf("%s, whose commits are known up to %v ago", sourceName(s.Name), roughly(now.Sub(*s.Watermark).Seconds()))
}

func (f *entryFacts) ttlText() string {
	text := fmt.Sprintf("%v left", roughly(f.TTLSeconds))
	if f.TTLSeconds <= 0 {
		text = fmt.Sprintf("ended %v ago", roughly(-f.TTLSeconds))
	}
	if f.StaleSeconds > 0 {
		text += fmt.Sprintf(", with %v of Stale after it", roughly(f.StaleSeconds))
	}
	return text
}

func (f *entryFacts) sizeText() string {
	text := plural(f.Bytes, "byte")
	if f.NotFound {
		text += `, a cached "not found"`
	}
	if f.Compressed {
		text += ", compressed"
	}
	if f.EncryptionKey != "" {
		text += ", encrypted with key " + f.EncryptionKey
	}
	return text
}

// roughly returns a number of seconds with as much precision as a person wants.
func roughly(seconds float64) time.Duration {
	d := time.Duration(seconds * float64(time.Second))
	switch {
	case d.Abs() >= 10*time.Second:
		return d.Round(time.Second)
	case d.Abs() >= time.Millisecond:
		return d.Round(time.Millisecond)
	}
	return d.Round(time.Microsecond)
}

package main

import (
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/larder-cache/larder/internal/observe/doctor"
)

func newDoctorCommand(s *settings) *cobra.Command {
	var asJSON, strict bool
	var legacyTables []string
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check that Redis and PostgreSQL are set up safely",
		Long: `Check Redis, and PostgreSQL too if DATABASE_URL is set. It changes nothing.

Run it with the application's own URLs, since it checks that user's rights.
The exit status is 1 if a check fails. One that a server denies does not fail.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			report, err := examine(cmd.Context(), s, legacyTables)
			if err != nil {
				return err
			}
			var causes []string
			for _, f := range report.Findings {
				if f.Status == doctor.Failed || strict && f.Status == doctor.Warning {
					causes = append(causes, f.Check+": "+f.Detail)
				}
			}
			if report.OK = len(causes) == 0; asJSON {
				err = printJSON(cmd.OutOrStdout(), report)
			} else {
				_, err = io.WriteString(cmd.OutOrStdout(), report.text())
			}
			if err == nil && !report.OK {
				err = fmt.Errorf("%s did not pass:\n  %s", plural(len(causes), "check"), strings.Join(causes, "\n  "))
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&strict, "strict", false, "exit with status 1 on a warning too")
	cmd.Flags().StringArrayVar(&legacyTables, "legacy-table", nil, "also count the rows of this hand-written outbox `TABLE`")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

// doctorReport is the output of --json.
type doctorReport struct {
	Namespace string           `json:"namespace"`
	OK        bool             `json:"ok"`
	Findings  []doctor.Finding `json:"findings"`
}

// examine returns an error only for a setting that cannot be used at all.
func examine(ctx context.Context, s *settings, legacyTables []string) (doctorReport, error) {
	v, err := s.visit()
	if err != nil {
		return doctorReport{}, err
	}
	defer v.close()
	patient := doctor.Patient{Redis: v.namespace, LegacyTables: legacyTables}
	if s.databaseURL() != "" {
		if patient.Postgres, err = s.openPool(ctx); err != nil {
			return doctorReport{}, err
		}
		defer patient.Postgres.Close()
	}
	return doctorReport{Namespace: v.namespace.Name, Findings: doctor.Examine(ctx, patient)}, nil
}

var statusLabels = map[doctor.Status]string{
	doctor.OK: "ok", doctor.Warning: "warning", doctor.Failed: "FAILED", doctor.Unchecked: "could not check",
}

func (r doctorReport) text() string {
	var text strings.Builder
	counts := map[doctor.Status]int{}
	statusWidth, checkWidth := 0, 0
	for _, f := range r.Findings {
		counts[f.Status]++
		statusWidth, checkWidth = max(statusWidth, len(statusLabels[f.Status])), max(checkWidth, len(f.Check))
	}
	line := func(status, check, about string) {
		fmt.Fprintf(&text, "%-*s  %-*s  %s\n", statusWidth, status, checkWidth, check, printable(about))
	}
	for _, f := range r.Findings {
		if f.Server != "" {
			f.Detail = f.Server + ": " + f.Detail
		}
		if line(statusLabels[f.Status], f.Check, f.Detail); f.Advice != "" {
			line("", "", "-> "+f.Advice)
		}
	}
	fmt.Fprintf(&text, "\nNamespace %s: %d ok, %s, %d failed, %d not checked.\n",
		r.Namespace, counts[doctor.OK], plural(counts[doctor.Warning], "warning"), counts[doctor.Failed], counts[doctor.Unchecked])
	return text.String()
}

package main

import (
	"errors"
	"testing"

	"github.com/larder-cache/larder/internal/testing/testserver"
)

func TestAMistypedCommandLineFails(t *testing.T) {
	t.Parallel()
	runLarder(t, nil, "rely").fails(`unknown command "rely"`, "relay")
	runLarder(t, nil, "outbox", "instal").fails(`unknown command "instal"`)
	runLarder(t, nil, "relay", "--pol", "1s").fails("unknown flag: --pol", "larder relay --help")
}

func TestVersionComesFromTheLinkerOrTheModule(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	runLarder(t, nil, "version").succeeds("larder version (devel)\n")

	program := testserver.Build(t, ".", "-ldflags=-s -w -X main.version=v1.2.3")
	for _, arg := range []string{"version", "--version"} {
		p := testserver.StartProcess(t, nil, program, arg)
		if status := p.Wait(); status != 0 || p.Stdout() != "larder version v1.2.3\n" {
			t.Errorf("larder %s ended with %d after %q", arg, status, p.Output())
		}
	}
}

func TestPrintableEscapesOnlyWhatATerminalWouldActOn(t *testing.T) {
	for text, want := range map[string]string{
		`café "42" \ 日本`:   `café "42" \ 日本`,
		"a\x1b[2Jb\r\n\t":  `a\x1b[2Jb\r\n\t`,
		"\xff\u009b\u202e": `\xff\u009b\u202e`,
	} {
		if got := printable(text); got != want {
			t.Errorf("printable(%q) = %s, want %s", text, got, want)
		}
	}
}

func TestErrorTextKeepsLinesAndHidesPasswords(t *testing.T) {
	for text, want := range map[string]string{
		"larder: one\n\ttwo\x07":                 "larder: one\n  two\\a",
		`bad "redis://u:p@ss@h:1?password=x&a"`:  `larder: bad "redis://u:xxxxx@h:1?password=xxxxx&a"`,
		"as in postgres://user@localhost:5432/a": "larder: as in postgres://user@localhost:5432/a",
	} {
		if got := errorText(errors.New(text)); got != want {
			t.Errorf("errorText(%q) = %q, want %q", text, got, want)
		}
	}
}

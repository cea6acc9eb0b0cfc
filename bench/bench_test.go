package main

import (
	"encoding/xml"
	"io"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/pprof/profile"
	"github.com/redis/go-redis/v9/logging"
	"go.uber.org/goleak"

	"github.com/larder-cache/larder/internal/testing/testserver"
)

func TestMain(m *testing.M) {
	if os.Getenv(followerEnv) != "" {
		main()
		return
	}
	logging.Disable()
	goleak.VerifyTestMain(m)
}

// tiny makes a run quick, and keeps a busy machine from changing its counts.
var tiny = []string{"-rounds", "1", "-scale", "0.001", "-timeout", "20s"}

// smoke runs one whole table against a copy of the real page. It returns the
// results by row, and the directory of the copy.
func smoke(t *testing.T, selection ...string) (map[string]result, string) {
	t.Helper()
	dir := t.TempDir()
	page := readFile(t, "../docs", pageFile)
	if err := os.WriteFile(filepath.Join(dir, pageFile), []byte(page), 0o600); err != nil {
		t.Fatal(err)
	}
	o, err := parseOptions(append(append(selection, "-write", "-docs", dir), tiny...), io.Discard)
	if err != nil {
		t.Fatal(err)
	}
	r, err := measureAll(t.Context(), o, t.Output())
	if err == nil {
		err = r.writeDocs()
	}
	if err != nil {
		t.Fatal(err)
	}

	page = readFile(t, dir, pageFile)
	rows := map[string]result{}
	for _, res := range r.results {
		rows[res.name] = res
		if !strings.Contains(page, res.lines[0].title+" (`"+res.name+"`) |") {
			t.Errorf("the page has no row %s", res.name)
		}
		for _, who := range res.contenders {
			if len(res.samples[who]) != o.roundsOf(res.experiment) {
				t.Errorf("%s: %s ran %d rounds", res.name, who, len(res.samples[who]))
			}
			for _, ln := range res.lines {
				if figure, ok := res.figure(ln, who); !ok || math.IsNaN(figure) || math.IsInf(figure, 0) {
					t.Errorf("%s: %s has no figure for %q", res.name, who, ln.title)
				}
			}
			if loads := total(res.values(strayLoads, who)); loads != 0 {
				t.Errorf("%s: %s loaded %v keys in a row of hits", res.name, who, loads)
			}
		}
	}
	if len(rows) != len(o.rows) {
		t.Errorf("%d rows of %d have results", len(rows), len(o.rows))
	}
	return rows, dir
}

func readFile(t *testing.T, path ...string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(path...))
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func TestEveryContenderDoesTheWorkOfEveryRow(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	rows, dir := smoke(t, "-skip", "growth")
	for _, want := range []struct {
		row, who, metric string
		least, most      float64
	}{
		{"stampede", larderName, "loads", 1, 1},
		{"stampede", asideName, "loads", 1, 1},
		{"stampede", otterName, "loads", 8, 8},
		{"stampede", otterName, "commands", 0, 0},
		{"stampede", plainName, "commands", 9, math.Inf(1)},
		{"frozen", larderName, "errors", 0, 0},
		{"frozen", asideName, "errors", 3, 3},
		{"delivery", larderName, "samples", 10, 10},
		{"delivery", reference, "samples", 10, 10},
		{"catalog", larderName, "late", 0, 0},
		{"catalog", reference, "outdated", 0, 0},
		{"catalog", otterName, "outdated", 1, math.Inf(1)},
		{"http", larderName, "late", 0, 0},
	} {
		for _, got := range rows[want.row].values(want.metric, want.who) {
			if got < want.least || got > want.most {
				t.Errorf("%s: %s has %v %s, want %v to %v", want.row, want.who, got, want.metric, want.least, want.most)
			}
		}
	}
	for who, samples := range rows["cold"].samples {
		if s := samples[0]; s["loads"] != s["ops"] {
			t.Errorf("cold: %s loaded %v keys in %v misses", who, s["loads"], s["ops"])
		}
	}

	var plot struct {
		Panels []struct {
			Bars []struct{} `xml:"rect"`
		} `xml:"g"`
	}
	if err := xml.Unmarshal([]byte(readFile(t, dir, plotFile)), &plot); err != nil {
		t.Fatal(err)
	}
	if len(plot.Panels) == 0 || len(plot.Panels[0].Bars) != len(rows["local"].contenders) {
		t.Errorf("the plot does not start with a bar for each local hit: %v", plot.Panels)
	}
}

func TestGrowthIsMeasuredAtTenTimesTheSize(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	rows, _ := smoke(t, "-run", "growth")
	for name, res := range rows {
		if ln := res.lines[0]; ln.metric == "size" && res.ratios(ln, tenfold)[0] != 10 {
			t.Errorf("%s grew %v times", name, res.ratios(ln, tenfold))
		}
	}
	if stored := rows["growth-value"].values("redis bytes", tenfold)[0]; stored < 10*usualValueBytes {
		t.Errorf("a value of 3,000 bytes takes %v in Redis", stored)
	}
}

func TestOneRowOfOneContenderCanBeProfiled(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "cpu.prof")
	var out strings.Builder
	args := append([]string{"-run", "^redis-1$", "-only", "Larder, baseline", "-cpuprofile", path}, tiny...)
	if err := run(t.Context(), args, &out, io.Discard); err != nil {
		t.Fatal(err)
	}
	if _, err := profile.ParseData([]byte(readFile(t, path))); err != nil {
		t.Error(err)
	}
	if text := out.String(); strings.Count(text, "(`") != 1 || len(regexp.MustCompile(`\d/s`).FindAllString(text, -1)) != 2 {
		t.Errorf("want one row, with rates for Larder and plain:\n%s", text)
	}
}

func TestBadFlagsAreRefusedBeforeAnythingRuns(t *testing.T) {
	for args, want := range map[string]string{
		"-run (":                    "missing closing",
		"-run nothing":              "no row",
		"-only memcached":           `"memcached"`,
		"-rounds 0":                 "-rounds",
		"-scale NaN":                "-scale",
		"local":                     "-run",
		"-write -run local":         "whole tables",
		"-write -only larder":       "every contender",
		"-write -docs no-such-docs": "no-such-docs",
	} {
		if err := run(t.Context(), strings.Fields(args), io.Discard, io.Discard); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want an error with %q", args, err, want)
		}
	}
}

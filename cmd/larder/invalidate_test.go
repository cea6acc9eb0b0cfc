package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	xunicode "golang.org/x/text/encoding/unicode"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

func (a shopApp) pipe(input string, args ...string) outcome {
	a.t.Helper()
	cmd := exec.Command(larderProgram(a.t), args...)
	cmd.Env, cmd.Stdin = a.env, strings.NewReader(input)
	process := testserver.StartCommand(a.t, cmd)
	status := process.Wait()
	return outcome{a.t, args, status, process.Stdout(), process.Stderr()}
}

func saveList(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "refs.txt")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestInvalidateReachesARunningApplication(t *testing.T) {
	t.Parallel()
	for _, secret := range [][]byte{nil, []byte("fedcba9876543210")} {
		a := startShopApp(t, testserver.StartRedis(t).URL(), larder.Config{IDSecret: secret})
		for name, invalidate := range map[string]func() outcome{
			"an argument": func() outcome { return a.run("invalidate", "product:42").succeeds("1 key, 0 tags and 0 whole caches") },
			"a tag":       func() outcome { return a.run("invalidate", "#category:7", "--json").succeeds(`"tags": 1`) },
			"a file":      func() outcome { return a.run("invalidate", "-f", saveList(t, "product:1\r\nproduct:42")) },
			"stdin":       func() outcome { return a.pipe("product:42\n", "invalidate") },
			"both":        func() outcome { return a.pipe("product:42\n", "invalidate", "product:1", "-").succeeds("2 keys") },
		} {
			a.load("42", "untagged")
			if invalidate().succeeds(); a.cached("42") || !a.cached("untagged") {
				t.Errorf("after %s, 42 is cached: %v; the other key is: %v", name, a.cached("42"), a.cached("untagged"))
			}
		}
		if a.run("invalidate", "*product", "--dry-run").succeeds("Would invalidate"); !a.cached("untagged") {
			t.Error("a dry run cleared the cache")
		}
		if a.run("invalidate", "*product").succeeds("1 whole cache"); a.cached("untagged") {
			t.Error("the cache was not cleared")
		}
	}
}

func TestInvalidateTakesMoreRefsThanOneCallMayHave(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	a := startShopApp(t, testserver.StartRedis(t).URL(), larder.Config{})
	a.load("100001")
	var list strings.Builder
	for id := range 100_002 {
		fmt.Fprintln(&list, "product:"+fmt.Sprint(id))
	}
	if a.pipe(list.String(), "invalidate").succeeds("100002 keys"); a.cached("100001") {
		t.Error("the last key is still cached")
	}
}

func TestInvalidateChangesNothingIfAnyRefIsBad(t *testing.T) {
	t.Parallel()
	a := startShopApp(t, testserver.StartRedis(t).URL(), larder.Config{})
	a.load("42")
	a.run("invalidate", "product:42", "43").fails("argument 2: not a Ref", "nothing was invalidated")
	a.run("invalidate", "product:42", "-f", saveList(t, "product:1\r\n\r\n43\r\n")).fails(`refs.txt, line 3 ("43"): not a Ref`)
	a.run("invalidate", "product:42", "-f", "absent.txt").fails("absent.txt", "no such file")
	a.run("invalidate").fails("no Refs were given", "quote tags")
	a.pipe("\n", "invalidate").fails("no Refs were given")
	a.pipe("", "invalidate", "-").succeeds("0 keys")
	if !a.cached("42") {
		t.Error("the good Ref was invalidated")
	}
}

func TestInvalidateRefusesAnIDSecretThatWouldClearEveryCache(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	a := startShopApp(t, server.URL(), larder.Config{IDSecret: []byte("fedcba9876543210")})
	a.load("42")
	a.env = append(a.env, "LARDER_ID_SECRET=")
	a.run("doctor").succeeds("LARDER_ID_SECRET is not set")
	if a.run("invalidate", "product:1").fails("LARDER_ID_SECRET is not set", "--force"); !a.cached("42") {
		t.Error("the caches were cleared")
	}
	if a.run("invalidate", "product:ann", "--force").succeeds(); a.cached("42") {
		t.Error("--force did not publish")
	}
	if log := fmt.Sprint(server.Client().XRange(t.Context(), "shop:{shop}:log", "-", "+").Val()); strings.Contains(log, "product:ann") {
		t.Errorf("the id is readable in the log: %q", log)
	}
}

func TestInvalidateSaysHowFarItGotWhenRedisFails(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	startShopApp(t, server.URL(), larder.Config{})
	proxy := testserver.StartProxy(t, server.Addr())
	proxy.DropReply(testserver.Contains("product:1499"))
	var list strings.Builder
	for id := range 1500 {
		fmt.Fprintln(&list, "product:"+fmt.Sprint(id))
	}
	runLarder(t, []string{"REDIS_URL=" + proxy.URL()}, "invalidate", "--namespace", "shop", "-f", saveList(t, list.String())).
		fails("1000 of 1500 Refs were invalidated", "run the command again")
}

func TestAListGivesTheSameRefsHoweverItWasSaved(t *testing.T) {
	want := []string{"product:42", "search:café au lait", "#category:7", "*page"}
	clean := strings.Join(want, "\n") + "\n"
	windows := strings.ReplaceAll(clean, "\n", "\r\n")
	utf16 := func(order xunicode.Endianness) string {
		text, err := xunicode.UTF16(order, xunicode.UseBOM).NewEncoder().String(windows)
		if err != nil {
			t.Fatal(err)
		}
		return text
	}
	for name, text := range map[string]string{
		"clean":            clean,
		"CRLF":             windows,
		"CR":               strings.ReplaceAll(clean, "\n", "\r"),
		"BOM":              "\ufeff" + windows,
		"UTF-16 LE":        utf16(xunicode.LittleEndian),
		"UTF-16 BE":        utf16(xunicode.BigEndian),
		"no final newline": strings.TrimSpace(clean),
		"spaces":           " " + strings.ReplaceAll(clean, "\n", " \t\u00a0\n \n\n "),
		"two files joined": "\ufeff" + windows + "\ufeff" + windows,
	} {
		var list refList
		if err := list.addLines("list", strings.NewReader(text)); err != nil || !slices.Equal(list.refs, want) {
			t.Errorf("%s: got %q, %v", name, list.refs, err)
		}
	}
}

func TestAListRefusesLinesThatWouldMissTheirEntry(t *testing.T) {
	t.Parallel()
	for line, want := range map[string]string{
		"search:caf\xe9":                   "save it as UTF-8",
		"#\x00a\x00":                       "save it as UTF-8",
		"# stale since Monday":             "no comments",
		"product:1 product:2":              "one Ref on each line",
		"product:1,product:2":              "one Ref on each line",
		"#a #b":                            "one Ref on each line",
		"product:1,":                       "one Ref on each line",
		"product:1\tTeapot":                "one Ref on each line",
		"product: 42":                      "space after the colon",
		`"product:42"`:                     `contains '"'`,
		"#" + strings.Repeat("x", 5000):    "over the limit of 4096",
		strings.Repeat("\n", maxListBytes): "larger than 64 MiB",
	} {
		var list refList
		err := list.addLines("list", strings.NewReader("product:0\n"+line))
		if err == nil || !strings.Contains(err.Error(), want) || len(line) < maxListBytes && !strings.Contains(err.Error(), "list, line 2") {
			t.Errorf("%.30q: got %v, want %q", line, err, want)
		}
	}
}

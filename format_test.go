package larder_test

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/addon"
	"github.com/larder-cache/larder/internal/format/envelope"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

var newSample = flag.String("new-sample", "", "add what this version stores to testdata, under this name")

// A sample is all that a process left in Redis. Samples are never rewritten. The name
// of one starts with the format of its entries.
type sample struct {
	Written time.Time
	Hashes  map[string]map[string][]byte
	Log     []sampleRecord
}

type sampleRecord struct {
	ID     string
	Fields map[string][]byte
}

type sampleKey struct {
	Name     string
	Language string `larder:"variant"`
}

type sampleValue struct {
	Name  string
	Sizes []int
	At    time.Time
}

func sampleConfig(file string) larder.Config {
	cfg := calm
	if strings.Contains(file, "encrypted") {
		cfg = encrypting("a")
		cfg.IDSecret = []byte("sixteen bytes ok")
	}
	cfg.KeepAcrossFailover = true // the sample comes from another server
	return cfg
}

func sampleOf(name string) sampleValue {
	v := sampleValue{Name: name, At: time.Unix(1e9, 0).UTC()}
	if name == "compressed" {
		v.Sizes = make([]int, 5000)
	}
	return v
}

func sampleCaches(t *testing.T, client *larder.Client) (items, cleared *larder.Cache[string, sampleValue], pages *larder.Cache[sampleKey, sampleValue]) {
	load := func(_ context.Context, name string) (sampleValue, error) {
		return sampleOf(name), map[string]error{"missing": larder.ErrNotFound}[name]
	}
	items = newCache(t, client, "item", load, larder.Options[string, sampleValue]{
		NotFoundTTL: time.Hour, Tags: func(name string, _ sampleValue) []string { return []string{name} },
	})
	pages = newCache(t, client, "page", func(ctx context.Context, k sampleKey) (sampleValue, error) { return items.Get(ctx, k.Name) },
		larder.Options[sampleKey, sampleValue]{})
	return items, newCache(t, client, "cleared", load, larder.Options[string, sampleValue]{}), pages
}

// samples returns the files whose entries have today's format, and the others.
func samples(t *testing.T) (current, earlier []string) {
	files, err := filepath.Glob("testdata/format*.json")
	must(t, err)
	for _, file := range files {
		if strings.HasPrefix(filepath.Base(file), fmt.Sprint("format", envelope.Format)) {
			current = append(current, file)
		} else {
			earlier = append(earlier, file)
		}
	}
	if len(current) < 2 || len(earlier) < 2 {
		t.Fatalf("samples are missing; there are only %q", files)
	}
	return current, earlier
}

func TestWhatWasStoredStillOpens(t *testing.T) {
	if *newSample != "" {
		writeSample(t, "testdata/"+*newSample+".json")
		writeSample(t, "testdata/"+*newSample+"-encrypted.json")
	}
	current, _ := samples(t)
	for _, file := range current {
		t.Run(filepath.Base(file), func(t *testing.T) {
			connect := serveSample(t, file)
			items, cleared, pages := sampleCaches(t, connect())
			for _, name := range []string{"plain {1}", "compressed"} {
				if got, err := items.Peek(t.Context(), name); err != nil || got.Name != name || len(got.Sizes) != len(sampleOf(name).Sizes) || !got.At.Equal(sampleOf(name).At) {
					t.Errorf("%s opened as %.80v, %v", name, got, err)
				}
			}
			wantIs(t, errorOf(items.Peek(t.Context(), "missing")), larder.ErrNotFound)
			must(t, errorOf(pages.Peek(t.Context(), sampleKey{"plain {1}", "en"})))

			// Only the log says that these are outdated.
			wantIs(t, errorOf(items.Peek(t.Context(), "tagged")), larder.ErrNotCached)
			wantIs(t, errorOf(pages.Peek(t.Context(), sampleKey{"deleted", "en"})), larder.ErrNotCached)
			wantIs(t, errorOf(cleared.Peek(t.Context(), "any")), larder.ErrNotCached)
			must(t, items.Invalidate(t.Context(), "plain {1}"))
			wantIs(t, errorOf(pages.Peek(t.Context(), sampleKey{"plain {1}", "en"})), larder.ErrNotCached)
		})
	}
}

func TestAnEntryOfAnEarlierFormatIsLoadedAgainAndReplaced(t *testing.T) {
	_, earlier := samples(t)
	for _, file := range earlier {
		connect := serveSample(t, file)
		items, _, _ := sampleCaches(t, connect())
		wantIs(t, errorOf(items.Peek(t.Context(), "plain {1}")), larder.ErrNotCached)
		got, info, err := items.GetInfo(t.Context(), "plain {1}")
		if err != nil || got.Name != "plain {1}" || info.Source != larder.FromLoader {
			t.Errorf("%s: got %v from %s, %v", file, got, info.Source, err)
		}

		items, _, _ = sampleCaches(t, connect())
		must(t, errorOf(items.Peek(t.Context(), "plain {1}")))
	}
}

func TestStoredWitnessesStillSpeak(t *testing.T) {
	current, earlier := samples(t)
	for _, file := range append(current, earlier...) {
		connect := serveSample(t, file)
		core := addon.Of(connect())
		head, err := core.Store().Head(t.Context())
		must(t, err)
		for tag, want := range map[string]bool{"#plain {1}": true, "#tagged": false} {
			got := core.Store().AskWitnesses(t.Context(), head.Epoch, head.Pos, []string{core.Hider().HideRef(tag)})
			if got != want {
				t.Errorf("%s: the witness of %s says %v", file, tag, got)
			}
		}
	}
}

// serveSample starts a Redis that holds the sample. connect returns a new client of it,
// whose clock is set back to when the sample was written.
func serveSample(t *testing.T, file string) (connect func() *larder.Client) {
	data, err := os.ReadFile(file)
	must(t, err)
	var s sample
	must(t, json.Unmarshal(data, &s))
	server := testserver.StartRedis(t)
	for key, fields := range s.Hashes {
		for field, value := range fields {
			must(t, server.Client().HSet(t.Context(), key, field, value).Err())
		}
	}
	for _, record := range s.Log {
		var values []any
		for field, value := range record.Fields {
			values = append(values, field, value)
		}
		must(t, server.Client().XAdd(t.Context(), &redis.XAddArgs{Stream: logKey, ID: record.ID, Values: values}).Err())
	}
	return func() *larder.Client {
		client := open(t, server.URL(), sampleConfig(file))
		addon.Of(client).Simulator().Advance(time.Until(s.Written))
		return client
	}
}

func writeSample(t *testing.T, file string) {
	server, ctx := testserver.StartRedis(t), t.Context()
	client := open(t, server.URL(), sampleConfig(file))
	items, cleared, pages := sampleCaches(t, client)
	must(t, errors.Join(
		errorOf(items.GetMany(ctx, []string{"compressed", "missing", "tagged"})),
		errorOf(pages.GetMany(ctx, []sampleKey{{"plain {1}", "en"}, {"deleted", "en"}})),
		errorOf(cleared.Get(ctx, "any")),
	))
	addon.Of(client).Simulator().FlushWitnesses(ctx)
	must(t, errors.Join(
		client.Invalidate(ctx, larder.Tag("tagged"), items.Ref("deleted")),
		cleared.Clear(ctx),
	))

	s, rdb := sample{Written: time.Now().UTC(), Hashes: map[string]map[string][]byte{}}, server.Client()
	for _, key := range rdb.Keys(ctx, "*").Val() {
		for field, value := range rdb.HGetAll(ctx, key).Val() {
			if s.Hashes[key] == nil {
				s.Hashes[key] = map[string][]byte{}
			}
			s.Hashes[key][field] = []byte(value)
		}
	}
	for _, message := range rdb.XRange(ctx, logKey, "-", "+").Val() {
		record := sampleRecord{message.ID, map[string][]byte{}}
		for field, value := range message.Values {
			record.Fields[field] = []byte(value.(string))
		}
		s.Log = append(s.Log, record)
	}
	data, err := json.MarshalIndent(s, "", "\t")
	must(t, err)
	out, err := os.OpenFile(file, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	must(t, err)
	must(t, errors.Join(errorOf(out.Write(append(data, '\n'))), out.Close()))
}

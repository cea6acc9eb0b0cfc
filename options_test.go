package larder_test

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"math"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/larder-cache/larder"
)

func TestNewNamesTheOptionThatIsWrong(t *testing.T) {
	client, load := open(t, "", larder.Config{}), newSource(nil).load
	for want, opts := range map[string]options{
		"Options.TTL is -1s":                   {TTL: -time.Second},
		"Options.TTL is 60ns":                  {TTL: 60},
		"Options.Stale":                        {Stale: math.MaxInt64},
		"Options.NotFoundTTL":                  {NotFoundTTL: -1},
		"Options.LoadTimeout":                  {LoadTimeout: -1},
		"Options.Jitter":                       {Jitter: math.NaN()},
		"Options.Tier":                         {Tier: 7},
		"Options.MaxEntries is":                {MaxEntries: -1},
		"Options.MaxBytes is":                  {MaxBytes: -1},
		"both set":                             {MaxEntries: 1, MaxBytes: 1},
		"RedisOnly does not have":              {Tier: larder.RedisOnly, MaxEntries: 1},
		"SoftTimeout needs StaleIfError":       {SoftTimeout: time.Second},
		"SoftTimeout must be shorter":          {SoftTimeout: time.Minute, StaleIfError: time.Hour},
		"CommitLag must be at least":           {CommitLag: time.Millisecond},
		"Options.Codec needs a Name, Marshal ": {Codec: larder.Codec{Marshal: json.Marshal, Unmarshal: json.Unmarshal}},
	} {
		wantError(t, errorOf(larder.New(client, "item", load, opts)), want)
	}

	wantError(t, errorOf(larder.New(client, "a:b", load, options{})), "cache name", `':'`)
	wantError(t, errorOf(larder.New(nil, "item", load, options{})), "client is nil")
	newCache(t, client, "item", load, options{})
	wantError(t, errorOf(larder.New(client, "item", load, options{})), "already has")

	type key struct{ Weight float64 }
	wantError(t, errorOf(larder.New(client, "floats", func(context.Context, key) (int, error) { return 0, nil }, larder.Options[key, int]{})), "Weight", "float64")
}

func TestOpenNamesTheSettingThatIsWrong(t *testing.T) {
	for want, cfg := range map[string]larder.Config{
		"Config.Namespace":      {Namespace: "shop{1}"},
		"Config.MaxLag":         {MaxLag: time.Millisecond},
		"Config.Timeout":        {Timeout: -1},
		"Config.MaxLoads":       {MaxLoads: -1},
		"IDSecret is empty":     {IDSecret: []byte("")},
		"Keys is empty":         {EncryptionKeys: []larder.EncryptionKey{}},
		"Config.IDSecret":       {IDSecret: []byte("short")},
		"Config.EncryptionKeys": {EncryptionKeys: []larder.EncryptionKey{{ID: "k", Secret: []byte("short")}}},
	} {
		wantError(t, errorOf(larder.Open("", cfg)), want)
	}
}

func TestNewClientRefusesWhatCannotKeepThePromises(t *testing.T) {
	ring, replicas, plain := redis.NewRing(&redis.RingOptions{}), redis.NewClusterClient(&redis.ClusterOptions{ReadOnly: true}), redis.NewClusterClient(&redis.ClusterOptions{})
	for want, rdb := range map[string]redis.UniversalClient{"Ring": ring, "replicas": replicas, "nil": nil, "several servers": struct{ *redis.Ring }{ring}} {
		wantError(t, errorOf(larder.NewClient(rdb, larder.Config{})), want)
	}
	wantError(t, errorOf(larder.NewClient(plain, larder.Config{TLS: &tls.Config{}})), "for Open")
	for _, rdb := range []redis.UniversalClient{ring, replicas, plain} {
		must(t, rdb.Close())
	}
}

func TestRefsPassThroughJSON(t *testing.T) {
	data, err := json.Marshal(larder.Tag("category:7"))
	must(t, err)
	wantEqual(t, "the JSON", string(data), `"#category:7"`)
	var ref larder.Ref
	must(t, json.Unmarshal(data, &ref))
	wantEqual(t, "the Ref", ref, larder.Tag("category:7"))
	wantError(t, json.Unmarshal([]byte(`"product"`), &ref), "not a Ref")
}

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/redis/go-redis/v9"

	"github.com/larder-cache/larder/internal/addon"
	"github.com/larder-cache/larder/internal/format/envelope"
	"github.com/larder-cache/larder/internal/format/ref"
	"github.com/larder-cache/larder/internal/observe/doctor"
	"github.com/larder-cache/larder/internal/redis/store"
)

const maxVariants = 100

// inspectReport is the output of --json. Lists are never null.
type inspectReport struct {
	Ref             string        `json:"ref"`
	Namespace       string        `json:"namespace"`
	Time            time.Time     `json:"time"`
	LogSince        time.Time     `json:"log_since"`
	LastInvalidated *time.Time    `json:"last_invalidated"`
	Entries         []entryReport `json:"entries"`
	Notes           []string      `json:"notes"`
}

// An entryReport describes one version of one variant.
type entryReport struct {
	Key         string `json:"key"`
	Variant     string `json:"variant"`
	Version     string `json:"version"`
	State       string `json:"state"`
	Reason      string `json:"reason"`
	Lease       string `json:"lease"` // "loader", "writer" or ""
	*entryFacts        // nil unless there is a readable entry
}

type entryFacts struct {
	AgeSeconds    float64         `json:"age_seconds"`
	TTLSeconds    float64         `json:"ttl_seconds"` // negative once it has ended
	StaleSeconds  float64         `json:"stale_seconds"`
	LoadSeconds   float64         `json:"load_seconds"`
	Bytes         int             `json:"bytes"`
	NotFound      bool            `json:"not_found"`
	Compressed    bool            `json:"compressed"`
	EncryptionKey string          `json:"encryption_key"`
	DependsOn     []string        `json:"depends_on"`
	Value         json.RawMessage `json:"value,omitempty"`
	ValueBase64   []byte          `json:"value_base64,omitempty"` // for a value that is not JSON

	Meanings map[string]string `json:"meanings,omitempty"` // of tracked dependencies
	Sources  []sourceReport    `json:"sources,omitempty"`

	payload []byte
}

// A sourceReport describes a tracked database or an outbox that an entry rests on.
type sourceReport struct {
	Name      string     `json:"name"`
	Watermark *time.Time `json:"watermark"` // every commit before it is in the log
}

// An inspection looks at one Ref.
type inspection struct {
	visit     *visit
	withValue bool
	scanFor   time.Duration
	explainer *refExplainer

	hidden   string // the Ref as Redis knows it
	history  doctor.History
	valueErr error // why a value that was asked for is not shown
}

func (in *inspection) inspect(ctx context.Context, text string) (inspectReport, error) {
	r := inspectReport{Ref: text, Namespace: in.visit.namespace.Name, Entries: []entryReport{}, Notes: []string{}}
	in.hidden = in.visit.hide(text)
	head, err := in.visit.requireLog(ctx) // before a long search
	if err != nil {
		return r, err
	}
	if mismatch := in.visit.namespace.SecretMismatch(head); mismatch != "" && !ref.IsClear(text) {
		return r, fmt.Errorf("%s\nthe Ref cannot be found without the application's secret", mismatch)
	}
	// The entries are read first, so that the log is at least as new as they are.
	hashes, complete, err := in.readHashes(ctx)
	if err == nil {
		in.history, err = in.visit.namespace.ReadHistory(ctx)
	}
	if err != nil {
		return r, in.visit.explain(err)
	}

	r.Time, r.LogSince = doctor.Time(in.history.Head.Time), doctor.Time(in.history.Since)
	if pos := in.history.Last[in.hidden]; pos != 0 {
		r.LastInvalidated = new(doctor.Time(pos))
	}
	if !complete {
		r.Notes = append(r.Notes, fmt.Sprintf("there may be more variants: the search ends after --scan-timeout (%v) or %d of them, and needs SCAN", in.scanFor, maxVariants))
	}
	if in.history.PrimaryChanged {
		r.Notes = append(r.Notes, "a primary has restarted or failed over, so a process without Config.KeepAcrossFailover will outdate every entry")
	}
	for _, key := range slices.Sorted(maps.Keys(hashes)) {
		r.Entries = append(r.Entries, in.describeHash(ctx, key, hashes[key])...)
	}
	for _, e := range r.Entries {
		if e.entryFacts != nil {
			e.Meanings = in.explainer.meanings(ctx, e.DependsOn)
		}
	}
	return r, nil
}

// readHashes returns the key's hash or else those of its variants, by Redis key.
// A key of another type has a nil hash.
func (in *inspection) readHashes(ctx context.Context) (hashes map[string]map[string]string, complete bool, err error) {
	if _, _, isKey := ref.SplitKey(in.hidden); !isKey {
		return nil, true, nil
	}
	hashes = map[string]map[string]string{}
	read := func(key string) error {
		hash, err := in.visit.namespace.Store.Redis().HGetAll(ctx, key).Result()
		if redis.HasErrorPrefix(err, "WRONGTYPE") {
			hashes[key] = nil
			return nil
		}
		if len(hash) > 0 {
			hashes[key] = hash
		}
		return err
	}
	if err := read(in.visit.namespace.Store.EntryKey(in.hidden)); err != nil || len(hashes) > 0 {
		return hashes, true, err
	}
	variants, complete, err := in.visit.namespace.Scan(ctx, doctor.Literal(in.visit.namespace.Store.VariantKey(in.hidden, ""))+"*", maxVariants, in.scanFor)
	if err != nil && !store.IsRefusal(err) {
		return nil, false, err
	}
	for _, key := range variants {
		if err := read(key); err != nil {
			return nil, false, err
		}
	}
	return hashes, complete, nil
}

func (in *inspection) describeHash(ctx context.Context, key string, hash map[string]string) (entries []entryReport) {
	if hash == nil {
		return []entryReport{{Key: key, State: "unreadable", Reason: "the key is not a hash; the next read replaces it"}}
	}
	var variant string
	escaped, isVariant := strings.CutPrefix(key, in.visit.namespace.Store.VariantKey(in.hidden, ""))
	if isVariant {
		variant, _ = url.PathUnescape(escaped) // the key itself is shown too
	}
	versions := map[string]bool{}
	for field := range hash {
		versions[field[min(1, len(field)):]] = true
	}
	for _, version := range slices.Sorted(maps.Keys(versions)) {
		e := entryReport{Key: key, Variant: variant, Version: version, Lease: leaseHolder(hash["l"+version], in.history.Head.Time)}
		data, stored := hash[store.ValueField+version]
		entry, err := envelope.Parse([]byte(data))
		if err == nil {
			e.entryFacts, err = in.factsOf(&entry, envelope.Place{Key: key, Version: version}, len(data))
		}
		switch {
		case !stored:
			e.State, e.Reason = "empty", "no value has been stored yet"
		case err != nil:
			e.State, e.Reason = "unreadable", err.Error()+"; the next read replaces it"
		default:
			e.State, e.Reason = in.judge(ctx, entry.Header, isVariant)
		}
		entries = append(entries, e)
	}
	return entries
}

// leaseHolder reads a lease as lease.lua writes it. now is in microseconds.
func leaseHolder(lease string, now int64) string {
	const tokenLen = 16
	if len(lease) <= tokenLen {
		return ""
	}
	if ends, _ := strconv.ParseInt(lease[tokenLen+1:], 10, 64); ends <= now/1000 {
		return ""
	}
	if lease[tokenLen] == 'W' {
		return "writer"
	}
	return "loader"
}

func (in *inspection) factsOf(e *envelope.Entry, at envelope.Place, size int) (*entryFacts, error) {
	keyID, compressed, err := envelope.Describe(e.Sealed)
	if err != nil {
		return nil, err
	}
	now := in.history.Head.Time
	f := &entryFacts{
		AgeSeconds: float64(now-e.Born) / 1e6, TTLSeconds: float64(e.Fresh-now) / 1e6, StaleSeconds: float64(e.Stale-e.Fresh) / 1e6,
		LoadSeconds: e.Took.Seconds(), Bytes: size, NotFound: e.NotFound, Compressed: compressed, EncryptionKey: keyID,
	}
	f.DependsOn, f.Sources = in.splitDependencies(e.Deps)
	if !in.withValue || e.NotFound {
		return f, nil
	}
	sealer := addon.Of(in.visit.local).Sealer()
	if keyID == "" { // a sealer with keys would refuse it
		if sealer, err = envelope.NewSealer(nil, 0); err != nil {
			return nil, err
		}
	}
	switch f.payload, err = e.Payload(at, sealer); {
	case errors.Is(err, envelope.ErrUnknownKey):
		in.valueErr = fmt.Errorf("a value is encrypted with key %s; add that to LARDER_ENCRYPTION_KEYS, as id:base64", keyID)
	case err != nil:
		in.valueErr = fmt.Errorf("a value cannot be read: %w; if it is encrypted, check the secret in LARDER_ENCRYPTION_KEYS", err)
	case json.Valid(f.payload) && utf8.Valid(f.payload):
		f.Value = f.payload
	default:
		f.ValueBase64 = f.payload
	}
	return f, nil
}

// splitDependencies tells the Refs that can end an entry from the terms of its bound.
func (in *inspection) splitDependencies(deps []string) (refs []string, sources []sourceReport) {
	refs = []string{}
	for _, text := range slices.Sorted(slices.Values(deps)) {
		name, isSource := ref.SourceOf(text)
		if term, ok := strings.CutPrefix(text, ref.TermPrefix+"commit:"); ok {
			_, name, isSource = strings.Cut(term, ":")
		}
		if isSource {
			source := sourceReport{Name: name}
			if at := in.history.Head.Watermarks[name]; at != 0 {
				source.Watermark = new(doctor.Time(at))
			}
			sources = append(sources, source)
		}
		if !strings.HasPrefix(text, ref.TermPrefix) {
			refs = append(refs, text)
		}
	}
	return refs, sources
}

// judge says what a process that is in sync would make of an entry. It follows
// the rules by which a Cache accepts one from Redis.
func (in *inspection) judge(ctx context.Context, h envelope.Header, isVariant bool) (state, reason string) {
	log := in.history
	if h.Epoch != log.Head.Epoch {
		return "outdated", "it belongs to an epoch that has ended, as after a failover or the loss of the log"
	}
	cache, _, _ := ref.SplitKey(in.hidden)
	for _, cause := range append([]string{in.hidden, ref.Clear(cache), ref.Everything}, h.Deps...) {
		stamp := h.Stamp
		if cause == in.hidden {
			stamp = max(stamp, h.KeyStamp)
		}
		if pos := log.Last[cause]; pos > stamp {
			if cause == ref.Everything {
				cause = "every cache"
			}
			return "outdated", fmt.Sprintf("%s was invalidated at %s", cause, doctor.Time(pos).Format(timeLayout))
		}
	}
	switch now := log.Head.Time; {
	case now >= h.Stale:
		return "expired", "it is served only under StaleIfError"
	case h.Stamp < log.Floor && !in.witnessed(ctx, h, isVariant):
		return "unknown", "the log no longer reaches back to its load, and a witness is missing; only a process that has followed the log since then serves it"
	case now >= h.Fresh:
		return "stale", "it is served while a refresh runs"
	}
	return "fresh", "nothing has invalidated it"
}

// witnessed reports whether witnesses speak for each Ref that does not delete the entry.
func (in *inspection) witnessed(ctx context.Context, h envelope.Header, isVariant bool) bool {
	refs := slices.DeleteFunc(slices.Clone(h.Deps), ref.IsClear)
	if isVariant {
		refs = append(refs, in.hidden)
	}
	return len(refs) == 0 || in.visit.namespace.Store.AskWitnesses(ctx, h.Epoch, h.Stamp, refs)
}

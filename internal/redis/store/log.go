package store

import (
	"context"
	"math/rand/v2"
	"strconv"
	"strings"

	"github.com/larder-cache/larder/internal/format/ref"
)

// Segments is how many the log keeps; see append.lua.
const Segments = 8

// Head is where the log stood at one moment.
type Head struct {
	Time    int64  // the server's clock, in microseconds
	Epoch   uint64 // 0 if there is none
	Pos     int64
	Servers []Server // nil if no process that was allowed to identify them has seen the epoch

	Cuts        []int64 // where the segments of the log ended
	Unwitnessed int64   // the last record that deleted no witnesses

	// Rekeyed names this process's new caches whose ids had another number of parts.
	Rekeyed []string

	// Watermarks are those of the sources, by name.
	Watermarks map[string]int64

	// Secret is the fingerprint of the id secret that the namespace's caches use.
	// It is not known until a process with caches has read the Head.
	Secret      string
	SecretKnown bool

	rawEpoch, rawServers string
}

// NoteCache records that this process has a cache, so that its id secret is the
// one for relays and commands to match.
func (s *Store) NoteCache(name string, idParts int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hasCaches, s.newCaches = true, append(s.newCaches, name, idParts)
}

// Head reads the log's metadata. Only a primary answers.
func (s *Store) Head(ctx context.Context) (Head, error) {
	var args []any
	s.mu.Lock()
	if s.hasCaches {
		args, s.newCaches = append([]any{"=" + s.cfg.Secret}, s.newCaches...), nil
	}
	s.mu.Unlock()
	reply, err := s.onLog(ctx, headScript, 11, args...)
	if err != nil {
		return Head{}, err
	}
	seconds, micros, epoch, pos := reply[0], reply[1], reply[2], reply[3]
	outboxWatermark, secret, otherWatermarks := reply[4], reply[5], reply[6]
	servers, cuts, unwitnessed, rekeyed := reply[7], reply[8], reply[9], reply[10]

	head := Head{
		Time: parseInt(seconds)*1e6 + parseInt(micros), Epoch: parseEpoch(epoch), Pos: parseInt(pos),
		Servers: parseServers(servers), Unwitnessed: parseInt(unwitnessed), Rekeyed: strings.Fields(rekeyed),
		Watermarks: map[string]int64{OutboxSource(""): parseInt(outboxWatermark)},
		rawEpoch:   epoch, rawServers: servers,
	}
	head.Secret, head.SecretKnown = strings.CutPrefix(secret, "=")
	for cut := range strings.FieldsSeq(cuts) {
		head.Cuts = append(head.Cuts, parseInt(cut))
	}
	for pair := range strings.FieldsSeq(otherWatermarks) {
		name, watermark, _ := strings.Cut(pair, "=")
		source, _, _ := strings.Cut(name, "#")
		if s.watermarkName(source) == name {
			head.Watermarks[source] = parseInt(watermark)
		}
	}
	return head, nil
}

// Rotate starts a new epoch on servers, unless that of old has already ended.
func (s *Store) Rotate(ctx context.Context, old Head, servers []Server) error {
	epoch := strconv.FormatUint(rand.Uint64()|1, 16)
	_, err := s.onLog(ctx, rotateScript, 0, old.rawEpoch, epoch, formatServers(servers))
	return err
}

// RecordServers replaces old's Servers, unless another process has.
func (s *Store) RecordServers(ctx context.Context, old Head, servers []Server) (err error) {
	if text := formatServers(servers); text != old.rawServers {
		_, err = s.onLog(ctx, serversScript, 0, old.rawEpoch, old.rawServers, text)
	}
	return err
}

// OutboxSource returns the name of an outbox as a source.
func OutboxSource(name string) string { return "outbox/" + name }

// SetWatermark raises a source's watermark to a Head's Time.
func (s *Store) SetWatermark(ctx context.Context, source string, micros int64) error {
	if source == OutboxSource("") {
		source = ""
	}
	_, err := s.onLog(ctx, watermarkScript, 0, micros, s.watermarkName(source))
	return err
}

// watermarkName keeps a tracked source's watermarks apart by id secret. Its leader
// publishes only what the processes with its own secret have asked for.
func (s *Store) watermarkName(source string) string {
	if s.HasSecret() && ref.IsInternal(source) {
		return source + "#" + s.cfg.Secret
	}
	return source
}

// onLog runs a script on the log and its metadata, and returns its n strings.
func (s *Store) onLog(ctx context.Context, lua *Script, n int, args ...any) ([]string, error) {
	return Call(ctx, s, func(ctx context.Context) ([]string, error) {
		call := lua.Call(s.logKeys, args...)
		if RunScripts(ctx, s.cfg.Primary, call); n == 0 {
			return nil, call.Err()
		}
		return replyOf(call, n)
	})
}

// Clears returns the position of each cache's last Clear, and the epoch they
// belong to. Records written with another id secret count as ref.Everything.
func (s *Store) Clears(ctx context.Context) (epoch uint64, clears map[string]int64, err error) {
	meta, err := Call(ctx, s, func(ctx context.Context) (map[string]string, error) {
		return s.cfg.Primary.HGetAll(ctx, s.logKeys[1]).Result()
	})
	clears = map[string]int64{}
	for field, pos := range meta {
		if secret, ok := strings.CutPrefix(field, "s:"); ok && secret != s.cfg.Secret {
			field = ref.Everything
		}
		if ref.IsClear(field) {
			clears[field] = max(clears[field], parseInt(pos))
		}
	}
	return parseEpoch(meta["epoch"]), clears, err
}

// LogKey returns the key of the log.
func (s *Store) LogKey() string { return s.logKeys[0] }

package store

import (
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/larder-cache/larder/internal/format/ref"
)

// A Record is one invalidation in the log.
//
// In format 1 its stream id is "<Pos>-0" and its fields are v (the format),
// e (Epoch, in hexadecimal), p (Prev), s (the fingerprint of the writer's id
// secret) and r (Refs, as ref.AppendList writes them).
type Record struct {
	Epoch uint64
	Pos   int64 // the server's time in microseconds, strictly increasing
	Prev  int64 // Pos of the record before it; 0 for an epoch's first
	Refs  []string

	// Foreign is set if the record has another format or id secret. Refs is then
	// ref.Everything, since what it names cannot be told.
	Foreign bool
}

// parseRecord never fails. A record with no valid epoch or Prev breaks the
// chain, which its reader notices.
func parseRecord(m redis.XMessage, secret string) Record {
	field := func(name string) string {
		text, _ := m.Values[name].(string)
		return text
	}
	pos, _, _ := strings.Cut(m.ID, "-")
	r := Record{Epoch: parseEpoch(field("e")), Pos: parseInt(pos), Prev: parseInt(field("p"))}
	if r.setRefs([]byte(field("r")), field("s") == secret); field("v") != "1" {
		r.Refs, r.Foreign = []string{ref.Everything}, true
	}
	return r
}

func (r *Record) setRefs(list []byte, sameSecret bool) {
	refs, rest, err := ref.CutList(list)
	if r.Refs = refs; err != nil || len(rest) > 0 || len(refs) > 0 && !sameSecret {
		r.Refs, r.Foreign = []string{ref.Everything}, true
	}
}

// parseInt returns 0 for anything but a positive number.
func parseInt(text string) int64 {
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n < 0 {
		return 0
	}
	return n
}

// parseEpoch returns 0, which is no epoch, for anything but an epoch.
func parseEpoch(text string) uint64 {
	epoch, err := strconv.ParseUint(text, 16, 64)
	if err != nil {
		return 0
	}
	return epoch
}

package store

import (
	"context"
	"encoding/binary"
	"errors"
	"math"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"
)

// pageBytes bounds what one read of the log returns, unless one record is larger.
// Redis holds that much for each reader, and a slow link must carry it in time.
const pageBytes = 64 << 10

// Page returns the first records after a position, and where the log then stood.
func (s *Store) Page(ctx context.Context, after int64) (records []Record, head int64, err error) {
	reply, err := Call(ctx, s, func(ctx context.Context) ([]any, error) {
		call := pageScript.Call(s.logKeys, after, pageBytes)
		RunScripts(ctx, s.cfg.Primary, call)
		return call.Slice()
	})
	if err != nil || len(reply) != 4 {
		return nil, 0, err
	}
	records = s.unpack(textOf(reply[2]), parseEpoch(textOf(reply[0])), after)
	for _, item := range listOf(reply[3]) {
		if pair := listOf(item); len(pair) == 2 {
			m, fields := redis.XMessage{ID: textOf(pair[0]), Values: map[string]any{}}, listOf(pair[1])
			for i := 0; i+1 < len(fields); i += 2 {
				m.Values[textOf(fields[i])] = fields[i+1]
			}
			records = append(records, parseRecord(m, s.cfg.Secret))
		}
	}
	return records, parseInt(textOf(reply[1])), nil
}

func textOf(reply any) string {
	text, _ := reply.(string)
	return text
}

func listOf(reply any) []any {
	list, _ := reply.([]any)
	return list
}

// unpack reads the records after a position from what recent.lua describes. It
// stops at one that is cut short.
func (s *Store) unpack(packed string, epoch uint64, after int64) (records []Record) {
	for data := []byte(packed); len(data) >= 17; {
		number := func(at int) int64 { return int64(math.Float64frombits(binary.BigEndian.Uint64(data[at:]))) }
		r, refsAt := Record{Epoch: epoch, Pos: number(0), Prev: number(8)}, 17+int(data[16])+4
		if len(data) < refsAt || uint64(binary.BigEndian.Uint32(data[refsAt-4:])) > uint64(len(data)-refsAt) {
			break
		}
		end := refsAt + int(binary.BigEndian.Uint32(data[refsAt-4:]))
		if r.Pos > after {
			r.setRefs(data[refsAt:end], string(data[17:refsAt-4]) == s.cfg.Secret)
			records = append(records, r)
		}
		data = data[end:]
	}
	return records
}

// TailCount is how many records Tail returns at most. More may be waiting then.
const TailCount = 2

// Tail waits a while for records after a position. An empty answer proves
// nothing: a flush, an eviction or a trim does not end the wait.
func (s *Store) Tail(ctx context.Context, after int64, wait time.Duration) ([]Record, error) {
	if !s.cfg.Owned { // Close cannot interrupt a borrowed client
		wait = min(wait, 250*time.Millisecond)
	}
	messages, err := s.readStream(ctx, s.logKeys[0], strconv.FormatInt(after, 10)+"-0", TailCount, wait)
	var records []Record
	for _, m := range messages {
		records = append(records, parseRecord(m, s.cfg.Secret))
	}
	return records, err
}

// readStream waits a while for at most count messages after an id; 0 is no limit.
func (s *Store) readStream(ctx context.Context, key, after string, count int64, wait time.Duration) ([]redis.XMessage, error) {
	ctx, cancel := context.WithTimeout(ctx, wait+s.Patience())
	defer cancel()
	streams, err := s.cfg.Primary.XRead(ctx, &redis.XReadArgs{Streams: []string{key, after}, Count: count, Block: wait}).Result()
	if len(streams) > 0 {
		return streams[0].Messages, err
	}
	if errors.Is(err, redis.Nil) {
		err = nil
	}
	return nil, err
}

package store

import (
	"context"
	"strconv"
	"time"
)

// A Witness says that Ref has not been invalidated after the position Pos. It is a
// hash with the one field p. The script that appends a record deletes those of its
// Refs, so they are in the log's slot.
type Witness struct {
	Ref  string
	Pos  int64
	Keep time.Duration
}

func (s *Store) witnessKey(hidden string) string { return s.witnessPrefix + hidden }

// AddWitnesses stores those of witnesses that the log after seen does not contradict.
// It reports false if too much has been appended since then.
func (s *Store) AddWitnesses(ctx context.Context, epoch uint64, seen int64, witnesses []Witness) (bool, error) {
	keys, args := s.logKeys[:2:2], []any{strconv.FormatUint(epoch, 16), seen, len(s.witnessPrefix)}
	for _, w := range witnesses {
		keys, args = append(keys, s.witnessKey(w.Ref)), append(args, w.Pos, max(w.Keep.Milliseconds(), 1))
	}
	return Call(ctx, s, func(ctx context.Context) (bool, error) {
		call := witnessScript.Call(keys, args...)
		RunScripts(ctx, s.cfg.Primary, call)
		return call.Bool()
	})
}

// Witnessed asks whether witnesses show that none of refs was invalidated after stamp.
func (s *Store) Witnessed(epoch uint64, stamp int64, refs []string) Op {
	keys := s.logKeys[1:2:2]
	for _, text := range refs {
		keys = append(keys, s.witnessKey(text))
	}
	return Op{cmd: witnessedScript.Call(keys, strconv.FormatUint(epoch, 16), stamp), key: keys[0]}
}

// AskWitnesses is Witnessed for a caller that is no reader. Without an answer it reports false.
func (s *Store) AskWitnesses(ctx context.Context, epoch uint64, stamp int64, refs []string) bool {
	op := s.Witnessed(epoch, stamp, refs)
	RunScripts(ctx, s.cfg.Primary, op.cmd)
	return op.Yes()
}

// Yes returns the answer to Witnessed.
func (op Op) Yes() bool { return op.number() == 1 }

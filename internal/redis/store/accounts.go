package store

import (
	"context"
	"encoding/json"
	"fmt"
	"time"
)

const (
	// AccountsKept is how long a process's accounts stay in Redis after it last wrote them.
	AccountsKept = 24 * time.Hour

	// maxAccounts is how many processes' accounts are kept. The one longest silent makes room.
	maxAccounts = 1000
)

var accountsScript = lua("accounts")

func (s *Store) accountsKey() string { return s.cfg.Namespace + ":{" + s.cfg.Namespace + "}:accounts" }

// WriteAccounts replaces what a process has to say about its queries.
func (s *Store) WriteAccounts(ctx context.Context, process string, data []byte) error {
	return s.writeAccounts(ctx, process, data, AccountsKept, maxAccounts)
}

func (s *Store) writeAccounts(ctx context.Context, process string, data []byte, keep time.Duration, most int) error {
	_, err := Call(ctx, s, func(ctx context.Context) (any, error) {
		call := accountsScript.Call([]string{s.accountsKey()}, process, data, keep.Milliseconds(), most)
		RunScripts(ctx, s.cfg.Primary, call)
		return call.Result()
	})
	return err
}

// ReadAccounts gives each to the accounts of every process that has written within the
// last while. It asks for them one by one, so that a large fleet's do not hold Redis up.
func (s *Store) ReadAccounts(ctx context.Context, within time.Duration, each func(data []byte)) error {
	now, err := Call(ctx, s, func(ctx context.Context) (time.Time, error) { return s.cfg.Primary.Time(ctx).Result() })
	if err != nil {
		return err
	}
	list, err := s.accountsField(ctx, "heard")
	if err != nil || list == nil {
		return err
	}
	var heard map[string]float64 // in milliseconds
	if err := json.Unmarshal(list, &heard); err != nil {
		return fmt.Errorf("%s is not in Larder's format", s.accountsKey())
	}
	for process, at := range heard {
		if now.Sub(time.UnixMilli(int64(at))) > within {
			continue
		}
		data, err := s.accountsField(ctx, process)
		if err != nil {
			return err
		}
		if data != nil {
			each(data)
		}
	}
	return nil
}

// accountsField returns nil for a field that is not there.
func (s *Store) accountsField(ctx context.Context, field string) ([]byte, error) {
	return Call(ctx, s, func(ctx context.Context) ([]byte, error) {
		values, err := s.cfg.Primary.HMGet(ctx, s.accountsKey(), field).Result()
		if err != nil || values[0] == nil {
			return nil, err
		}
		text, _ := values[0].(string) // a hash holds nothing else
		return []byte(text), nil
	})
}

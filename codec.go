package larder

import (
	"encoding/json"
	"errors"
	"reflect"

	"github.com/larder-cache/larder/internal/read/load"
)

// Codec turns values into bytes and back. Both functions are given a pointer to
// the value, as those of encoding/json are.
type Codec struct {
	// Name identifies the encoding. Entries written under another are not read.
	// The default is named "json", and gives the results of encoding/json.
	Name      string
	Marshal   func(v any) ([]byte, error)
	Unmarshal func(data []byte, v any) error
}

func (c Codec) withDefaults(value reflect.Type) (Codec, error) {
	switch {
	case c.Name == "" && c.Marshal == nil && c.Unmarshal == nil:
		return Codec{"json", json.Marshal, load.JSONDecoder(value)}, nil
	case c.Name == "" || c.Marshal == nil || c.Unmarshal == nil:
		return c, errors.New("larder: Options.Codec needs a Name, Marshal and Unmarshal")
	}
	return c, nil
}

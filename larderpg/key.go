package larderpg

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"maps"
	"math"
	"reflect"
	"slices"
	"time"
	"unsafe"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/larder-cache/larder/internal/read/entry"
	"github.com/larder-cache/larder/internal/read/local"
)

// A resultKey is a hash of all that decides a result other than the rows: the text, the
// session's identity, the kind of handle, pgx's options and the arguments.
type resultKey [20]byte

// key returns false if an argument must first be encoded.
func (r *read) key(id *identity) (entry.Key, bool) {
	var room [256]byte
	data := append(append(room[:0], r.text.sum[:]...), id.sum[:]...)
	data = append(appendText(data, r.handle), byte(r.mode))
	for _, option := range r.options {
		data = appendOption(data, option)
	}
	data = append(data, r.encoded...)
	for i := 0; i < len(r.args) && r.encoded == nil; i++ {
		var ok bool
		data, ok = appendArgument(data, r.args[i])
		if !ok {
			return entry.Key{}, false
		}
	}
	sum := sha256.Sum256(data)
	key := new(resultKey(sum[:]))
	return entry.Key{Hash: local.Hash(*key), Ptr: unsafe.Pointer(key)}, true
}

func appendText[T string | []byte](data []byte, text T) []byte {
	return append(binary.AppendUvarint(data, uint64(len(text))), text...)
}

func appendNumber(data []byte, kind byte, n int64) []byte {
	return binary.AppendVarint(append(data, kind), n)
}

func appendOption(data []byte, option any) []byte {
	switch formats := option.(type) {
	case pgx.QueryResultFormats:
		data = appendNumber(data, 'R', int64(len(formats)))
		for _, format := range formats {
			data = append(data, byte(format))
		}
	case pgx.QueryResultFormatsByOID:
		data = appendNumber(data, 'O', int64(len(formats)))
		for _, oid := range slices.Sorted(maps.Keys(formats)) {
			data = appendNumber(data, byte(formats[oid]), int64(oid))
		}
	}
	return data
}

// appendArgument takes the most common types, for which pgx sends the same bytes whenever
// the type and the value are the same.
func appendArgument(data []byte, arg any) ([]byte, bool) {
	switch v := arg.(type) {
	case nil:
		return append(data, 'n'), true
	case string:
		return appendText(append(data, 's'), v), true
	case []byte:
		if v == nil {
			return append(data, 'n'), true
		}
		return appendText(append(data, 'x'), v), true
	case int:
		return appendNumber(data, 'i', int64(v)), true
	case int32:
		return appendNumber(data, '4', int64(v)), true
	case int64:
		return appendNumber(data, '8', v), true
	case float64:
		return appendNumber(data, 'd', int64(math.Float64bits(v))), true
	case bool:
		if v {
			return append(data, 't'), true
		}
		return append(data, 'f'), true
	case time.Time: // a date or a timestamp takes the clock on the wall
		zone, offset := v.Zone()
		data = appendNumber(appendNumber(data, 'T', v.Unix()), '.', int64(v.Nanosecond()))
		return appendText(appendNumber(data, '+', int64(offset)), zone), true
	}
	return data, false
}

// encodeArguments keys the other arguments by the bytes that pgx would send. It returns false
// if pgx would fail. An argument with code of its own, such as a driver.Valuer, must run only
// once, so plain data with the same bytes is sent in its place.
func (r *read) encodeArguments(types *pgtype.Map, params []uint32) bool {
	if len(params) != len(r.args) {
		return false
	}
	var encoded []byte
	for i, arg := range r.args {
		var common bool
		encoded, common = appendArgument(encoded, arg)
		if common {
			continue
		}
		var described *pgconn.StatementDescription
		if r.mode != pgx.QueryExecModeExec && r.mode != pgx.QueryExecModeSimpleProtocol {
			described = &pgconn.StatementDescription{ParamOIDs: params[i : i+1]}
		}
		var builder pgx.ExtendedQueryBuilder
		if builder.Build(types, described, r.args[i:i+1]) != nil {
			return false
		}
		format, value := builder.ParamFormats[0], builder.ParamValues[0]
		if value == nil {
			encoded = append(encoded, 'n')
		} else {
			encoded = appendText(appendNumber(append(encoded, 'e'), byte(format), int64(params[i])), value)
		}
		if isPlainData(reflect.ValueOf(arg), 0) {
			continue
		}
		plain, ok := plainEquivalent(types, params[i], format, value)
		if !ok {
			return false
		}
		if !r.changed { // they are still the caller's
			r.args, r.changed = slices.Clone(r.args), true
		}
		r.args[i] = plain
	}
	r.encoded = encoded
	return true
}

// plainEquivalent returns an argument for which pgx sends these bytes.
func plainEquivalent(types *pgtype.Map, typ uint32, format int16, value []byte) (plain any, ok bool) {
	switch {
	case value == nil:
		return nil, true
	case format == pgx.TextFormatCode:
		return string(value), true
	}
	registered, ok := types.TypeForOID(typ)
	if !ok {
		return nil, false
	}
	plain, err := registered.Codec.DecodeValue(types, typ, format, value)
	if err != nil {
		return nil, false
	}
	again, err := types.Encode(typ, format, plain, []byte{})
	return plain, err == nil && bytes.Equal(again, value)
}

package larderpg

import (
	"bytes"
	"reflect"
	"strconv"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
)

// argument returns the text of the argument at index i, for a parameter of type typ. nil is NULL.
func (q *query) argument(types *pgtype.Map, i int, typ uint32) (text []byte, known bool) {
	if q.bound != nil {
		return asText(types, typ, formatOf(q.bound.ParameterFormatCodes, i), q.bound.Parameters[i])
	}
	switch arg := q.args[i].(type) {
	case string:
		return append([]byte{}, arg...), true
	case int64:
		return strconv.AppendInt(nil, arg, 10), true
	case int:
		return strconv.AppendInt(nil, int64(arg), 10), true
	}
	if !q.neverSent && !isPlainData(reflect.ValueOf(q.args[i]), 0) {
		return nil, false
	}
	var description *pgconn.StatementDescription
	if q.described {
		description = &pgconn.StatementDescription{ParamOIDs: []uint32{typ}}
	}
	var encoded pgx.ExtendedQueryBuilder
	if encoded.Build(types, description, q.args[i:i+1]) != nil {
		return nil, false
	}
	value := encoded.ParamValues[0]
	// Bytes go to a text parameter as hex, unless the statement was prepared after all.
	if !q.described && typ != pgtype.ByteaOID && bytes.Contains(value, []byte(`\x`)) {
		return nil, false
	}
	return asText(types, typ, encoded.ParamFormats[0], value)
}

func (q *query) argumentCount() int {
	if q.bound != nil {
		return len(q.bound.Parameters)
	}
	return len(q.args)
}

// formatOf reads a Bind's list of formats, in which one stands for all, and none for text.
func formatOf(formats []int16, i int) int16 {
	if len(formats) == 0 {
		return pgx.TextFormatCode
	}
	return formats[min(i, len(formats)-1)]
}

func asText(types *pgtype.Map, typ uint32, format int16, value []byte) (text []byte, known bool) {
	if value == nil || format == pgx.TextFormatCode {
		return value, true
	}
	registered, ok := types.TypeForOID(typ)
	if !ok {
		return nil, false
	}
	decoded, err := registered.Codec.DecodeValue(types, typ, pgx.BinaryFormatCode, value)
	if err != nil {
		return nil, false
	}
	text, err = types.Encode(typ, pgx.TextFormatCode, decoded, []byte{})
	return text, err == nil && text != nil
}

// The methods of these packages' types only convert.
var plainPackages = map[string]bool{
	"time": true, "database/sql": true, "github.com/jackc/pgx/v5/pgtype": true, "github.com/lib/pq": true,
	"github.com/google/uuid": true, "github.com/gofrs/uuid": true, "github.com/gofrs/uuid/v5": true,
}

// isPlainData reports whether encoding v runs none of the application's code. A
// driver.Valuer may draw a nonce or count its calls, so only pgx may run it.
func isPlainData(v reflect.Value, depth int) bool {
	const maxDepth = 8
	if !v.IsValid() {
		return true
	}
	typ := v.Type()
	named := typ
	if typ.Kind() == reflect.Pointer {
		named = typ.Elem()
	}
	if depth > maxDepth || typ.Kind() != reflect.Interface && typ.NumMethod() > 0 && !plainPackages[named.PkgPath()] {
		return false
	}
	switch typ.Kind() {
	case reflect.Pointer, reflect.Interface:
		return isPlainData(v.Elem(), depth+1)
	case reflect.Slice, reflect.Array:
		if typ.Elem() == reflect.TypeFor[byte]() {
			return true
		}
		for i := range v.Len() {
			if !isPlainData(v.Index(i), depth+1) {
				return false
			}
		}
	case reflect.Struct:
		for i := range v.NumField() {
			if v.Field(i).CanInterface() && !isPlainData(v.Field(i), depth+1) {
				return false
			}
		}
		return plainPackages[typ.PkgPath()] // as JSON, any other could run the methods of what it embeds
	case reflect.Map, reflect.Func, reflect.Chan:
		return false
	}
	return true
}

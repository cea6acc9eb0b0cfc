package keys

import (
	"encoding"
	"encoding/hex"
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"unsafe"
)

var unescaper = strings.NewReplacer("%25", "%", "%3A", ":")

// CanDecode returns why Decode cannot work for K, or nil.
func (e *Encoder[K]) CanDecode() error { return e.layout.decodeErr }

// Decode returns the key that Encode turns into id and variant.
func (e *Encoder[K]) Decode(id, variant string) (K, error) {
	var key, zero K
	if e.layout.decodeErr != nil {
		return zero, e.layout.decodeErr
	}
	if err := split(e.layout.id, "id", id, unsafe.Pointer(&key)); err != nil {
		return zero, err
	}
	if err := split(e.layout.variant, "variant", variant, unsafe.Pointer(&key)); err != nil {
		return zero, err
	}
	// Parsers accept more than Encode writes ("007", a stray '%'), and an
	// UnmarshalText may lose something. Either would yield another entry's key.
	sameID, sameVariant, err := e.Encode(key)
	if err != nil {
		return zero, err
	}
	if sameID != id || sameVariant != variant {
		return zero, fmt.Errorf("the text decodes to a key of type %T that encodes to a different text", key)
	}
	return key, nil
}

// split sets parts of the key from text, which is its id or its variant.
func split(parts []part, what, text string, key unsafe.Pointer) error {
	if len(parts) == 0 {
		if text != "" {
			return fmt.Errorf("the key type has no %s, but one was given", what)
		}
		return nil
	}
	if len(parts) == 1 {
		return parts[0].set(key, text)
	}
	if n := strings.Count(text, ":") + 1; n != len(parts) {
		return fmt.Errorf("the key type has %d parts in its %s, but the text has %d", len(parts), what, n)
	}
	for i, piece := range strings.Split(text, ":") {
		if err := parts[i].set(key, unescaper.Replace(piece)); err != nil {
			return err
		}
	}
	return nil
}

func (p *part) set(key unsafe.Pointer, text string) error {
	if p.emptyIfNull {
		if text == "" {
			return nil
		}
		*(*bool)(unsafe.Add(key, p.valid)) = true
	}
	if p.kind == reflect.Array && !p.text {
		b, err := hex.DecodeString(strings.ReplaceAll(text, "-", ""))
		if err != nil || len(b) != p.typ.Len() {
			return fmt.Errorf("%s: the text is not %d bytes in hex", p, p.typ.Len())
		}
		copy(p.bytes(key), b)
		return nil
	}
	if p.text {
		if err := p.pointer(key).Interface().(encoding.TextUnmarshaler).UnmarshalText([]byte(text)); err != nil {
			return fmt.Errorf("%s: UnmarshalText: %w", p, err)
		}
		return nil
	}
	var err error
	switch v := p.pointer(key).Elem(); {
	case p.kind == reflect.String:
		v.SetString(text)
	case p.kind == reflect.Bool:
		var b bool
		b, err = strconv.ParseBool(text)
		v.SetBool(b)
	case v.CanInt():
		var n int64
		n, err = strconv.ParseInt(text, 10, p.typ.Bits())
		v.SetInt(n)
	default:
		var n uint64
		n, err = strconv.ParseUint(text, 10, p.typ.Bits())
		v.SetUint(n)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", p, errors.Unwrap(err)) // strconv's own wrapper quotes the text
	}
	return nil
}

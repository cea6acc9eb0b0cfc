// Package gotype describes value types and compares values, so that a release
// never reads another's layout and a codec's losses can be named.
package gotype

import (
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
)

// Of describes t: its fields' names, tags and kinds, at every depth. Plain
// types of the program are described by structure alone, so renaming or moving
// one changes nothing. The standard library's internals are left out, so the Go
// version changes nothing either.
//
// The text is a list of numbered definitions followed by t itself. Each
// structure is written once, however often it is used.
func Of(t reflect.Type) string {
	d := describer{refs: map[reflect.Type]string{}, numbers: map[string]string{}}
	root := d.ref(t)
	return d.out.String() + root
}

type describer struct {
	out     strings.Builder
	refs    map[reflect.Type]string // "" while the type is being described
	numbers map[string]string       // definition → its number
	cycles  int
}

// ref returns the short text that stands for t, defining it if need be.
func (d *describer) ref(t reflect.Type) string {
	if ref, seen := d.refs[t]; seen {
		if ref == "" { // t contains itself, so it needs a name before it has a definition
			d.cycles++
			d.refs[t] = "@" + strconv.Itoa(d.cycles)
		}
		return d.refs[t]
	}
	d.refs[t] = ""
	def := d.define(t)
	switch {
	case d.refs[t] != "":
		fmt.Fprintf(&d.out, "%s = %s\n", d.refs[t], def)
	case !strings.ContainsAny(def, "{[*"): // it mentions no other type
		d.refs[t] = def
	default:
		if d.numbers[def] == "" {
			d.numbers[def] = "#" + strconv.Itoa(len(d.numbers)+1)
			fmt.Fprintf(&d.out, "%s = %s\n", d.numbers[def], def)
		}
		d.refs[t] = d.numbers[def]
	}
	return d.refs[t]
}

func (d *describer) define(t reflect.Type) string {
	name, formats := baseName(t), marshalFormats(t)
	switch std := isStandard(t.PkgPath()); {
	case std && (formats != "" || t.Kind() == reflect.Interface):
		return t.PkgPath() + "." + name
	case std:
		return t.PkgPath() + "." + name + " " + d.structure(t)
	case formats != "":
		return name + "(" + formats + ") " + d.structure(t)
	default:
		return d.structure(t)
	}
}

// baseName leaves out type arguments, which spell out import paths.
func baseName(t reflect.Type) string {
	name, _, _ := strings.Cut(t.Name(), "[")
	return name
}

func (d *describer) structure(t reflect.Type) string {
	switch t.Kind() {
	case reflect.Pointer:
		return "*" + d.ref(t.Elem())
	case reflect.Slice:
		return "[]" + d.ref(t.Elem())
	case reflect.Array:
		return "[" + strconv.Itoa(t.Len()) + "]" + d.ref(t.Elem())
	case reflect.Map:
		return "map[" + d.ref(t.Key()) + "]" + d.ref(t.Elem())
	case reflect.Chan:
		return "chan[" + d.ref(t.Elem()) + "]"
	case reflect.Struct:
		return "struct{" + strings.Join(d.fields(t), "; ") + "}"
	case reflect.Interface:
		// Listing the methods would make the linker keep every method of the program.
		if t.NumMethod() == 0 {
			return "any"
		}
		return "interface " + baseName(t)
	default:
		return t.Kind().String()
	}
}

func (d *describer) fields(t reflect.Type) []string {
	var fields []string
	var internals string
	for f := range t.Fields() {
		// Asking the field, not t, also covers `type Day time.Time`.
		if isStandard(f.PkgPath) {
			internals = f.PkgPath
			continue
		}
		text := f.Name + " " + d.ref(f.Type)
		if f.Anonymous {
			text = "embedded " + text
		}
		if f.Tag != "" {
			text += " " + strconv.QuoteToASCII(string(f.Tag))
		}
		fields = append(fields, text)
	}
	if internals != "" {
		fields = append(fields, "<"+internals+">")
	}
	return fields
}

var marshalers = []struct {
	format string
	iface  reflect.Type
}{
	{"json", reflect.TypeFor[json.Marshaler]()},
	{"text", reflect.TypeFor[encoding.TextMarshaler]()},
	{"binary", reflect.TypeFor[encoding.BinaryMarshaler]()},
}

// marshalFormats lists the marshalers that t has, on a value or a pointer.
func marshalFormats(t reflect.Type) string {
	var formats []string
	for _, m := range marshalers {
		if reflect.PointerTo(t).Implements(m.iface) {
			formats = append(formats, m.format)
		}
	}
	return strings.Join(formats, ",")
}

// standardRoots are the top directories of the standard library whose types
// turn up in values. "Has no dot" would also match main and `module shop`.
var standardRoots = []string{
	"archive", "bufio", "bytes", "container", "context", "crypto", "database", "encoding", "errors",
	"hash", "html", "image", "internal", "io", "log", "math", "mime", "net", "os", "reflect",
	"regexp", "strings", "sync", "text", "time", "unique", "weak",
}

func isStandard(pkgPath string) bool {
	root, _, _ := strings.Cut(pkgPath, "/")
	return slices.Contains(standardRoots, root)
}

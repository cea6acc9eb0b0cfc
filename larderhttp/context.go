package larderhttp

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

// Middleware outside the cache may tell the handler who is asking through the context,
// of which the key knows nothing. So without Visitor, the handler's lookups are watched:
//
//   - If it finds a value of the request's, the response is not shared.
//   - If it finds none, as for a guest, the response keeps the name of the context key,
//     and answers only requests that have no such value either.

// maxContextKeys bounds the context keys that a Cache remembers.
const maxContextKeys = 256

// harmlessPackages are those whose context keys say nothing of the visitor: they hold the
// server, the route, a span or a logger.
var harmlessPackages = []string{
	"net/http", "net/http/httptrace", "internal/nettrace", "runtime/pprof", "runtime/trace",
	"github.com/larder-cache/larder/internal/*", "github.com/larder-cache/larder/larderhttp",
	"github.com/larder-cache/larder/larderpg", "github.com/larder-cache/larder/larderotel",
	"github.com/go-chi/chi", "github.com/go-chi/chi/*", "github.com/gorilla/mux", "github.com/julienschmidt/httprouter",
	"go.opentelemetry.io/otel/trace", "go.opentelemetry.io/otel/internal/global", "go.opentelemetry.io/contrib/instrumentation/*",
	"github.com/go-logr/logr", "github.com/rs/zerolog",
}

// declaredType returns the type of a context key, or the one that it points to.
func declaredType(key any) reflect.Type {
	t := reflect.TypeOf(key)
	if t.Kind() == reflect.Pointer && t.Name() == "" {
		return t.Elem()
	}
	return t
}

// describeKey names a context key for the log.
func describeKey(key any) string {
	if reflect.TypeOf(key).Kind() == reflect.String {
		return fmt.Sprintf("%T(%q)", key, key)
	}
	return fmt.Sprintf("%T", key)
}

// nameOfKey returns a name that is the same in every process. Pointers may share one.
func nameOfKey(key any) string {
	v := reflect.ValueOf(key)
	if v.Kind() == reflect.Pointer {
		// Of what it points to, only the usual &contextKey{"name"} is known not to change.
		v = v.Elem()
		if v.Kind() != reflect.Struct || v.NumField() != 1 || v.Field(0).Kind() != reflect.String {
			v = reflect.ValueOf("")
		}
	}
	return digest(fmt.Appendf(nil, "%s %T %#v", declaredType(key).PkgPath(), key, v))
}

// mayNameVisitor reports whether a value under an unknown key can matter to a response.
func mayNameVisitor(value any) bool {
	_, isLogger := value.(*slog.Logger)
	return value != nil && !isLogger
}

// contextKeys are the keys that handlers have looked up in this process, by name. An entry
// can hold only names, and a lookup needs the key.
type contextKeys struct {
	mu     sync.RWMutex
	byName map[string][]any
	count  int
}

// learn returns the name of key. ok is false if there is no room for it.
func (c *contextKeys) learn(key any) (name string, ok bool) {
	if !reflect.ValueOf(key).Comparable() {
		return "", false
	}
	name = nameOfKey(key)
	c.mu.Lock()
	defer c.mu.Unlock()
	if slices.Contains(c.byName[name], key) {
		return name, true
	}
	if c.count == maxContextKeys {
		return "", false
	}
	if c.byName == nil {
		c.byName = map[string][]any{}
	}
	c.byName[name] = append(c.byName[name], key)
	c.count++
	return name, true
}

// allUnset reports whether ctx is known to have no value for any of the named keys. It
// is not, for a name from another process that this one has yet to learn.
func (c *contextKeys) allUnset(ctx context.Context, names []string) bool {
	for _, name := range names {
		c.mu.RLock()
		keys := c.byName[name]
		c.mu.RUnlock()
		if keys == nil || slices.ContainsFunc(keys, func(key any) bool { return mayNameVisitor(ctx.Value(key)) }) {
			return false
		}
	}
	return true
}

// A lookupWatch is a context that notes what a handler asks of the request's.
type lookupWatch struct {
	context.Context
	request context.Context
	keys    *contextKeys

	mu      sync.Mutex // protects lookups
	lookups lookups
}

// lookups is what a handler asked its request's context for.
type lookups struct {
	found string    // describes a key that had a value, or is ""
	unset []string  // the names of the keys that had none
	ids   []unkeyed // in the values of harmless keys
}

// cancellationKey is the private key with which package context finds a parent to cancel.
var cancellationKey = func() any {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	spy := &keySpy{Context: ctx}
	_, release := context.WithCancel(spy)
	release()
	return spy.asked
}()

// A keySpy is a context that notes the key that it was last asked for.
type keySpy struct {
	context.Context
	asked any
}

func (s *keySpy) Value(key any) any {
	s.asked = key
	return s.Context.Value(key)
}

func (w *lookupWatch) Value(key any) any {
	if key != nil && key != cancellationKey {
		w.note(key, w.request.Value(key))
	}
	return w.Context.Value(key)
}

func (w *lookupWatch) note(key, value any) {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case matchesAny(harmlessPackages, declaredType(key).PkgPath()):
		id := idOf(value)
		if id != "" && !slices.ContainsFunc(w.lookups.ids, func(u unkeyed) bool { return u.text == id }) {
			w.lookups.ids = append(w.lookups.ids, unkeyed{describeKey(key), id})
		}
	default:
		name, ok := w.keys.learn(key)
		if !ok || mayNameVisitor(value) {
			w.lookups.found = describeKey(key)
		} else if !slices.Contains(w.lookups.unset, name) {
			w.lookups.unset = append(w.lookups.unset, name)
		}
	}
}

// result returns the lookups so far. A nil lookupWatch has none.
func (w *lookupWatch) result() lookups {
	if w == nil {
		return lookups{}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return lookups{w.lookups.found, slices.Clone(w.lookups.unset), slices.Clone(w.lookups.ids)}
}

// idOf returns the request id, address or trace id that a harmless value holds, or "".
func idOf(value any) string {
	switch v := value.(type) {
	case string:
		if looksLikeID(v) {
			return v
		}
	case netip.Addr:
		return v.String()
	case interface{ IsRecording() bool }:
		// A span. Naming its type would link OpenTelemetry into every program.
		if method := reflect.ValueOf(v).MethodByName("SpanContext"); method.IsValid() && method.Type().NumIn() == 0 && method.Type().NumOut() == 1 {
			var span struct{ TraceID string }
			text, err := json.Marshal(method.Call(nil)[0].Interface())
			if err == nil && json.Unmarshal(text, &span) == nil && strings.Trim(span.TraceID, "0") != "" {
				return span.TraceID
			}
		}
	}
	return ""
}

// A waitWatch is a context that notes whether anything asked when it ends, as every
// query does.
type waitWatch struct {
	context.Context
	asked atomic.Bool
}

func (w *waitWatch) Done() <-chan struct{} {
	w.asked.Store(true)
	return w.Context.Done()
}

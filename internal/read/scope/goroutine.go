package scope

import (
	"context"
	"reflect"
	"runtime/pprof"
	"strings"
	"sync"
	"time"
	"unsafe"
)

// A loader may read with a context other than its own: db.QueryRow, GORM without
// WithContext, a *gin.Context. To find its load all the same, the loader's goroutine
// carries a profiler label, which is the only state that Go keeps for a goroutine and
// hands down to those that it starts.
//
// The label's text is the cache's name, so that profiles stay readable. What tells two
// loads apart is the address of that text, which is each load's own and survives
// labels that other code adds.
const labelName = "larder.cache"

// labelled maps the address of a label's text to the *Scope of its running load.
var labelled sync.Map

// goroutineLabels returns the calling goroutine's labels. The runtime keeps this
// function for packages outside it; see go.dev/issue/67401.
//
//go:linkname goroutineLabels runtime/pprof.runtime_getProfLabel
func goroutineLabels() unsafe.Pointer

// Label returns ctx with the label by which OnThisGoroutine finds s until End. The
// loader's goroutine gives it to pprof.SetGoroutineLabels.
func (s *Scope) Label(ctx context.Context) context.Context {
	s.label = strings.Clone(s.Name)
	labelled.Store(unsafe.StringData(s.label), s)
	return pprof.WithLabels(ctx, pprof.Labels(labelName, s.label))
}

// End says that the load has ended, though a goroutine may still have its context or label.
func (c *Call) End() {
	c.over.Store(true)
	if c.label != "" {
		labelled.Delete(unsafe.StringData(c.label))
	}
}

// OnThisGoroutine returns the Scope of the running loader that the calling goroutine
// runs, or that started it. Otherwise it returns nil.
func OnThisGoroutine() *Scope {
	labels := goroutineLabels()
	if labels == nil {
		return nil
	}
	return labelledWith(labels)
}

func labelledWith(labels unsafe.Pointer) *Scope {
	text, ok := pprof.Label(labelsContext{labels}, labelName)
	if !ok {
		return nil
	}
	found, _ := labelled.Load(unsafe.StringData(text))
	s, _ := found.(*Scope)
	return s
}

// A labelsContext presents a goroutine's labels to pprof.Label, which reads them only
// from a context. So nothing here needs to know how they are laid out.
type labelsContext struct{ labels unsafe.Pointer }

func (c labelsContext) Value(any) any { return reflect.NewAt(labelsType, c.labels).Interface() }

func (labelsContext) Deadline() (deadline time.Time, ok bool) { return time.Time{}, false }
func (labelsContext) Done() <-chan struct{}                   { return nil }
func (labelsContext) Err() error                              { return nil }

// labelsType is the private type in which package pprof keeps labels. It is learnt
// from the one value that pprof looks up in a context.
var labelsType = func() reflect.Type {
	spy := &keySpy{Context: context.Background()}
	withLabels := pprof.WithLabels(spy, pprof.Labels(labelName, ""))
	return reflect.TypeOf(withLabels.Value(spy.asked)).Elem()
}()

// A keySpy notes the key that it was last asked for.
type keySpy struct {
	context.Context
	asked any
}

func (s *keySpy) Value(key any) any {
	s.asked = key
	return nil
}

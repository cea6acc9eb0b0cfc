package larderotel

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/format/ref"
)

// Hooks returns hooks for larder.Config.Hooks that make a span of each load and
// each invalidation. A nil provider means the global one.
//
// A load is a child of the read that started it, and the parent of its loader's
// spans. A refresh or an audit outlives that read, so it starts a trace of its
// own, with a link to the read.
func Hooks(provider trace.TracerProvider) larder.Hooks {
	if provider == nil {
		provider = otel.GetTracerProvider()
	}
	t := tracer{provider.Tracer(scope)}
	return larder.Hooks{LoadStart: t.loadStart, LoadEnd: loadEnd, Invalidate: t.invalidate}
}

type tracer struct{ trace.Tracer }

func (t tracer) loadStart(ctx context.Context, e larder.LoadEvent) context.Context {
	options := []trace.SpanStartOption{trace.WithAttributes(
		attribute.String("larder.cache", e.Cache),
		attribute.Int("larder.keys", len(e.Refs)),
		attribute.Bool("larder.background", e.Background),
	)}
	if e.Background {
		options = append(options, trace.WithNewRoot(), trace.WithLinks(trace.LinkFromContext(ctx)))
	}
	ctx, _ = t.Start(ctx, "larder.load "+e.Cache, options...)
	return ctx
}

func loadEnd(ctx context.Context, e larder.LoadEvent) { end(trace.SpanFromContext(ctx), e.Err) }

func (t tracer) invalidate(ctx context.Context, e larder.InvalidateEvent) {
	var tags, clears int
	for _, r := range e.Refs {
		if text := r.String(); ref.IsTag(text) {
			tags++
		} else if ref.IsClear(text) {
			clears++
		}
	}
	_, span := t.Start(ctx, "larder.invalidate", trace.WithTimestamp(time.Now().Add(-e.Duration)), trace.WithAttributes(
		attribute.Int("larder.keys", len(e.Refs)-tags-clears),
		attribute.Int("larder.tags", tags),
		attribute.Int("larder.clears", clears),
	))
	end(span, e.Err)
}

// end records only the kind of an error. Its message often quotes the key.
func end(span trace.Span, err error) {
	if err != nil {
		kind := kindOf(err)
		span.SetAttributes(attribute.String("error.type", kind))
		span.SetStatus(codes.Error, kind)
	}
	span.End()
}

func kindOf(err error) string {
	for _, known := range []struct {
		err  error
		kind string
	}{
		{larder.ErrPending, "pending"}, {larder.ErrOverloaded, "overloaded"}, {larder.ErrLimit, "limit"},
		{larder.ErrClosed, "closed"}, {context.DeadlineExceeded, "timeout"}, {context.Canceled, "canceled"},
	} {
		if errors.Is(err, known.err) {
			return known.kind
		}
	}
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return fmt.Sprintf("%T", err)
}

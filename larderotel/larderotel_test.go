package larderotel_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.uber.org/goleak"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/testing/testserver"
	"github.com/larder-cache/larder/larderotel"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A traced client has both spans and metrics on.
type traced struct {
	*larder.Client
	provider *trace.TracerProvider
	recorder *tracetest.SpanRecorder
	reader   *metric.ManualReader
}

func open(t *testing.T, url string, cfg larderotel.Config) traced {
	t.Helper()
	c := traced{recorder: tracetest.NewSpanRecorder(), reader: metric.NewManualReader()}
	c.provider = trace.NewTracerProvider(trace.WithSpanProcessor(c.recorder))
	var err error
	c.Client, err = larder.Open(url, larder.Config{
		Namespace: "shop", MaxLag: time.Minute, Timeout: 10 * time.Second, Logger: slog.New(slog.DiscardHandler),
		Hooks: []larder.Hooks{larderotel.Hooks(c.provider)},
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = c.Close(context.Background()) })
	if _, err := larderotel.RegisterMetrics(metric.NewMeterProvider(metric.WithReader(c.reader)), c.Client, cfg); err != nil {
		t.Fatal(err)
	}
	return c
}

func (c traced) newUsers(t *testing.T, opts larder.Options[string, int], load func(context.Context, string) (int, error)) *larder.Cache[string, int] {
	t.Helper()
	users, err := larder.New(c.Client, "user", load, opts)
	if err != nil {
		t.Fatal(err)
	}
	return users
}

func one(context.Context, string) (int, error) { return 1, nil }

// wantSpans compares all the text that the ended spans would export.
func (c traced) wantSpans(t *testing.T, want ...string) {
	t.Helper()
	var got []string
	for _, span := range c.recorder.Ended() {
		attributes := attribute.NewSet(span.Attributes()...)
		got = append(got, fmt.Sprint(span.Name(), " ", attributes.Encoded(attribute.DefaultEncoder()), " ", span.Status(), span.Events()))
	}
	if !slices.Equal(got, want) {
		t.Errorf("got spans\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func (c traced) wantMetrics(t *testing.T, want ...string) (all string) {
	t.Helper()
	var collected metricdata.ResourceMetrics
	if err := c.reader.Collect(t.Context(), &collected); err != nil {
		t.Fatal(err)
	}
	for _, m := range collected.ScopeMetrics[0].Metrics {
		kind, points := "gauge", []metricdata.DataPoint[float64](nil)
		switch data := m.Data.(type) {
		case metricdata.Gauge[float64]:
			points = data.DataPoints
		case metricdata.Sum[float64]:
			kind, points = "counter", data.DataPoints
		}
		for _, p := range points {
			all += fmt.Sprintf("%s %s{%s} %v%s\n", kind, m.Name, p.Attributes.Encoded(attribute.DefaultEncoder()), p.Value, m.Unit)
		}
	}
	for _, line := range want {
		if !strings.Contains(all, line+"\n") {
			t.Errorf("no %q in\n%s", line, all)
		}
	}
	return all
}

func TestALoadIsAChildOfItsReadAndTheParentOfItsQueries(t *testing.T) {
	c := open(t, "", larderotel.Config{})
	tracer := c.provider.Tracer("test")
	users := c.newUsers(t, larder.Options[string, int]{LoadMany: func(ctx context.Context, _ []string) (map[string]int, error) {
		_, query := tracer.Start(ctx, "query")
		query.End()
		return map[string]int{"ann": 1}, nil
	}}, nil)
	ctx, request := tracer.Start(t.Context(), "request")
	_, _ = users.GetMany(ctx, []string{"ann", "bob"})
	_, _ = users.Get(ctx, "ann") // a hit
	if !request.IsRecording() {
		t.Error("the load ended the request's span")
	}
	c.wantSpans(t, "query  {Unset } []", "larder.load user larder.background=false,larder.cache=user,larder.keys=2 {Unset } []")
	query, load := c.recorder.Ended()[0], c.recorder.Ended()[1]
	if !query.Parent().Equal(load.SpanContext()) || !load.Parent().Equal(request.SpanContext()) {
		t.Errorf("the parents are %v and %v", query.Parent(), load.Parent())
	}
}

func TestARefreshHasATraceOfItsOwnThatLinksToTheRead(t *testing.T) {
	c := open(t, "", larderotel.Config{})
	users := c.newUsers(t, larder.Options[string, int]{TTL: time.Millisecond, Stale: time.Hour}, one)
	ctx, request := c.provider.Tracer("test").Start(t.Context(), "request")
	testserver.Eventually(t, "a refresh", func() bool {
		_, _ = users.Get(ctx, "ann")
		return len(c.recorder.Ended()) > 1
	})
	refresh := c.recorder.Ended()[1]
	if links := refresh.Links(); refresh.Parent().IsValid() || len(links) != 1 || !links[0].SpanContext.Equal(request.SpanContext()) {
		t.Errorf("the refresh has the parent %v and the links %v", refresh.Parent(), links)
	}
}

func TestAFailedLoadRecordsTheKindOfErrorAndNotItsText(t *testing.T) {
	c := open(t, "", larderotel.Config{})
	users := c.newUsers(t, larder.Options[string, int]{}, func(_ context.Context, key string) (int, error) {
		switch key {
		case "ann":
			return 0, fmt.Errorf("loading %s: %w", key, &fs.PathError{Path: key, Err: errors.New(key)})
		case "bob":
			return 0, fmt.Errorf("loading %s: %w", key, context.DeadlineExceeded)
		case "cy":
			panic(key)
		}
		return 0, larder.ErrNotFound
	})
	for _, key := range []string{"ann", "bob", "dee"} {
		_, _ = users.Get(t.Context(), key)
	}
	const load = "larder.background=false,larder.cache=user,larder.keys=1"
	c.wantSpans(t,
		"larder.load user error.type=*errors.errorString,"+load+" {Error *errors.errorString} []",
		"larder.load user error.type=timeout,"+load+" {Error timeout} []",
		"larder.load user "+load+" {Unset } []")
	if _, _ = users.Get(t.Context(), "cy"); len(c.recorder.Ended()) != 4 {
		t.Error("the span of a loader that panicked has not ended")
	}
}

func TestAnInvalidationIsASpanThatCountsItsRefs(t *testing.T) {
	proxy := testserver.StartProxy(t, testserver.StartRedis(t).Addr())
	c := open(t, proxy.URL(), larderotel.Config{})
	users := c.newUsers(t, larder.Options[string, int]{}, one)
	const delay = 20 * time.Millisecond
	proxy.Delay(delay)
	_ = c.Invalidate(t.Context(), users.Ref("ann"), users.Ref("bob"), larder.Tag("team:ann"))
	proxy.Cut()
	_ = users.Clear(t.Context())
	c.wantSpans(t,
		"larder.invalidate larder.clears=0,larder.keys=2,larder.tags=1 {Unset } []",
		"larder.invalidate error.type=pending,larder.clears=1,larder.keys=0,larder.tags=0 {Error pending} []")
	if span := c.recorder.Ended()[0]; span.EndTime().Sub(span.StartTime()) < delay {
		t.Errorf("the span lasts from %v to %v, less than the round trip", span.StartTime(), span.EndTime())
	}
	c.wantMetrics(t, "gauge larder.breaker.open{larder.namespace=shop} 1", "gauge larder.pending_invalidations{larder.namespace=shop} 1")
}

func TestMetricsHaveKindsUnitsAndBacklogsAndSurviveAFailingSource(t *testing.T) {
	var failure error
	c := open(t, "", larderotel.Config{WriteBehind: true, Timeout: time.Minute, Outbox: func(context.Context) (int64, time.Duration, error) {
		return 7, 1500 * time.Millisecond, failure
	}})
	users := c.newUsers(t, larder.Options[string, int]{MaxBytes: 1 << 20}, one)
	for range 3 {
		_, _ = users.Get(t.Context(), "secret")
	}
	testserver.Eventually(t, "the entry to be weighed", func() bool { return users.Stats().Bytes > 0 })
	const hits = "counter larder.cache.hits{cache=user,larder.namespace=shop,tier=local} 2"
	all := c.wantMetrics(t, hits, "counter larder.cache.misses{cache=user,larder.namespace=shop} 1",
		"gauge larder.outbox.rows{larder.namespace=shop} 7", "gauge larder.outbox.oldest{larder.namespace=shop} 1.5s",
		"gauge larder.backlog.up{larder.namespace=shop,source=writebehind} 1",
		fmt.Sprintf("gauge larder.cache.size{cache=user,larder.namespace=shop} %dBy", users.Stats().Bytes))
	if strings.Contains(all, "secret") {
		t.Errorf("a key is in\n%s", all)
	}
	failure = errors.New("no database")
	if all := c.wantMetrics(t, hits, "gauge larder.backlog.up{larder.namespace=shop,source=outbox} 0"); strings.Contains(all, "outbox.rows") {
		t.Errorf("a backlog that could not be read has a value:\n%s", all)
	}
}

func TestALocalHitStillMakesNoAllocation(t *testing.T) {
	c := open(t, testserver.StartRedis(t).URL(), larderotel.Config{})
	users := c.newUsers(t, larder.Options[string, int]{}, one)
	ctx, _ := c.provider.Tracer("test").Start(t.Context(), "request")
	_, _ = users.Get(ctx, "ann")
	if n := testing.AllocsPerRun(10_000, func() { _, _ = users.Get(ctx, "ann") }); n != 0 {
		t.Errorf("a hit makes %v allocations", n)
	}
	c.wantMetrics(t, "counter larder.cache.hits{cache=user,larder.namespace=shop,tier=local} 10001")
}

func TestNilProvidersMeanTheGlobalOnes(t *testing.T) {
	client, err := larder.Open("", larder.Config{Hooks: []larder.Hooks{larderotel.Hooks(nil)}})
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close(t.Context())
	registration, err := larderotel.RegisterMetrics(nil, client, larderotel.Config{})
	if err != nil {
		t.Fatal(err)
	}
	if err := errors.Join(client.Invalidate(t.Context(), larder.Tag("sale")), registration.Unregister()); err != nil {
		t.Error(err)
	}
}

// Package larderotel reports a Client to OpenTelemetry: its statistics and
// backlogs as metrics, and its loads and invalidations as spans.
//
// Neither adds anything to a cache hit. No key, Ref or error message becomes an
// attribute, since any of them may hold personal data.
package larderotel

import (
	"context"
	"fmt"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/observe/metrics"
)

const scope = "github.com/larder-cache/larder/larderotel"

// Config says which backlogs a collection reads. With the zero Config it does no I/O.
type Config struct {
	// Outbox, unless nil, returns the Rows and Oldest of outbox.ReadBacklog.
	Outbox func(context.Context) (rows int64, oldest time.Duration, err error)

	// WriteBehind reads the backlog of every write-behind journal in the namespace.
	WriteBehind bool

	// Timeout is how long a collection waits for the backlogs. It leaves out one
	// that is late or fails, and sets larder.backlog.up to 0. Zero means 2s.
	Timeout time.Duration
}

// RegisterMetrics has provider observe the client and all its caches, including
// those made later. A nil provider means the global one. Unregister the result
// if the provider outlives the client.
func RegisterMetrics(provider metric.MeterProvider, client *larder.Client, cfg Config) (metric.Registration, error) {
	reader, err := metrics.NewReader(client, metrics.Config(cfg))
	if err != nil {
		return nil, fmt.Errorf("larderotel: %w", err)
	}
	if provider == nil {
		provider = otel.GetMeterProvider()
	}
	meter := provider.Meter(scope)
	instruments := map[*metrics.Metric]metric.Float64Observable{}
	var all []metric.Observable
	for _, m := range reader.Metrics {
		if m.Kind == metrics.Counter {
			instruments[m], err = meter.Float64ObservableCounter(m.Name, metric.WithUnit(m.Unit), metric.WithDescription(m.Help))
		} else {
			instruments[m], err = meter.Float64ObservableGauge(m.Name, metric.WithUnit(m.Unit), metric.WithDescription(m.Help))
		}
		if err != nil {
			return nil, fmt.Errorf("larderotel: %w", err)
		}
		all = append(all, instruments[m])
	}
	return meter.RegisterCallback(func(ctx context.Context, observer metric.Observer) error {
		for _, s := range reader.Read(ctx) {
			attributes := make([]attribute.KeyValue, len(s.Labels))
			for i, value := range s.Labels {
				attributes[i] = attribute.String(s.Metric.Labels[i], value)
			}
			observer.ObserveFloat64(instruments[s.Metric], s.Value, metric.WithAttributes(attributes...))
		}
		return nil
	}, all...)
}

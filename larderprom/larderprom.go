// Package larderprom exports a Client's statistics, and the backlogs of its
// outbox and write-behind journals, to Prometheus.
//
// It reads them when it is scraped, so it adds nothing to a cache read. No key
// becomes a label. The file alerts.yml, beside this one, has rules for the metrics.
package larderprom

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/observe/metrics"
)

// Config says which backlogs a scrape reads. With the zero Config it does no I/O.
type Config struct {
	// Outbox, unless nil, returns the Rows and Oldest of outbox.ReadBacklog.
	Outbox func(context.Context) (rows int64, oldest time.Duration, err error)

	// WriteBehind reads the backlog of every write-behind journal in the namespace.
	WriteBehind bool

	// Timeout is how long a scrape waits for the backlogs. It leaves out one that
	// is late or fails, and sets larder_backlog_up to 0. Zero means 2s.
	Timeout time.Duration
}

// NewCollector returns a collector for the client and all its caches, including
// those made later. One registry can hold a collector for each namespace.
func NewCollector(client *larder.Client, cfg Config) (prometheus.Collector, error) {
	reader, err := metrics.NewReader(client, metrics.Config(cfg))
	if err != nil {
		return nil, fmt.Errorf("larderprom: %w", err)
	}
	c := &collector{reader: reader, descs: map[*metrics.Metric]*prometheus.Desc{}}
	namespace := prometheus.Labels{underscored(metrics.NamespaceLabel): reader.Namespace}
	for _, m := range reader.Metrics {
		c.descs[m] = prometheus.NewDesc(nameOf(m), m.Help, m.Labels[1:], namespace)
	}
	return c, nil
}

func underscored(name string) string { return strings.ReplaceAll(name, ".", "_") }

var unitSuffixes = map[string]string{metrics.Seconds: "_seconds", metrics.Bytes: "_bytes"}

// nameOf translates a name as OpenTelemetry's exporters do, so that one set of
// alert rules serves both packages.
func nameOf(m *metrics.Metric) string {
	name := underscored(m.Name) + unitSuffixes[m.Unit]
	if m.Kind == metrics.Counter {
		name += "_total"
	}
	return name
}

type collector struct {
	reader *metrics.Reader
	descs  map[*metrics.Metric]*prometheus.Desc
}

func (c *collector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range c.descs {
		out <- desc
	}
}

func (c *collector) Collect(out chan<- prometheus.Metric) {
	for _, s := range c.reader.Read(context.Background()) {
		kind := prometheus.GaugeValue
		if s.Metric.Kind == metrics.Counter {
			kind = prometheus.CounterValue
		}
		// Labels are names of ASCII that the Client has checked, so this cannot panic.
		out <- prometheus.MustNewConstMetric(c.descs[s.Metric], kind, s.Value, s.Labels[1:]...)
	}
}

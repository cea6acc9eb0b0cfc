package larderotel_test

import (
	"context"
	"fmt"

	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/larderotel"
)

func Example() {
	ctx, recorder := context.Background(), tracetest.NewSpanRecorder()
	tracerProvider, meterProvider := trace.NewTracerProvider(trace.WithSpanProcessor(recorder)), metric.NewMeterProvider()

	client, err := larder.Open("", larder.Config{
		Namespace: "shop",
		Hooks:     []larder.Hooks{larderotel.Hooks(tracerProvider)},
	})
	if err != nil {
		panic(err)
	}
	defer client.Close(ctx)
	registration, err := larderotel.RegisterMetrics(meterProvider, client, larderotel.Config{})
	if err != nil {
		panic(err)
	}
	defer func() { _ = registration.Unregister() }()

	if err := client.Invalidate(ctx, larder.Tag("sale")); err != nil {
		panic(err)
	}
	fmt.Println(recorder.Ended()[0].Name())
	// Output: larder.invalidate
}

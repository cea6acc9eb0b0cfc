package larderotel_test

import (
	"context"
	"fmt"
	"log"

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
		log.Fatal(err)
	}
	defer client.Close(ctx)
	if _, err := larderotel.RegisterMetrics(meterProvider, client, larderotel.Config{}); err != nil {
		log.Fatal(err)
	}

	if err := client.Invalidate(ctx, larder.Tag("sale")); err != nil {
		log.Fatal(err)
	}
	fmt.Println(recorder.Ended()[0].Name())
	// Output: larder.invalidate
}

package protobuf

import (
	"context"
	"log/slog"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/structpb"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

func TestAMessageWithAOneofIsCachedInEveryTier(t *testing.T) {
	url := testserver.StartRedis(t).URL()
	for _, first := range []larder.Source{larder.FromLoader, larder.FromRedis} {
		var log strings.Builder
		client, err := larder.Open(url, larder.Config{MaxLag: time.Minute, Timeout: time.Minute, Logger: slog.New(slog.NewTextHandler(&log, nil))})
		if err != nil {
			t.Fatal(err)
		}
		load := func(context.Context, int) (*structpb.Value, error) { return structpb.NewStringValue("jam"), nil }
		cache, err := larder.New(client, "value", load, larder.Options[int, *structpb.Value]{Codec: Codec[structpb.Value]()})
		if err != nil {
			t.Fatal(err)
		}
		for _, want := range []larder.Source{first, larder.FromLocal} {
			if value, info, err := cache.GetInfo(t.Context(), 1); err != nil || value.GetStringValue() != "jam" || info.Source != want {
				t.Errorf("got %v from %s, %v; want it from %s", value, info.Source, err, want)
			}
		}
		if err := client.Close(t.Context()); err != nil || log.Len() > 0 {
			t.Errorf("Close gave %v, after logging:\n%s", err, &log)
		}
	}
}

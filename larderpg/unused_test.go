package larderpg_test

import (
	"context"
	"strings"
	"testing"

	"github.com/larder-cache/larder/internal/testing/testserver"
	"github.com/larder-cache/larder/larderpg"
)

func TestATrackerThatNothingIsAttachedToSaysSo(t *testing.T) {
	testserver.SkipIfShort(t)
	s := newShop(t, "")
	forgotten, err := larderpg.Open(t.Context(), s.client, s.url, larderpg.Config{Name: "forgotten"})
	noError(t, err)
	defer forgotten.Close(context.Background())
	s.get("a", selecting(s.other, "SELECT name FROM brands"))
	testserver.Eventually(t, "the warning", func() bool {
		return strings.Contains(s.log.String(), `clear those caches" namespace=shop tracker=forgotten`)
	})
	if strings.Count(s.log.String(), "Attach has not been called") != 1 {
		t.Error(s.log.String())
	}
}

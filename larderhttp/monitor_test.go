package larderhttp_test

import (
	"net/http"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/larderhttp"
	"github.com/larder-cache/larder/lardertest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestNewNamesABadArgument(t *testing.T) {
	if _, err := larderhttp.New(nil, larderhttp.Config{}); err == nil || !strings.Contains(err.Error(), "client is nil") {
		t.Errorf("with no client: %v", err)
	}
	client := lardertest.New(t, larder.Config{}).Client
	if _, err := larderhttp.New(client, larderhttp.Config{Interval: 5}); err == nil || !strings.Contains(err.Error(), "Config.Interval is 5ns") {
		t.Errorf("with a bare number: %v", err)
	}
}

func TestTheStatusPageListsTheResponseCacheAndReloadsEveryFiveSeconds(t *testing.T) {
	s := newSite(t, defaults, answering(http.StatusOK, "tea"))
	monitor, err := larderhttp.New(s.Client, larderhttp.Config{})
	if err != nil {
		t.Fatal(err)
	}
	s.handler = monitor.StatusPage()
	if page := s.get("/").body; !strings.Contains(page, `<th scope="row">page`) || !strings.Contains(page, `"refresh" content="5"`) {
		t.Error(page)
	}
}

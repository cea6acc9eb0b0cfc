package larderpg_test

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/addon"
	"github.com/larder-cache/larder/internal/observe/insight"
	"github.com/larder-cache/larder/internal/testing/testserver"
	"github.com/larder-cache/larder/larderpg"
)

func localClient(t *testing.T) *larder.Client {
	client, err := larder.Open("", larder.Config{Logger: slog.New(slog.NewTextHandler(t.Output(), nil))})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = client.Close(context.Background()) })
	return client
}

func installedDatabase(t *testing.T, server *testserver.Postgres) string {
	url := server.NewDatabase(t)
	conn, err := pgx.Connect(t.Context(), url)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close(t.Context())
	if err := larderpg.Install(t.Context(), conn, larderpg.InstallOptions{}); err != nil {
		t.Fatal(err)
	}
	return url
}

func TestOpenNamesWhatIsWrongAndItsRemedy(t *testing.T) {
	server := postgres.Get(t)
	good := installedDatabase(t, server)
	wrong := installedDatabase(t, testserver.StartPostgres(t,
		"max_replication_slots=0", "max_wal_senders=0", "synchronous_standby_names=*", "synchronous_commit=local"))
	for _, c := range []struct {
		url    string
		config larderpg.Config
		want   []string
	}{
		{url: wrong, want: []string{"wal_level = logical", "max_replication_slots is 0", "max_wal_senders is 0", "list the standbys by name"}},
		{url: server.URL(), want: []string{"larder postgres install"}},
		{url: testserver.StartPgBouncer(t, server).URL(good), want: []string{"direct connection"}},
		{url: strings.Replace(good, "postgres@", "nobody:s3cret@", 1), want: []string{`role "nobody" does not exist`}},
		{url: strings.Replace(good, "/test_", "/missing_", 1), want: []string{"does not exist"}},
		{url: "postgres://me:s3cret%@" + server.Addr(), want: []string{"cannot be parsed"}},
		{url: " ", want: []string{"is empty"}},
		{good, larderpg.Config{CommitLag: 5}, []string{"Config.CommitLag"}},
		{good, larderpg.Config{Name: "a b"}, []string{"Config.Name"}},
	} {
		tracker, err := larderpg.Open(t.Context(), localClient(t), c.url, c.config)
		for _, want := range c.want {
			if tracker != nil || err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "s3cret") {
				t.Errorf("got %v, want %q", err, want)
			}
		}
	}
}

func TestOpenGoesOnWhileTheDatabaseIsDown(t *testing.T) {
	server := postgres.Get(t)
	proxy := testserver.StartProxy(t, server.Addr())
	proxy.Cut()
	tracker, err := larderpg.Open(t.Context(), localClient(t), server.Through(proxy.Addr(), installedDatabase(t, server)), larderpg.Config{})
	if err != nil {
		t.Fatal(err)
	}
	brief, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if err := tracker.Sync(brief); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("Sync gave %v", err)
	}
	proxy.Heal()
	if err := errors.Join(tracker.Sync(t.Context()), tracker.Close(t.Context()), tracker.Close(t.Context())); err != nil {
		t.Error(err)
	}
	if tracker.Sync(t.Context()) == nil {
		t.Error("Sync succeeded after Close")
	}
}

// Closing the client is left to stop the trackers.
func TestOneClientTracksSeveralDatabases(t *testing.T) {
	server, client := postgres.Get(t), localClient(t)
	first, second := installedDatabase(t, server), installedDatabase(t, server)
	server.Psql(t, server.URL(), `ALTER DATABASE `+strings.Split(strings.Split(second, "/")[3], "?")[0]+` RENAME TO "my café"`)
	for _, url := range []string{first + "&pool_max_conns=3", "postgres://postgres@" + server.Addr() + "/my%20caf%C3%A9"} {
		tracker, err := larderpg.Open(t.Context(), client, url, larderpg.Config{})
		if err != nil || tracker.Sync(t.Context()) != nil {
			t.Fatal(err)
		}
	}
	if _, err := larderpg.Open(t.Context(), client, first, larderpg.Config{}); err == nil || !strings.Contains(err.Error(), "already") {
		t.Errorf("opening one twice gave %v", err)
	}
	if got := insight.Of(addon.Of(client)).Trackers.Read(); len(got) != 2 || !got[0].Leading || !got[1].Leading {
		t.Errorf("got %+v", got)
	}
}

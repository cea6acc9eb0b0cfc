package outbox_test

import (
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/larder-cache/larder/internal/testing/testserver"
	"github.com/larder-cache/larder/outbox"
)

func TestAnAccentedKeyGetsThroughInAnyEncoding(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	for _, c := range []struct{ database, writer, relay string }{
		{"LATIN1", "UTF8", "LATIN1"},
		{"LATIN1", "UTF8", "UTF8"},
		{"LATIN1", "LATIN1", "UTF8"},    // the writer's bytes are stored as they are
		{"WIN1252", "WIN1252", "UTF8"},  // and the second byte of Á means nothing there
		{"UTF8", "UTF8", "LATIN1"},      // as with ALTER ROLE ... SET client_encoding
		{"SQL_ASCII", "UTF8", "LATIN1"}, // nothing is converted
	} {
		t.Run(c.database+" "+c.writer+" "+c.relay, func(t *testing.T) {
			admin := connect(t, postgres.NewDatabase(t))
			taken := admin.Config().ConnConfig.Database
			admin.exec("CREATE DATABASE " + taken + "_encoded TEMPLATE template0 LOCALE 'C' ENCODING '" + c.database + "'")
			url := strings.Replace(admin.url, taken, taken+"_encoded", 1) + "&client_encoding="
			db := connect(t, url+c.writer)
			db.exec("CREATE TABLE users (name text)")
			tag := outbox.Tag{Name: "café", Columns: []string{"name"}}
			db.install(outbox.Trigger{Table: "users", Cache: "user", Key: []string{"name"}, Tags: []outbox.Tag{tag}})
			if got := db.status().Triggers[0].Tags[0].Name; got != tag.Name {
				t.Errorf("the status names the tag %q", got)
			}

			in := newInstance(db, testserver.StartRedis(t).URL())
			users := newCounter[string](t, in.client, "user")
			waits := []func(){cacheNow(t, users, "José"), cacheNow(t, users, "Ágnes"), cacheNow(t, users, "日本")}
			in.startRelay(connect(t, url+c.relay), outbox.RelayConfig{})
			must(t, pgx.BeginFunc(t.Context(), db, func(tx pgx.Tx) error {
				_, err := tx.Exec(t.Context(), `INSERT INTO users VALUES ('José'), ('Ágnes');
					INSERT INTO larder_outbox.pending (namespace, refs) VALUES ('shop', '{Ágnes}')`)
				must(t, err)
				return outbox.Enqueue(t.Context(), in.client, tx, users.Ref("日本"))
			}))
			for _, wait := range waits {
				wait()
			}
			db.awaitDrained()
			if n := db.count("larder_outbox.set_aside WHERE refs = '{Ágnes}'"); n != 1 {
				t.Errorf("%d rows keep the malformed Ref, want 1", n)
			}
		})
	}
}

package pgfollow

import (
	"bytes"
	"context"
	"errors"
	"net"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/larder-cache/larder/internal/postgres/pgshape"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

func TestTheDatabasesSettingsDoNotReachLardersSessions(t *testing.T) {
	w := sharedWorld(t)
	want := map[string]string{"jit": "off", "idle_in_transaction_session_timeout": "0"}
	if w.number("SELECT count(*) FROM pg_settings WHERE name = 'transaction_timeout'") > 0 {
		want["transaction_timeout"] = "0"
	}
	p := w.synced(Config{})
	for name := range want {
		w.exec("ALTER DATABASE " + p.f.Database() + " SET " + name + " = " + map[bool]string{true: "on", false: "'1min'"}[name == "jit"])
	}
	conn, err := p.f.connectReplication(t.Context())
	w.must(err)
	defer conn.close()
	for name, value := range want {
		if got, err := conn.simpleRow(t.Context(), "SELECT current_setting('"+name+"')"); err != nil || got[0] != value {
			t.Errorf("%s is %q, %v", name, got, err)
		}
	}
}

func TestRowsWithNoColumnsAreFollowed(t *testing.T) {
	w := sharedWorld(t)
	w.exec("CREATE TABLE bare ()")
	w.install()
	p := w.synced(Config{})
	p.warm()
	shape := pgshape.New(w.oid("bare"), nil, nil, true)
	w.must(p.f.Register(t.Context(), shape))
	for _, sql := range []string{"INSERT INTO bare DEFAULT VALUES", "DELETE FROM bare"} {
		if refs := p.refsOf(sql); !refs[p.f.src.Ref(shape.Group(), "")] || len(refs) != 1 {
			t.Errorf("%s: got %v", sql, refs)
		}
	}
}

// A newKeys connection shows its client another process id than the server's, as Neon's proxy does.
type newKeys struct {
	net.Conn
	replaced bool
}

func (c *newKeys) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	backendKeyData := []byte("K\x00\x00\x00\x0c")
	if at := bytes.Index(p[:n], backendKeyData); at >= 0 && !c.replaced {
		p[at+len(backendKeyData)] ^= 0x40
		c.replaced = true
	}
	return n, err
}

func TestAProxyThatReplacesTheProcessIDIsNoPooler(t *testing.T) {
	w := sharedWorld(t)
	config, err := pgx.ParseConfig(w.url)
	w.must(err)
	dial := config.DialFunc
	config.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := dial(ctx, network, addr)
		return &newKeys{Conn: conn}, err
	}
	_, p := w.pair(Config{Conn: config})
	w.exec("UPDATE items SET n = 1 WHERE id = 1")
	p.reloads(1)

	pooled, err := pgx.ParseConfig(testserver.StartPgBouncer(t, w.server).URL(w.url))
	w.must(err)
	if _, err := Open(t.Context(), p.core(), Config{Conn: pooled, Name: "pooled", CommitLag: slowLag}); !errors.Is(err, errPooler) {
		t.Errorf("through PgBouncer: %v", err)
	}
}

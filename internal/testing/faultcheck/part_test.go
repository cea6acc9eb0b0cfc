package faultcheck_test

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/testing/faultcheck"
	"github.com/larder-cache/larder/outbox"
)

type role string

const (
	larderRole  role = "larder"
	trackedRole role = "tracked"
	asideRole   role = "cache-aside"
	relayRole   role = "relay"
)

// A part is what a child process is to do until it gets SIGTERM.
type part struct {
	Role     role
	Name     string
	Seed     uint64
	History  string // the file to record in
	Database string
	Stream   string // the database's URL for a tracker

	QuietTier larder.Tier
	CommitLag time.Duration // of the tracker
	WriteWait bool          // a tracked commit waits for the fleet
	Stress    bool          // see stressFlag

	// URL is given to larder.Open. Without one, the process borrows a go-redis
	// client with default retries and timeouts, made from the fields after it.
	URL          string
	ReadReplicas bool

	Addrs      []string
	MasterName string
	Proxies    map[string]string // by a server's address, the proxy to dial instead
}

func (p part) play() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	pool, err := pgxpool.New(ctx, p.Database+"&pool_max_conns=6")
	check(err)
	defer pool.Close()
	src := source{pool: pool, process: p.Name}

	var (
		rdb    redis.UniversalClient
		client *larder.Client
	)
	if p.URL == "" {
		rdb = redis.NewUniversalClient(&redis.UniversalOptions{
			Addrs: p.Addrs, MasterName: p.MasterName, Dialer: p.dial,
			ReadBufferSize: bufferSize, WriteBufferSize: bufferSize,
			PipelineReadBufferSize: bufferSize, PipelineWriteBufferSize: bufferSize,
		})
		defer rdb.Close()
	}
	if p.Role == asideRole {
		s := cacheAsideSubject(rdb, src)
		defer s.close()
		p.work(ctx, s, src)
		return
	}

	cfg := larder.Config{Namespace: namespace, MaxLag: maxLag, Timeout: maxLag, ReadReplicas: p.ReadReplicas}
	if rdb != nil {
		client, err = larder.NewClient(rdb, cfg)
	} else {
		client, err = larder.Open(withSmallBuffers(p.URL), cfg)
	}
	check(err)
	defer func() { check(client.Close(context.Background())) }()
	defer settle(client)
	if p.Role == trackedRole {
		var stop func()
		src, stop = p.track(ctx, client)
		defer stop()
	}
	if p.Role != relayRole {
		s := larderSubject(client, src)
		s.readQuiet = func(ctx context.Context, history *faultcheck.Recorder) {
			readQuiet(ctx, client, p.QuietTier, src, history)
		}
		p.work(ctx, s, src)
		return
	}
	relay, err := outbox.NewRelay(client, pool, outbox.RelayConfig{Timeout: time.Second})
	check(err)
	fmt.Println(progressPrefix, 0, 0, 0, 0)
	check(relay.Run(ctx))
}

// bufferSize keeps connections small. Pools fill slowly, as faults demand, and
// with go-redis's 64 to 256 KiB for each connection that would look like a leak.
const bufferSize = 2048

func withSmallBuffers(url string) string {
	separator := "?"
	if strings.Contains(url, "?") {
		separator = "&"
	}
	return fmt.Sprintf("%s%sread_buffer_size=%d&write_buffer_size=%[3]d&pipeline_read_buffer_size=%[3]d&pipeline_write_buffer_size=%[3]d",
		url, separator, bufferSize)
}

// settle waits until the client has recovered from the last fault. The parent
// fails the test if it never does.
func settle(client *larder.Client) {
	for client.Stats().BreakerOpen {
		time.Sleep(10 * time.Millisecond)
	}
}

func (p part) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	if proxy, ok := p.Proxies[addr]; ok {
		addr = proxy
	}
	return new(net.Dialer).DialContext(ctx, network, addr)
}

func (p part) work(ctx context.Context, s subject, src source) {
	file, err := os.Create(p.History)
	check(err)
	w := &workload{subject: s, src: src, writers: writers, ids: idCount, history: faultcheck.NewRecorder(p.Name, file)}
	if p.Stress {
		w.writers, w.ids = stressWriters, stressIDs
	}
	w.run(ctx, p.Seed)
	check(file.Close())
}

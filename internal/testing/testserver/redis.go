package testserver

import (
	"cmp"
	"context"
	"crypto/tls"
	"net"
	"net/url"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
)

// Redis is one redis-server process.
type Redis struct {
	tb       testing.TB
	port     string
	dir      string
	args     []string
	password string
	tls      *tls.Config
	client   *redis.Client

	mu     sync.Mutex // protects the fields below
	proc   *Process
	frozen bool
	role   []string // arguments that give the node its place in a topology
}

// StartRedis starts a server without persistence. args are added to its command
// line and override the defaults. The program is $LARDER_TEST_REDIS_SERVER, or
// else redis-server.
func StartRedis(tb testing.TB, args ...string) *Redis {
	tb.Helper()
	r := newRedis(tb, args)
	r.start()
	return r
}

func newRedis(tb testing.TB, args []string) *Redis {
	tb.Helper()
	r := &Redis{tb: tb, port: reservePort(tb), dir: ShortTempDir(tb)}
	r.args = append([]string{
		"--bind", loopback, "--port", r.port, "--dir", r.dir,
		"--save", "", "--appendonly", "no",
		// A full sync starts at once and leaves no file for a restart to load.
		"--repl-diskless-sync", "yes", "--repl-diskless-sync-delay", "0", "--repl-diskless-load", "swapdb",
	}, args...)
	if i := slices.Index(args, "--requirepass"); i >= 0 && i+1 < len(args) {
		r.password = args[i+1]
	}
	tb.Cleanup(func() {
		if r.client != nil {
			_ = r.client.Close()
		}
		r.Kill()
	})
	return r
}

func (r *Redis) start() {
	r.tb.Helper()
	program := findProgram(r.tb, "redis-server 7 or later", cmp.Or(os.Getenv("LARDER_TEST_REDIS_SERVER"), "redis-server"))
	r.mu.Lock()
	cmd := exec.Command(program, slices.Concat(r.args, r.role)...)
	r.mu.Unlock()
	proc := spawn(r.tb, cmd, syscall.SIGKILL)
	r.mu.Lock()
	r.proc, r.frozen = proc, false
	r.mu.Unlock()

	// A plain dial comes first because go-redis logs failed dials and backs off.
	proc.await("listen", func() bool { return listening(r.Addr()) })
	probe := redis.NewClient(r.options())
	defer probe.Close()
	proc.await("answer PING", func() bool {
		err := probe.Ping(context.Background()).Err()
		// The test's own ACL rules may lock the probe out of a server that is ready.
		return err == nil || redis.IsAuthError(err) || redis.IsPermissionError(err)
	})
	if r.client == nil {
		r.client = redis.NewClient(r.options())
	}
}

func listening(addr string) bool {
	conn, err := net.Dial("tcp", addr)
	if err != nil {
		return false
	}
	_ = conn.Close()
	return true
}

func (r *Redis) options() *redis.Options {
	return &redis.Options{
		Addr:                     r.Addr(),
		Password:                 r.password,
		TLSConfig:                r.TLSConfig(),
		Protocol:                 2,
		DisableIdentity:          true,
		DialerRetries:            1,
		ReadTimeout:              patience,
		ContextTimeoutEnabled:    true,
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
	}
}

// Addr returns the server's host and port.
func (r *Redis) Addr() string { return address(r.port) }

// URL returns the server's URL, with the password given to --requirepass if any.
func (r *Redis) URL() string {
	u := url.URL{Scheme: "redis", Host: r.Addr()}
	if r.tls != nil {
		u.Scheme = "rediss"
	}
	if r.password != "" {
		u.User = url.UserPassword("", r.password)
	}
	return u.String()
}

// Client returns a RESP2 client for inspecting and configuring the server. It
// stays usable across restarts and is closed when the test ends.
func (r *Redis) Client() *redis.Client { return r.client }

// Freeze suspends the process: connections stay open and nothing is answered.
func (r *Redis) Freeze() {
	r.tb.Helper()
	r.setFrozen(true, syscall.SIGSTOP)
}

// Thaw resumes a frozen server, which then runs the commands sent meanwhile.
func (r *Redis) Thaw() {
	r.tb.Helper()
	r.setFrozen(false, syscall.SIGCONT)
}

func (r *Redis) setFrozen(frozen bool, sig syscall.Signal) {
	r.tb.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.frozen = frozen
	r.proc.Signal(sig)
}

// Kill ends the process with SIGKILL and waits until it is gone.
func (r *Redis) Kill() {
	r.mu.Lock()
	proc := r.proc
	r.mu.Unlock()
	if proc != nil {
		proc.Kill()
	}
}

// Restart kills the server if it is running, starts it with the same port,
// directory and arguments, and waits until it answers.
func (r *Redis) Restart() {
	r.tb.Helper()
	r.Kill()
	r.start()
}

// Calls returns how often the server has run each command, by lower-case name
// ("get", "config|set"). Commands run by scripts count, and so do the "info"
// and "hello" that Calls itself sends.
func (r *Redis) Calls() map[string]int64 {
	r.tb.Helper()
	stats, err := r.info("commandstats")
	must(r.tb, err)
	calls := make(map[string]int64, len(stats))
	for name, fields := range stats {
		count, _, _ := strings.Cut(strings.TrimPrefix(fields, "calls="), ",")
		calls[strings.TrimPrefix(name, "cmdstat_")], err = strconv.ParseInt(count, 10, 64)
		must(r.tb, err)
	}
	return calls
}

// InfoInt returns a number from a section of INFO.
func (r *Redis) InfoInt(section, field string) int64 {
	r.tb.Helper()
	info, err := r.info(section)
	must(r.tb, err)
	n, err := strconv.ParseInt(info[field], 10, 64)
	must(r.tb, err)
	return n
}

func (r *Redis) info(section string) (map[string]string, error) {
	text, err := r.client.Info(context.Background(), section).Result()
	fields := make(map[string]string)
	for line := range strings.Lines(text) {
		if name, value, ok := strings.Cut(strings.TrimSpace(line), ":"); ok {
			fields[name] = value
		}
	}
	return fields, err
}

// do runs a command that has to succeed.
func (r *Redis) do(args ...any) *redis.Cmd {
	r.tb.Helper()
	cmd := r.client.Do(context.Background(), args...)
	if err := cmd.Err(); err != nil {
		r.tb.Fatalf("%v on %s: %v", args, r.Addr(), err)
	}
	return cmd
}

func (r *Redis) state() (running, frozen bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.proc.running(), r.frozen
}

func (r *Redis) responsive() bool {
	running, frozen := r.state()
	return running && !frozen
}

// revive restarts or thaws the server, if it needs either.
func (r *Redis) revive() {
	r.tb.Helper()
	switch running, frozen := r.state(); {
	case !running:
		r.start()
	case frozen:
		r.Thaw()
	}
}

// Redial is the function in which go-redis keeps dialling a server that a test has killed. It
// notices that its client is closed only once a second, so a check for leaks should ignore it.
const Redial = "github.com/redis/go-redis/v9/internal/pool.(*ConnPool).tryDial"

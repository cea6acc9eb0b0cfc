// Package connect turns a connection string into a go-redis client that fails
// fast.
//
//	host:6379                                     one server
//	redis://user:password@host:6379/0             the same; rediss:// for TLS
//	unix:///run/redis.sock?db=0                   a Unix socket
//	redis://host:6379?cluster=true                Cluster, from one endpoint
//	redis://a:6379?addr=b:6379                    Cluster, from several
//	redis://:s@a:26379?master_name=m&password=p   Sentinel: s is its password, p that of Redis
//
// valkey:// and valkeys:// mean redis:// and rediss://, and ca_file names a
// private CA. Other options are those of go-redis, except that protocol,
// client_name, max_retries and dialer_retries have no effect.
package connect

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"
)

// Target is a parsed connection string. Only [Parse] makes a usable one.
type Target struct {
	// Exactly one of these three is set.
	single   *redis.Options
	cluster  *redis.ClusterOptions
	sentinel *redis.FailoverOptions

	host    string // the name a server's certificate must bear
	roots   *x509.CertPool
	display string
}

// String returns where the target is, without credentials or tuning options.
func (t Target) String() string { return t.display }

// Parse reads a connection string, and the CA file if it names one. It opens no
// connection, and its errors never quote anything that could be a password.
func Parse(raw string) (Target, error) {
	t, err := parse(raw)
	if err != nil {
		return Target{}, fmt.Errorf("invalid Redis URL: %w", err)
	}
	return t, nil
}

func parse(raw string) (Target, error) {
	u, query, err := split(raw)
	if err != nil {
		return Target{}, err
	}
	// An unescaped '&' turns the rest of a password into the name of an option.
	namesAreSecret := query.Has("password")
	if err := checkOptions(query); err != nil {
		return Target{}, err
	}
	roots, err := takeCAFile(u, query)
	if err != nil {
		return Target{}, err
	}
	read, err := chooseReader(u, query)
	if err != nil {
		return Target{}, err
	}
	t, err := read(withQuery(u, query))
	if err != nil {
		return Target{}, blameOption(read, u, query, namesAreSecret)
	}
	t.host, t.roots = u.Hostname(), roots
	return t, nil
}

func withQuery(u *url.URL, query url.Values) string {
	whole := *u
	whole.RawQuery = query.Encode()
	return whole.String()
}

// take removes an option and returns its last value, as go-redis would read it.
func take(query url.Values, name string) string {
	values := query[name]
	query.Del(name)
	if len(values) == 0 {
		return ""
	}
	return values[len(values)-1]
}

// maxCount bounds pool and buffer sizes. go-redis allocates by them, and panics
// on those beyond 32 bits.
const maxCount = 1 << 22

var (
	replicaOptions = []string{
		"read_only", "replica_only", "route_by_latency", "route_by_latency_tolerance", "route_randomly",
		"use_disconnected_replicas",
	}
	countOptions = []string{
		"pool_size", "min_idle_conns", "max_idle_conns", "max_active_conns", "max_concurrent_dials",
		"read_buffer_size", "write_buffer_size", "pipeline_pool_size", "pipeline_min_idle_conns",
		"pipeline_read_buffer_size", "pipeline_write_buffer_size",
	}
)

// checkOptions refuses what go-redis would accept to Larder's harm.
func checkOptions(query url.Values) error {
	for _, name := range replicaOptions {
		if value := take(query, name); value != "" && value != "false" && value != "0" {
			return fmt.Errorf("option %s would send every read to a replica that may lag; set Config.ReadReplicas instead", name)
		}
	}
	for _, name := range countOptions {
		for _, value := range query[name] {
			if n, err := strconv.Atoi(value); err == nil && (n < -1 || n > maxCount) {
				return fmt.Errorf("option %s must be between 0 and %d", name, maxCount)
			}
		}
	}
	for _, addr := range query["addr"] {
		if host, port, err := net.SplitHostPort(addr); err != nil || host == "" || !validPort(port) {
			return errors.New("option addr must be one host:port; repeat the option for more")
		}
	}
	return nil
}

func takeCAFile(u *url.URL, query url.Values) (*x509.CertPool, error) {
	if !query.Has("ca_file") {
		return nil, nil
	}
	if u.Scheme != "rediss" {
		return nil, errors.New("option ca_file needs TLS: use rediss://")
	}
	pem, err := os.ReadFile(take(query, "ca_file"))
	if err != nil {
		return nil, fmt.Errorf("option ca_file: %w", err)
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(pem) {
		return nil, errors.New("option ca_file: the file holds no PEM certificate")
	}
	return roots, nil
}

// reader is one of go-redis's three URL parsers. Its errors may quote the URL.
type reader func(url string) (Target, error)

// chooseReader tells the topology from the options, and rewrites u and query
// into the form that the topology's parser expects.
func chooseReader(u *url.URL, query url.Values) (reader, error) {
	cluster := query.Has("addr") && !query.Has("master_name")
	if query.Has("cluster") {
		var err error
		if cluster, err = strconv.ParseBool(take(query, "cluster")); err != nil {
			return nil, errors.New("option cluster must be true or false")
		}
	}
	switch sentinel := query.Has("master_name"); {
	case u.Scheme == "unix" && (cluster || sentinel):
		return nil, errors.New("a Unix socket cannot lead to Cluster or Sentinel")
	case cluster && sentinel:
		return nil, errors.New("options cluster and master_name exclude each other")
	case sentinel && slices.Contains(query["master_name"], ""):
		return nil, errors.New("option master_name is empty")
	case sentinel:
		return readSentinel, nil
	}
	if err := moveCredentials(u, query); err != nil {
		return nil, err
	}
	if !cluster {
		return readSingle, nil
	}
	for _, db := range []string{strings.Trim(u.Path, "/"), take(query, "db")} {
		if db != "" && db != "0" {
			return nil, errors.New("a cluster has only database 0")
		}
	}
	return readCluster, nil
}

// moveCredentials puts a user name and password from the query into the userinfo.
func moveCredentials(u *url.URL, query url.Values) error {
	user, password := take(query, "username"), take(query, "password")
	if user == "" && password == "" {
		return nil
	}
	givenUser := u.User.Username()
	givenPassword, _ := u.User.Password()
	if (user != "" && givenUser != "") || (password != "" && givenPassword != "") {
		return errors.New("the user name or password is given twice, before '@' and as an option")
	}
	u.User = url.UserPassword(user+givenUser, password+givenPassword)
	return nil
}

// blameOption stands in for a reader's error by finding the option that the
// reader refuses on its own.
func blameOption(read reader, u *url.URL, query url.Values, namesAreSecret bool) error {
	bare := &url.URL{Scheme: u.Scheme, Host: "host", Path: "/0"}
	for _, name := range slices.Sorted(maps.Keys(query)) {
		_, err := read(withQuery(bare, url.Values{name: query[name]}))
		switch {
		case err == nil:
		case !strings.HasPrefix(err.Error(), "redis: unexpected option"):
			return fmt.Errorf("option %s has an invalid value", name)
		case namesAreSecret:
			return errors.New("an option is unknown; write '&' in a password as %26")
		default:
			return fmt.Errorf("option %q is unknown for this kind of URL", name)
		}
	}
	return errors.New("the options cannot be used together")
}

func readSingle(raw string) (Target, error) {
	o, err := redis.ParseURL(raw)
	if err != nil {
		return Target{}, err
	}
	if o.Network == "unix" {
		u := url.URL{Scheme: "unix", Path: o.Addr}
		if o.DB != 0 {
			u.RawQuery = "db=" + strconv.Itoa(o.DB)
		}
		return Target{single: o, display: u.String()}, nil
	}
	return Target{single: o, display: display(o.TLSConfig, []string{o.Addr}, o.DB)}, nil
}

func readCluster(raw string) (Target, error) {
	o, err := redis.ParseClusterURL(raw)
	if err != nil {
		return Target{}, err
	}
	return Target{cluster: o, display: display(o.TLSConfig, o.Addrs, 0, "cluster=true")}, nil
}

func readSentinel(raw string) (Target, error) {
	o, err := redis.ParseFailoverURL(raw)
	if err != nil {
		return Target{}, err
	}
	return Target{sentinel: o, display: display(o.TLSConfig, o.SentinelAddrs, o.DB, "master_name="+escape(o.MasterName))}, nil
}

func display(config *tls.Config, addrs []string, db int, options ...string) string {
	u := url.URL{Scheme: "redis", Host: addrs[0]}
	if config != nil {
		u.Scheme = "rediss"
	}
	if db != 0 {
		u.Path = strconv.Itoa(db)
	}
	for _, addr := range addrs[1:] {
		options = append(options, "addr="+escape(addr))
	}
	u.RawQuery = strings.Join(options, "&")
	return u.String()
}

// escape makes a query value safe to print, and leaves an address readable.
func escape(value string) string { return readable.Replace(url.QueryEscape(value)) }

var readable = strings.NewReplacer("+", "%20", "%3A", ":", "%5B", "[", "%5D", "]")

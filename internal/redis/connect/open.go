package connect

import (
	"cmp"
	"context"
	"crypto/tls"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
)

const (
	// minDialTimeout allows for DNS and a TLS handshake, which take far longer
	// than a command.
	minDialTimeout = time.Second

	// topologyMaxAge is how long a busy Cluster client goes without asking who
	// owns the slots. A primary that falls silent sends no redirect to prompt it.
	topologyMaxAge = time.Second
)

// Settings are what a connection string cannot say.
type Settings struct {
	// TLS, if set, turns TLS on whatever the scheme. If it has no ServerName or
	// RootCAs, they come from the URL's host and ca_file.
	TLS *tls.Config

	// Credentials, if set, is asked for each new connection and takes the place
	// of the URL's credentials. Sentinels still get those in the URL.
	Credentials func(context.Context) (user, password string, err error)

	// Timeout bounds each read and write unless the URL sets read_timeout or
	// write_timeout. Zero means go-redis's default. Dialling gets as long, but
	// at least a second, unless the URL sets dial_timeout.
	Timeout time.Duration

	// Traffic, if set, is told of progress, and deadlines move on while bytes flow.
	Traffic *Traffic

	// ReadReplicas makes a Cluster client send read-only commands to replicas,
	// and a Sentinel client send every command to one. A single server has none.
	ReadReplicas bool
}

// Open returns a new client, which the caller closes. It connects on first use.
//
// The client speaks RESP2, sends no CLIENT command, obeys context deadlines and
// does not retry. A Cluster client follows redirects, and in doing so may also
// resend a command whose reply was lost, but never a script or an XADD.
func (t Target) Open(s Settings) redis.UniversalClient {
	switch {
	case t.cluster != nil:
		return t.openCluster(s)
	case t.sentinel != nil:
		return t.openSentinel(s)
	default:
		return t.openSingle(s)
	}
}

func (t Target) openSingle(s Settings) *redis.Client {
	o := *t.single
	o.Protocol, o.ClientName, o.DisableIdentity = 2, "", true
	o.MaxRetries, o.DialerRetries, o.ContextTimeoutEnabled = -1, 1, true
	o.DialTimeout, o.ReadTimeout, o.WriteTimeout = s.timeouts(o.DialTimeout, o.ReadTimeout, o.WriteTimeout)
	o.TLSConfig, o.CredentialsProviderContext = t.tlsConfig(o.TLSConfig, s.TLS), s.Traffic.credentials(s.Credentials)
	o.Dialer, o.PipelinePoolSize = s.Traffic.dialer(o.DialTimeout, o.TLSConfig), -1
	o.PoolSize, o.MaxActiveConns = withRoom(o.PoolSize), withRoom(o.MaxActiveConns)
	o.MaintNotificationsConfig = &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}
	return redis.NewClient(&o)
}

func (t Target) openSentinel(s Settings) *redis.Client {
	o := *t.sentinel
	o.Protocol, o.ClientName, o.DisableIdentity = 2, "", true
	o.MaxRetries, o.DialerRetries, o.ContextTimeoutEnabled = -1, 1, true
	o.DialTimeout, o.ReadTimeout, o.WriteTimeout = s.timeouts(o.DialTimeout, o.ReadTimeout, o.WriteTimeout)
	o.TLSConfig, o.CredentialsProviderContext = t.tlsConfig(o.TLSConfig, s.TLS), s.Traffic.credentials(s.Credentials)
	o.Dialer, o.PipelinePoolSize = s.Traffic.dialer(o.DialTimeout, o.TLSConfig), -1
	o.PoolSize, o.MaxActiveConns = withRoom(o.PoolSize), withRoom(o.MaxActiveConns)
	o.ReplicaOnly = s.ReadReplicas
	return redis.NewFailoverClient(&o)
}

func (t Target) openCluster(s Settings) *redis.ClusterClient {
	o := *t.cluster
	o.Protocol, o.ClientName, o.DisableIdentity = 2, "", true
	o.MaxRetries, o.DialerRetries, o.ContextTimeoutEnabled = -1, 1, true
	o.DialTimeout, o.ReadTimeout, o.WriteTimeout = s.timeouts(o.DialTimeout, o.ReadTimeout, o.WriteTimeout)
	o.TLSConfig, o.CredentialsProviderContext = t.tlsConfig(o.TLSConfig, s.TLS), s.Traffic.credentials(s.Credentials)
	o.Dialer, o.PipelinePoolSize = s.Traffic.dialer(o.DialTimeout, o.TLSConfig), -1
	o.PoolSize, o.MaxActiveConns = withRoom(o.PoolSize), withRoom(o.MaxActiveConns)
	o.MaintNotificationsConfig = &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}
	o.Addrs, o.ReadOnly, o.ClusterStateReloadInterval = slices.Clone(o.Addrs), s.ReadReplicas, topologyMaxAge
	o.MinRetryBackoff, o.MaxRetryBackoff = cmp.Or(o.MinRetryBackoff, time.Millisecond), cmp.Or(o.MaxRetryBackoff, 10*time.Millisecond)
	client := redis.NewClusterClient(&o)
	client.AddHook(noResend{})
	return client
}

// withRoom raises a limit on connections to what following the log, probing and
// reading need side by side. Zero stays the default.
func withRoom(limit int) int {
	if limit > 0 {
		return max(limit, 3)
	}
	return limit
}

// timeouts fills in those that the URL left at zero.
func (s Settings) timeouts(urlDial, urlRead, urlWrite time.Duration) (dial, read, write time.Duration) {
	return cmp.Or(urlDial, max(s.Timeout, minDialTimeout)), cmp.Or(urlRead, s.Timeout), cmp.Or(urlWrite, s.Timeout)
}

// tlsConfig merges what the URL and the caller ask for, and changes neither.
func (t Target) tlsConfig(fromURL, given *tls.Config) *tls.Config {
	config := cmp.Or(given, fromURL).Clone()
	if config == nil {
		return nil
	}
	if fromURL == nil {
		fromURL = &tls.Config{ServerName: t.host}
	}
	config.ServerName = cmp.Or(config.ServerName, fromURL.ServerName)
	config.RootCAs = cmp.Or(config.RootCAs, t.roots)
	return config
}

// HasReplicas reports whether the target is of a kind that knows its replicas.
func (t Target) HasReplicas() bool { return t.cluster != nil || t.sentinel != nil }

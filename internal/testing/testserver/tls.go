package testserver

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"
)

// StartRedisTLS is [StartRedis] for a server that speaks only TLS. Its
// certificate, for 127.0.0.1 and localhost, comes from a CA made for this server.
func StartRedisTLS(tb testing.TB, args ...string) *Redis {
	tb.Helper()
	r := newRedis(tb, args)
	ca, caKey := issue(tb, &x509.Certificate{
		Subject:               pkix.Name{CommonName: "Larder test CA"},
		IsCA:                  true,
		BasicConstraintsValid: true,
		KeyUsage:              x509.KeyUsageCertSign,
	}, nil, nil)
	cert, key := issue(tb, &x509.Certificate{
		Subject:     pkix.Name{CommonName: "Larder test server"},
		DNSNames:    []string{"localhost"},
		IPAddresses: []net.IP{net.ParseIP(loopback)},
		KeyUsage:    x509.KeyUsageDigitalSignature,
	}, ca, caKey)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	must(tb, err)

	certFile, keyFile := filepath.Join(r.dir, "server.pem"), filepath.Join(r.dir, "server.key")
	writePEM(tb, r.CAFile(), "CERTIFICATE", ca.Raw)
	writePEM(tb, certFile, "CERTIFICATE", cert.Raw)
	writePEM(tb, keyFile, "PRIVATE KEY", keyDER)

	r.tls = &tls.Config{RootCAs: x509.NewCertPool(), MinVersion: tls.VersionTLS12}
	r.tls.RootCAs.AddCert(ca)
	r.args = append(r.args, "--port", "0", "--tls-port", r.port, "--tls-auth-clients", "no",
		"--tls-cert-file", certFile, "--tls-key-file", keyFile, "--tls-ca-cert-file", r.CAFile())
	r.start()
	return r
}

// CAFile returns the path of the CA certificate, in PEM, of a server started by
// [StartRedisTLS].
func (r *Redis) CAFile() string { return filepath.Join(r.dir, "ca.pem") }

// TLSConfig returns a new configuration that trusts the server's CA, or nil if
// the server does not speak TLS.
func (r *Redis) TLSConfig() *tls.Config { return r.tls.Clone() }

// issue signs template for a new key. With a nil parent it is self-signed.
func issue(tb testing.TB, template, parent *x509.Certificate, parentKey *ecdsa.PrivateKey) (*x509.Certificate, *ecdsa.PrivateKey) {
	tb.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(tb, err)
	if parent == nil {
		parent, parentKey = template, key
	}
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
	der, err := x509.CreateCertificate(rand.Reader, template, parent, key.Public(), parentKey)
	must(tb, err)
	cert, err := x509.ParseCertificate(der)
	must(tb, err)
	return cert, key
}

func writePEM(tb testing.TB, path, kind string, der []byte) {
	tb.Helper()
	must(tb, os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600))
}

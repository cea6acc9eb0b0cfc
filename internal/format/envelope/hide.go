package envelope

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"hash"
	"sync"

	"github.com/larder-cache/larder/internal/format/ref"
)

const (
	minHiderSecret   = 16
	hiddenBytes      = 16
	fingerprintBytes = 6
	fingerprintLabel = "larder hider fingerprint 1"
)

// A Hider replaces ids by keyed hashes, so that they cannot be read in Redis.
// It is safe for concurrent use. A nil Hider hides nothing.
type Hider struct {
	macs        sync.Pool // of *mac
	fingerprint string
}

type mac struct {
	hash.Hash
	buf []byte // for the input and then the sum, which would escape otherwise
}

// NewHider returns a Hider with a copy of secret, or nil if secret is empty.
func NewHider(secret []byte) (*Hider, error) {
	if len(secret) == 0 {
		return nil, nil
	}
	if len(secret) < minHiderSecret {
		return nil, fmt.Errorf("the secret has %d bytes, but must have at least %d", len(secret), minHiderSecret)
	}
	secret = bytes.Clone(secret)
	// Here the secret is the message and not the key, so no text hides to this.
	extract := hmac.New(sha256.New, []byte(fingerprintLabel))
	extract.Write(secret)
	h := &Hider{fingerprint: base64.RawURLEncoding.EncodeToString(extract.Sum(nil)[:fingerprintBytes])}
	h.macs.New = func() any { return &mac{Hash: hmac.New(sha256.New, secret)} }
	return h, nil
}

// Hide returns the first 128 bits of the HMAC-SHA256 of text, in base64url
// without padding.
func (h *Hider) Hide(text string) string {
	if h == nil {
		return text
	}
	m := h.macs.Get().(*mac)
	defer h.macs.Put(m)
	m.Reset()
	m.buf = append(m.buf[:0], text...)
	m.Write(m.buf)
	m.buf = m.Sum(m.buf[:0])
	return string(base64.RawURLEncoding.AppendEncode(make([]byte, 0, 2*hiddenBytes), m.buf[:hiddenBytes]))
}

// HideRef returns a Ref as it appears in Redis. It keeps its kind and its cache.
func (h *Hider) HideRef(text string) string {
	if h == nil || ref.IsClear(text) {
		return text
	}
	if cache, _, ok := ref.SplitKey(text); ok {
		return ref.Key(cache, h.Hide(text))
	}
	return ref.Tag(h.Hide(text))
}

// Fingerprint returns 8 characters that tell secrets apart without revealing
// them, or "" if h is nil.
func (h *Hider) Fingerprint() string {
	if h == nil {
		return ""
	}
	return h.fingerprint
}

package larderhttp

import (
	"bytes"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/klauspost/compress/gzip"
)

// minCompressed is the smallest body worth compressing: less fits in one packet.
const minCompressed = 1024

var gzipWriters = sync.Pool{New: func() any { return gzip.NewWriter(nil) }}

// compressed returns body as gzip, or nil if that is not allowed or saves under a tenth.
func compressed(body []byte, contentType string, h http.Header) []byte {
	if _, forbidden := directive(h["Cache-Control"], "no-transform"); forbidden || len(body) < minCompressed || !isText(contentType) {
		return nil
	}
	for _, ofTheBytes := range []string{"Content-Encoding", "Content-Digest", "Repr-Digest", "Digest", "Content-Md5"} {
		if h.Get(ofTheBytes) != "" {
			return nil
		}
	}
	var packed bytes.Buffer
	z := gzipWriters.Get().(*gzip.Writer)
	defer gzipWriters.Put(z)
	z.Reset(&packed)
	if _, err := z.Write(body); err != nil || z.Close() != nil || packed.Len() > len(body)/10*9 {
		return nil
	}
	return packed.Bytes()
}

// gzipTagEnd ends the ETag of a compressed copy, which must differ from a strong one
// of the plain body: RFC 9110, section 8.8.3.3. A weak tag would fail every If-Match.
const gzipTagEnd = `-larder-gzip"`

func gzipTag(plain string) string {
	if start, quoted := strings.CutSuffix(plain, `"`); quoted && !strings.HasPrefix(plain, "W/") {
		return start + gzipTagEnd
	}
	return plain
}

// restoreTags gives a request's conditions the ETags that the handler knows.
func restoreTags(h http.Header) {
	for _, name := range []string{"If-Match", "If-None-Match"} {
		if hasGzipTag(h[name]) {
			h.Set(name, strings.ReplaceAll(strings.Join(h[name], ", "), gzipTagEnd, `"`))
		}
	}
}

func hasGzipTag(lines []string) bool {
	return slices.ContainsFunc(lines, func(line string) bool { return strings.Contains(line, gzipTagEnd) })
}

func isText(contentType string) bool {
	media, _, _ := strings.Cut(strings.ToLower(contentType), ";")
	media = strings.TrimSpace(media)
	for _, ending := range []string{"json", "xml", "javascript", "yaml"} {
		if strings.HasSuffix(media, ending) {
			return true
		}
	}
	return strings.HasPrefix(media, "text/")
}

// acceptsGzip follows RFC 9110, section 12.5.3, but takes no header to mean no.
func acceptsGzip(h http.Header) bool {
	anyCoding := false
	for member := range members(h["Accept-Encoding"]) {
		coding, weight, weighted := strings.Cut(member, ";")
		accepted := true
		if weighted {
			q, err := strconv.ParseFloat(strings.TrimLeft(weight, " \tqQ="), 64)
			accepted = err == nil && q > 0
		}
		switch coding = strings.TrimSpace(coding); {
		case strings.EqualFold(coding, "gzip"), strings.EqualFold(coding, "x-gzip"):
			return accepted
		case coding == "*":
			anyCoding = accepted
		}
	}
	return anyCoding
}

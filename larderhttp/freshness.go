package larderhttp

import (
	"errors"
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// A freshness is how long a response may be served.
type freshness struct {
	explicit bool // the response gave its lifetime, which otherwise is CacheOptions.TTL
	lifetime time.Duration
	age      time.Duration // that it had when the handler wrote it
}

// freshnessOf follows RFC 9111, section 4.2.1. What cannot be read has expired.
func freshnessOf(h http.Header, ttl time.Duration) freshness {
	f := freshness{lifetime: ttl, age: ageOf(h)}
	for _, name := range controlHeaders {
		lifetime, ok := maxAge(name, h[name])
		if ok && (!f.explicit || lifetime < f.lifetime) {
			f.explicit, f.lifetime = true, lifetime
		}
	}
	if !f.explicit && len(h["Expires"]) > 0 {
		f.explicit, f.lifetime = true, untilExpires(h)
	}
	return f
}

// ageOf reads the first member of Age: RFC 9111, section 5.1.
func ageOf(h http.Header) time.Duration {
	for member := range members(h["Age"]) {
		age, ok := seconds(member)
		if !ok {
			return math.MaxInt64
		}
		return age
	}
	return 0
}

// maxAge returns the lifetime that one of the controlHeaders gives a shared cache.
func maxAge(header string, lines []string) (lifetime time.Duration, ok bool) {
	if header == "Surrogate-Control" {
		return surrogateMaxAge(lines)
	}
	for _, name := range []string{"s-maxage", "max-age"} {
		if argument, ok := directive(lines, name); ok {
			lifetime, _ = seconds(argument)
			return lifetime, true
		}
	}
	return 0, false
}

// surrogateMaxAge passes over "max-age=60;name", which is for the device of that name, and
// the time for which "max-age=60+30" may be served stale.
func surrogateMaxAge(lines []string) (lifetime time.Duration, ok bool) {
	for member := range members(lines) {
		argument, ok := directive([]string{member}, "max-age")
		if ok && !strings.Contains(argument, ";") {
			argument, _, _ = strings.Cut(argument, "+")
			lifetime, _ = seconds(argument)
			return lifetime, true
		}
	}
	return 0, false
}

// untilExpires is 0 for an Expires that is repeated or malformed: RFC 9111, section 5.3.
func untilExpires(h http.Header) time.Duration {
	expires, ok := parseDate(h.Get("Expires"))
	if !ok || len(h["Expires"]) > 1 {
		return 0
	}
	date, ok := parseDate(h.Get("Date"))
	if !ok {
		date = time.Now()
	}
	return expires.Sub(date)
}

// parseDate reads the three formats of RFC 9110, section 5.6.7. http.ParseTime also takes
// short hours, extra spaces and other zones.
func parseDate(text string) (_ time.Time, ok bool) {
	for _, layout := range []string{http.TimeFormat, "Monday, 02-Jan-06 15:04:05 GMT", time.ANSIC} {
		t, err := time.Parse(layout, text)
		if err != nil {
			continue
		}
		// The name of the day adds nothing, so a wrong one is let pass.
		_, got, _ := strings.Cut(text, " ")
		_, want, _ := strings.Cut(t.Format(layout), " ")
		return t, strings.EqualFold(got, want)
	}
	return time.Time{}, false
}

// seconds reads delta-seconds: RFC 9111, section 1.2.2.
func seconds(text string) (_ time.Duration, ok bool) {
	n, err := strconv.ParseUint(text, 10, 31)
	if err != nil && !errors.Is(err, strconv.ErrRange) {
		return 0, false
	}
	return time.Duration(n) * time.Second, true
}

package connect

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strconv"
	"strings"
)

// maxLength leaves room for a signed token as the password.
const maxLength = 16 << 10

var (
	schemes = map[string]string{
		"redis": "redis", "valkey": "redis", "rediss": "rediss", "valkeys": "rediss", "unix": "unix",
	}
	schemePrefix = regexp.MustCompile(`^([A-Za-z][A-Za-z0-9+.-]*)://`)
	pastedPrefix = regexp.MustCompile(`(?i)^[^@?/]*[\s="']((redis|valkey)s?|unix)://`)
	dotNetOption = regexp.MustCompile(`(?i)^[^/?@]*,\s*(password|ssl|abortConnect)\s*=`)
	databasePath = regexp.MustCompile(`^/*(\d{1,9}/*)?$`)

	// literal keeps two characters that a query parser would take for a space
	// and for a separator.
	literal = strings.NewReplacer("+", "%2B", ";", "%3B")

	errPercent = errors.New("a '%' is not followed by two hex digits; write '%' in a password as %25")
)

// split reads the syntax of a connection string. The URL it returns has a scheme
// that go-redis knows and no query.
//
// A raw '#', '/' or '?' in a password ends the authority early. If digits come
// before it, as in redis://:123#abc@host, what is left is a valid URL for port
// 123 on this machine, so these are looked for before the URL is parsed.
func split(raw string) (*url.URL, url.Values, error) {
	scheme, rest, err := cutScheme(raw)
	if err != nil {
		return nil, nil, err
	}
	location, rawQuery, _ := strings.Cut(rest, "?")
	_, path, _ := strings.Cut(location, "/")
	switch {
	case dotNetOption.MatchString(rest):
		return nil, nil, errors.New("comma-separated options are the StackExchange.Redis format; write rediss://:PASSWORD@HOST:PORT, and ',' in a password as %2C")
	case strings.Contains(rest, "#"):
		return nil, nil, errors.New("it contains a raw '#'; write '#' in a password as %23")
	case strings.Contains(path, "@/"), scheme != "unix" && strings.Contains(path, "@"):
		return nil, nil, errors.New("a '/' comes before the '@'; write '/' in a password as %2F")
	case hasStrayAt(rawQuery):
		return nil, nil, errors.New("a '?' comes before the '@'; write '?' in a password as %3F")
	}

	// The errors of net/url quote their input, so none is passed on.
	query, err := url.ParseQuery(literal.Replace(rawQuery))
	if err != nil {
		return nil, nil, errPercent
	}
	u, err := url.Parse(scheme + "://" + location)
	if err != nil {
		return nil, nil, explain(location, err)
	}
	if scheme == "unix" {
		return u, query, checkSocket(u)
	}
	return u, query, checkEndpoint(u)
}

func cutScheme(raw string) (scheme, rest string, err error) {
	raw = strings.TrimSpace(strings.TrimPrefix(raw, "\ufeff"))
	switch {
	case raw == "":
		return "", "", errors.New("it is empty")
	case len(raw) > maxLength:
		return "", "", fmt.Errorf("it is longer than %d bytes", maxLength)
	case strings.IndexAny(raw, "\"'`“‘") == 0:
		return "", "", errors.New("it is wrapped in quotes; remove them")
	case pastedPrefix.MatchString(raw):
		return "", "", errors.New("text comes before the scheme, such as a variable's name or a command; remove it")
	}
	match := schemePrefix.FindStringSubmatch(raw)
	if match == nil {
		return "redis", raw, nil
	}
	scheme, ok := schemes[strings.ToLower(match[1])]
	if !ok {
		return "", "", fmt.Errorf("scheme %q is none of redis, rediss, valkey, valkeys and unix", match[1])
	}
	return scheme, raw[len(match[0]):], nil
}

// hasStrayAt reports an '@' in an option that has no use for one.
func hasStrayAt(rawQuery string) bool {
	for option := range strings.SplitSeq(rawQuery, "&") {
		switch name, _, _ := strings.Cut(option, "="); name {
		case "password", "username", "ca_file":
		default:
			if strings.Contains(option, "@") {
				return true
			}
		}
	}
	return false
}

var errHost = errors.New("expected HOST:PORT with a port from 1 to 65535 and brackets round an IPv6 address; name further hosts with ?addr=")

// explain says why url.Parse refused location.
func explain(location string, err error) error {
	if _, ok := errors.AsType[url.EscapeError](err); ok {
		return errPercent
	}
	if at := strings.LastIndex(location, "@"); at >= 0 {
		if _, err := url.Parse("redis://" + location[:at] + "@host"); err != nil {
			return errors.New("the user name or password has a character that must be percent-escaped, such as a space (%20)")
		}
	}
	return errHost
}

func checkEndpoint(u *url.URL) error {
	host, port := u.Hostname(), u.Port()
	switch {
	case host == "" && port == "":
		return errors.New("it names no host; write redis://HOST:PORT, or unix:///PATH for a socket")
	case port != "" && !validPort(port),
		strings.ContainsAny(host, `,;="'`),
		strings.Contains(host, ":") && !strings.HasPrefix(u.Host, "["):
		return errHost
	case !databasePath.MatchString(u.Path):
		return errors.New("the path must be a database number")
	}
	if host == "" {
		u.Host = "localhost:" + port
	}
	return nil
}

func checkSocket(u *url.URL) error {
	if u.Host != "" || strings.Trim(u.Path, "/") == "" {
		return errors.New("a socket needs an absolute path, as in unix:///run/redis.sock; write '/' in a password as %2F")
	}
	return nil
}

func validPort(port string) bool {
	n, err := strconv.ParseUint(port, 10, 16)
	return err == nil && n > 0
}

// Package redisurl reads Redis URLs as other clients and hosting platforms
// write them, and connects to what they name.
//
// An error names the part of the URL that is wrong. It quotes nothing but the
// name of a query parameter, because a password can end up in any part.
package redisurl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/gomodule/redigo/redis"

	"github.com/limiter/limiter/internal/typed"
)

// The ports of URLs that name none.
const (
	RedisPort    = "6379"
	SentinelPort = "26379"
)

// A URL says where a server is and how to log in to it.
type URL struct {
	Host, Port string // an empty Host is localhost
	Socket     string // the path of a Unix socket, in place of Host and Port
	TLS        bool
	User       *url.Userinfo
	DB         int
}

var (
	errScheme   = errors.New("the Redis URL must begin with a scheme: redis://, rediss:// or unix://")
	errPassword = errors.New("the Redis URL's user or password has a special character that must be percent-encoded, as url.UserPassword does")
	errHost     = errors.New("the Redis URL must have one host name or IP address, with IPv6 in brackets")
	errPort     = errors.New("the Redis URL's port must be a number up to 65535")
	errPath     = errors.New("the Redis URL's path must be a database number")
	errSocket   = errors.New("the Redis URL of a Unix socket must have an absolute path and no host, as in unix:///run/redis.sock")
	errFragment = errors.New("the Redis URL must have no fragment (#)")
)

// Parse reads a URL. It ignores spaces and quotes around it, which environment
// files often leave there.
func Parse(raw, defaultPort string) (URL, error) {
	name, rest, found := strings.Cut(typed.Unquote(strings.TrimSpace(raw)), ":")
	scheme, known := schemes[strings.ToLower(name)]
	isHostAndPort := rest != "" && !strings.ContainsAny(rest[:1], "/?#") // such as redis:6379
	if !found || !known || isHostAndPort {
		return URL{}, errScheme
	}

	p := split(rest)
	u := URL{TLS: scheme.tls}
	var err error
	if u.User, err = p.login(scheme); err != nil {
		return URL{}, err
	}
	var db string
	if scheme.socket {
		if u.Socket, err = p.socket(); err != nil {
			return URL{}, err
		}
	} else {
		if db, err = p.database(); err != nil {
			return URL{}, err
		}
		if u.Host, u.Port, err = parseHost(p.host, defaultPort); err != nil {
			return URL{}, err
		}
	}
	if u.DB, err = readQuery(p.query, db, u.TLS); err != nil {
		return URL{}, err
	}
	if p.fragment != "" {
		return URL{}, errFragment
	}
	return u, nil
}

// A scheme says how to reach a server.
type scheme struct{ tls, socket bool }

var schemes = map[string]scheme{
	"redis": {}, "valkey": {},
	"rediss": {tls: true}, "valkeys": {tls: true},
	"unix": {socket: true}, "redis+unix": {socket: true}, "valkey+unix": {socket: true},
	"redis+socket": {socket: true}, "redis-socket": {socket: true},
}

// parts holds what follows a URL's scheme, still percent-encoded.
type parts struct{ userinfo, host, path, query, fragment string }

// split divides a URL as url.Parse does. That function's error would not say
// which part is wrong, and would quote the password.
func split(s string) (p parts) {
	s, p.fragment, _ = strings.Cut(s, "#")
	p.path, p.query, _ = strings.Cut(s, "?")
	if s, ok := strings.CutPrefix(p.path, "//"); ok {
		authority, _, _ := strings.Cut(s, "/")
		at := strings.LastIndexByte(authority, '@')
		p.userinfo = authority[:max(at, 0)]
		p.host = authority[at+1:]
		p.path = s[len(authority):]
	}
	return p
}

// login returns the user and password, or nil if there are none.
func (p parts) login(s scheme) (*url.Userinfo, error) {
	// An unescaped / ? or # in a password moves the @ that ends it into a later
	// part. Only a socket's path may have an @ of its own.
	later := p.query + p.fragment
	if !s.socket || p.host != "" {
		later += p.path
	}
	login, err := url.Parse("//" + p.userinfo + "@")
	if err != nil || strings.Contains(later, "@") {
		return nil, errPassword
	}
	if p.userinfo == "" {
		return nil, nil
	}
	return login.User, nil
}

func (p parts) socket() (string, error) {
	path, err := url.PathUnescape(p.path)
	onThisHost := p.host == "" || p.host == "localhost"
	if err != nil || len(path) < 2 || !onThisHost {
		return "", errSocket
	}
	return path, nil
}

// database returns the number in the path, or "" if there is none.
func (p parts) database() (string, error) {
	path, err := url.PathUnescape(p.path)
	if err != nil {
		return "", errPath
	}
	path = strings.TrimSuffix(path, "/")
	if path != "" && !isDatabase(path[1:]) {
		return "", errPath
	}
	return strings.TrimPrefix(path, "/"), nil
}

func parseHost(s, defaultPort string) (host, port string, err error) {
	for _, ip := range []string{s, strings.TrimSuffix(s, ":")} { // IPv6 with no port needs no brackets
		if _, err := netip.ParseAddr(ip); err == nil {
			return ip, defaultPort, nil
		}
	}
	host = s
	if colon := strings.LastIndexByte(s, ':'); colon > strings.LastIndexByte(s, ']') {
		host, port = s[:colon], s[colon+1:]
	}
	u, err := url.Parse("//" + host)
	severalHosts := strings.Contains(s, ",")
	strayColon := strings.Contains(host, ":") && !strings.HasSuffix(host, "]")
	if err != nil || severalHosts || strayColon {
		return "", "", errHost
	}
	port = cmp.Or(port, defaultPort)
	if _, err := strconv.ParseUint(port, 10, 16); err != nil {
		return "", "", errPort
	}
	return u.Hostname(), port, nil
}

func isDatabase(s string) bool {
	_, err := strconv.ParseUint(s, 10, 31)
	return err == nil
}

// Addr returns the address to dial.
func (u URL) Addr() string {
	return cmp.Or(u.Socket, net.JoinHostPort(cmp.Or(u.Host, "localhost"), u.Port))
}

// Dial connects to addr, which is u.Addr() or another node of the same
// deployment. What u says overrides opts. An error names addr.
func (u URL) Dial(ctx context.Context, addr string, opts ...redis.DialOption) (redis.Conn, error) {
	opts = append(slices.Clip(opts), redis.DialUseTLS(u.TLS))
	name := u.User.Username()
	switch password, ok := u.User.Password(); {
	case ok && name != "":
		opts = append(opts, redis.DialUsername(name), redis.DialPassword(password))
	case ok:
		opts = append(opts, redis.DialPassword(password))
	case name != "": // as in redis-cli, one word before the @ is a password
		opts = append(opts, redis.DialPassword(name))
	}
	if u.DB != 0 {
		opts = append(opts, redis.DialDatabase(u.DB))
	}
	network := "tcp"
	if u.Socket != "" {
		network = "unix"
	}
	conn, err := redis.DialContext(ctx, network, addr, opts...)
	if err != nil {
		return nil, fmt.Errorf("connecting to %s: %w", addr, err)
	}
	return conn, nil
}

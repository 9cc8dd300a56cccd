package transport

import (
	"context"
	"errors"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gomodule/redigo/redis"
)

// RedisPort is the port of a URL that names none.
const RedisPort = "6379"

// ParseURL finds what a dial would object to, since redigo's errors quote the
// password, and returns the URL with a port.
func ParseURL(raw, port string) (*url.URL, error) {
	u, err := url.Parse(strings.TrimSpace(raw))
	if err != nil || u.Fragment != "" {
		return nil, errors.New("the Redis URL is malformed; special characters in a password must be percent-encoded")
	}
	if !slices.Contains([]string{"redis", "rediss", "valkey", "valkeys"}, u.Scheme) || u.Opaque != "" {
		return nil, errors.New("the Redis URL must begin with redis:// or rediss://")
	}
	if u.Path = strings.TrimSuffix(u.Path, "/"); u.Path != "" {
		if _, err := strconv.ParseUint(u.Path[1:], 10, 31); err != nil {
			return nil, errors.New("the Redis URL's path must be a database number")
		}
	}
	if u.RawQuery != "" {
		return nil, errors.New("the Redis URL must have no query; use the path for a database, and dial options for the rest")
	}
	if u.Port() == "" {
		u.Host = net.JoinHostPort(u.Hostname(), port)
	}
	if _, err := strconv.ParseUint(u.Port(), 10, 16); err != nil || strings.Contains(u.Host, ",") {
		return nil, errors.New("the Redis URL must have one host, and a port up to 65535")
	}
	return u, nil
}

// Opener returns a function that makes a pool for u, with addr as its host.
func Opener(u *url.URL, opts []redis.DialOption) func(addr string) *redis.Pool {
	check := checkIdle
	if len(opts) == 0 { // an option may bring a net.Conn that closing does not interrupt
		check = lendIdle
	}
	const timeout = 5 * time.Second
	// Clipped, because redigo appends to it in concurrent dials.
	opts = slices.Clip(append([]redis.DialOption{
		redis.DialConnectTimeout(timeout), redis.DialTLSHandshakeTimeout(timeout),
		redis.DialReadTimeout(timeout), redis.DialWriteTimeout(timeout),
	}, opts...))
	return func(addr string) *redis.Pool {
		d := &dialer{(&url.URL{Scheme: u.Scheme, User: u.User, Host: addr, Path: u.Path}).String(), opts}
		return &redis.Pool{
			MaxActive: 128, MaxIdle: 32, Wait: true, IdleTimeout: 4 * time.Minute,
			DialContext: d.dial, TestOnBorrowContext: check,
		}
	}
}

// Settled is Opener for pools that are closed while in use. redigo sets a pool
// up at its first use, which races with Close, so these have had theirs.
// That also fixes MaxActive, so it is not for a pool that an importer may adjust.
func Settled(u *url.URL, opts []redis.DialOption) func(addr string) *redis.Pool {
	open := Opener(u, opts)
	ended, end := context.WithCancel(context.Background())
	end()
	return func(addr string) *redis.Pool {
		pool := open(addr)
		_, _ = pool.GetContext(ended) // fails before it dials
		return pool
	}
}

type dialer struct {
	url  string
	opts []redis.DialOption
}

func (d *dialer) dial(ctx context.Context) (redis.Conn, error) {
	if _, ok := ctx.(*loan); ok {
		return nil, errNotReady
	}
	conn, err := redis.DialURLContext(ctx, d.url, d.opts...)
	if errors.As(err, new(*url.Error)) { // it would quote the password
		err = errors.New("the server's address is malformed")
	}
	return conn, err
}

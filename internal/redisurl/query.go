package redisurl

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// ignored lists the parameters that only tune another client: its protocol,
// name, timeouts, retries and pool. They are spelt as normalize returns them.
var ignored = strings.Fields(`
	family protocol clientname connectionname name libname libversion libraryname libraryversion
	disableidentity identitysuffix encoding encodingerrors decoderesponses

	timeout dialtimeout connecttimeout connectiontimeout commandtimeout readtimeout writetimeout readwritetimeout
	sockettimeout socketconnecttimeout contexttimeoutenabled keepalive socketkeepalive tcpkeepalive nodelay
	healthcheckinterval lazyconnect enablereadycheck enableofflinequeue abortconnect persistent

	maxretries maxretriesperrequest maxredirects minretrybackoff maxretrybackoff retryontimeout retryonerror
	dialerretries dialerretrytimeout reconnectattempts

	pool poolsize poolfifo pooltimeout maxconnections minidleconns maxidleconns maxactiveconns maxconcurrentdials
	idletimeout maxconnage connmaxidletime connmaxlifetime connmaxlifetimejitter connmaxlifetimereapinterval
	readbuffersize writebuffersize pipelinepoolsize pipelineminidleconns pipelinereadbuffersize pipelinewritebuffersize`)

// normalize makes one word of connect_timeout, connect-timeout and connectTimeout.
func normalize(s string) string {
	return strings.ToLower(strings.NewReplacer("_", "", "-", "").Replace(s))
}

// readQuery returns the database that the query or the path names. It stops at
// the first parameter that it refuses: after password=, a name may be the rest
// of that password.
func readQuery(query, db string, useTLS bool) (int, error) {
	for pair := range strings.SplitSeq(query, "&") {
		if pair == "" {
			continue
		}
		name, value, _ := strings.Cut(pair, "=")
		name, nameErr := url.QueryUnescape(name)
		value, valueErr := url.QueryUnescape(value)
		if nameErr != nil || valueErr != nil || strings.Contains(pair, ";") {
			return 0, errors.New("the Redis URL's query is malformed")
		}
		switch key := normalize(name); {
		case key != "db" && key != "database" && key != "virtualhost":
			if problem := checkParameter(key, normalize(value), useTLS); problem != "" {
				return 0, fmt.Errorf("the Redis URL must have no query parameter %.40q: %s", name, problem)
			}
		case value == "":
		case !isDatabase(value):
			return 0, fmt.Errorf("the Redis URL's query parameter %q must be a database number", name)
		case db != "" && strings.TrimLeft(db, "0") != strings.TrimLeft(value, "0"):
			return 0, fmt.Errorf("the Redis URL's query parameter %q names a second database", name)
		default:
			db = value
		}
	}
	return strconv.Atoi(cmp.Or(db, "0"))
}

// checkParameter says why a parameter cannot be ignored, or returns "". One
// about security can be ignored only if it asks for what happens anyway.
func checkParameter(key, value string, useTLS bool) (problem string) {
	on := slices.Contains([]string{"true", "1", "yes", "required", "certrequired", "full"}, value)
	off := slices.Contains([]string{"false", "0", "no"}, value)
	switch {
	case slices.Contains(ignored, key):
		return ""
	case slices.Contains([]string{"user", "username", "pass", "password", "auth"}, key):
		return "write the login as user:password@ before the host"
	case key == "ssl", key == "tls":
		agrees := off
		if useTLS {
			agrees = on
		}
		if agrees {
			return ""
		}
		return "it disagrees with the scheme; use rediss:// for TLS and redis:// for none"
	case key == "sslcertreqs", key == "sslcheckhostname", key == "verifypeer":
		if useTLS && on {
			return ""
		}
	case key == "skipverify", key == "insecure", key == "insecureskipverify":
		if off {
			return ""
		}
	case !strings.HasPrefix(key, "ssl") && !strings.HasPrefix(key, "tls"):
		return "it is unknown"
	}
	return "it would change how TLS is set up; use rediss:// and the option redis.DialTLSConfig"
}

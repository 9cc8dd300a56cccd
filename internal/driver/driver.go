// Package driver is what package batch needs from a Redis client: nodes,
// connections and errors. It imports no client.
//
// A driver never resends a command that may have run. Package batch decides
// every resend, from [NotRun] and the [Fault] of the driver's error.
package driver

import (
	"context"
	"errors"
	"time"
)

// A Driver leads to the servers behind one pool.
type Driver struct {
	// Node returns the server that Router names, or with no Router the only
	// one, whose name is empty. It does no I/O, and its result is kept for good.
	Node func(name string) Node
	// Router is nil if all calls go to one address.
	Router Router
	// Sharded says that all the keys of a script call must share a hash tag.
	Sharded bool
	// Proxy says that the server is a sharding proxy. Without it or a Router, package batch asks the server.
	Proxy bool
	// Announced says that a Cluster or Sentinels give the servers' addresses.
	Announced bool
	// ClientError, if set, returns the client's own error for an error reply, so
	// that importers can find it with errors.As.
	ClientError func(ReplyError) error
	// Err says why the pool is unusable, for New to report. The rest is then unset.
	Err error
}

// A Router knows which node serves each key. None of its methods may block.
// Each node has its own queue and circuit breaker, so a client that routes
// commands by itself still needs a Router.
type Router interface {
	// Owner names the node that serves key. While that is unknown it returns
	// the empty name, whose Node must reach any server that can redirect.
	Owner(key string) string
	// Redirect reads a node's MOVED or ASK reply. The job goes to target if once
	// is set, and otherwise to its Owner, which the Router has now learnt.
	Redirect(node string, reply ReplyError) (target string, once bool)
	// Suspect says that a call to node failed, so the layout may have changed.
	Suspect(node string)
}

// A Node is one server and the pool of connections to it. It is safe for
// concurrent use. No caller of a limiter waits inside its methods or those of a
// Conn, so they may overrun a deadline, at the cost of a goroutine meanwhile.
// They may pass on a panic of the importer's code, but must never use the
// connection on which it happened again.
type Node interface {
	// Conn borrows a connection. ctx has no deadline, and is cancelled when a
	// dial has taken too long. After any error, nothing has run.
	Conn(ctx context.Context, check Check) (Conn, error)
	// Probe sends PING on a new connection, which it dials outside the pool if it
	// can. It returns the dial's error, or [PingError] of the PING's. ctx has a deadline.
	Probe(ctx context.Context) error
	// Stats describes the pool. It does no I/O.
	Stats() Stats
}

const (
	// TrustIdle is how long an idle connection is used without a PING.
	TrustIdle = time.Second
	// PingTimeout bounds a PING that has no other bound, such as that on a new connection.
	PingTimeout = 2 * time.Second
)

// A Check says how to test a connection before it is used. A dead one
// fails just as a lost reply does, and only a PING is safe to send again.
type Check struct {
	// Ping says that idle connections may be dead: there was a failure or a pause.
	Ping bool
	// FoundDead, if set, is to be called when an idle connection has failed that
	// PING, before any other is taken from the pool.
	FoundDead func()
	// PingNew says that a new connection may be dead too, because the last outage is
	// not known to be over. A proxy accepts connections with no server behind it.
	PingNew bool
	// Timeout bounds the PING on an idle connection. If it passes, drop all idle connections and dial.
	Timeout time.Duration
}

// ReportDead calls FoundDead, if that is set.
func (c Check) ReportDead() {
	if c.FoundDead != nil {
		c.FoundDead()
	}
}

// Stats describes a pool. The zero value stands for one that shows nothing.
type Stats struct {
	MaxActive int  // 0 for no bound
	MaxIdle   int  // how many connections it keeps open between uses
	Full      bool // every connection is in use
	// Lazy says that Node.Conn reserves nothing, and that Conn.Do waits for the
	// pool. A slow Do on a full pool is then no sign that the server is silent.
	Lazy bool
}

// A Conn is a borrowed connection. It gets Close at the end, and no Do after one that broke it.
type Conn interface {
	// Do sends the commands in one round trip, and sets Reply or Err in each.
	Do(deadline time.Time, commands []Command)
	// Close returns the connection to its pool. With discard, the server is no
	// use any more though it may answer PING, as with a demoted master: close
	// the connection, and the idle ones too.
	Close(discard bool)
}

// A Command is one script call.
type Command struct {
	// Args is EVAL or EVALSHA, the script, the key count, the keys and the
	// arguments. It is reused after Do, unless a command may have been lost.
	Args []any
	// Asking says to send ASKING first.
	Asking bool

	// Reply is a []any whose cells are int64, and []byte or string.
	Reply any
	// Err holds a [ReplyError] if Redis answered with an error. Any other error
	// means that the command may have run, unless it is marked with [MarkNotRun].
	Err error
}

// A Carrier is embedded in a pool that brings its own Driver. It adds no
// exported method to that pool, and a wrapper that embeds the pool keeps it.
type Carrier struct{ driver *Driver }

// Carry returns the Carrier of d.
func Carry(d Driver) Carrier { return Carrier{&d} }

func (c Carrier) carried() *Driver { return c.driver }

// Carried returns the Driver of a pool that embeds a Carrier, and otherwise nil.
func Carried(pool any) (d *Driver) {
	c, ok := pool.(interface{ carried() *Driver })
	if !ok {
		return nil
	}
	defer func() {
		if recover() != nil { // only a nil pointer on the way to the Carrier can panic
			d = &Driver{Err: errors.New("the pool embeds a nil pool")}
		}
	}()
	return c.carried()
}

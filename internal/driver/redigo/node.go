package redigo

import (
	"context"
	"time"

	"github.com/gomodule/redigo/redis"

	"github.com/limiter/limiter/internal/driver"
)

// A node is the [driver.Node] of a Pool.
type node struct{ pool Pool }

// hiddenIdle is a guess at the idle connections of a pool that does not show them.
const hiddenIdle = 8

// Conn goes through the idle connections until one passes the check, or a new one is dialled.
func (n node) Conn(ctx context.Context, check driver.Check) (driver.Conn, error) {
	c := &conn{pool: n.pool, borrowing: borrowing{Context: ctx, pingTimeout: check.Timeout}}
	for try := 0; ; try++ {
		mayBeDead := check.Ping && n.mayHaveIdle()
		var err error
		if c.redis, err = Borrow(&c.borrowing, n.pool); err != nil {
			return nil, Translate(err)
		}
		err = Translate(driver.Catch(c.redis.Err))
		switch {
		case err != nil:
		case mayBeDead:
			err = c.pingOnce(check.Timeout)
		case check.PingNew:
			err = c.pingOnce(driver.PingTimeout)
		}
		if err == nil {
			return c, nil
		}
		closeAfterPing(c.redis, err)

		fault := driver.FaultOf(err)
		wasDead := fault == driver.Broken || fault == driver.TimedOut
		if !mayBeDead || !wasDead || try >= n.mostTries() {
			return nil, err
		}
		check.ReportDead()
		if fault == driver.TimedOut {
			dropIdle(n.pool)
			check.Timeout += check.Timeout / 4 // the server may only be far away
		}
	}
}

// pingOnce sends PING, unless the pool has just done so.
func (c *conn) pingOnce(timeout time.Duration) error {
	if pingedByPool := c.borrowing.pinged.Swap(false); pingedByPool {
		return nil
	}
	return ping(c.redis, timeout)
}

func (n node) mayHaveIdle() bool {
	p := redisPool(n.pool)
	return p == nil || p.IdleCount() > 0
}

// mostTries returns how many dead connections Conn may pass over.
func (n node) mostTries() int {
	if p := redisPool(n.pool); p != nil {
		return p.MaxIdle + 1
	}
	return hiddenIdle
}

func (n node) Probe(ctx context.Context) error {
	p := redisPool(n.pool)
	if p == nil {
		c, err := n.Conn(ctx, driver.Check{Ping: true, Timeout: timeLeft(ctx)})
		if err == nil {
			c.Close(false)
		}
		return err
	}
	// An empty pool dials too, and only the pool knows whether it is closed.
	pool := n.pool
	if p.ActiveCount() > 0 {
		pool = &redis.Pool{Dial: p.Dial, DialContext: p.DialContext}
	}
	c, err := Borrow(ctx, pool)
	if err != nil {
		return Translate(err)
	}
	err = ping(c, timeLeft(ctx))
	closeAfterPing(c, err)
	return err
}

func (n node) Stats() driver.Stats {
	p := redisPool(n.pool)
	if p == nil {
		return driver.Stats{}
	}
	s := p.Stats()
	inUse := s.ActiveCount - s.IdleCount
	return driver.Stats{MaxActive: p.MaxActive, MaxIdle: p.MaxIdle, Full: p.MaxActive > 0 && inUse >= p.MaxActive}
}

// ping reports whether a serving Redis is behind conn.
func ping(conn redis.Conn, timeout time.Duration) (err error) {
	defer driver.Recover(&err)
	_, err = do(conn, timeout, "PING")
	return driver.PingError(err)
}

package batch

import (
	"context"
	"time"

	"github.com/limiter/limiter/internal/driver"
)

// A server is a driver's node. Every call to it or its connections goes through this file,
// which keeps a panic in the importer's code from ending the process.
type server struct{ node driver.Node }

func (s server) connect(ctx context.Context, check driver.Check) (_ connection, err error) {
	defer driver.Recover(&err)
	conn, err := s.node.Conn(ctx, check)
	return connection{conn}, err
}

func (s server) probe(ctx context.Context) (err error) {
	defer driver.Recover(&err)
	return s.node.Probe(ctx)
}

// stats describes the pool. One that panics shows nothing.
func (s server) stats() driver.Stats {
	defer driver.Recover(new(error))
	return s.node.Stats()
}

// A connection is a driver's connection.
type connection struct{ conn driver.Conn }

// do sends the commands. A panic is the error of them all.
func (c connection) do(deadline time.Time, commands []driver.Command) {
	err := driver.Catch(func() error {
		c.conn.Do(deadline, commands)
		return nil
	})
	if err != nil {
		for i := range commands {
			commands[i].Err = err
		}
	}
}

// close gives the connection back. A panic changes nothing, since the replies have been read.
func (c connection) close(discard bool) {
	defer driver.Recover(new(error))
	c.conn.Close(discard)
}

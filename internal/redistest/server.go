// Package redistest starts Redis servers on loopback for this project's tests.
//
// It runs the binary named by $REDIS_SERVER, or else redis-server from PATH.
// A test skips only if the variable is unset and there is no such binary.
package redistest

import (
	"bytes"
	"cmp"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"time"

	"github.com/gomodule/redigo/redis"
	"github.com/stretchr/testify/require"
)

// T is as much of testing.TB as a server needs.
type T interface {
	require.TestingT
	Cleanup(func())
	Skip(args ...any)
	TempDir() string
}

// A Server is a Redis process that ends with its test.
type Server struct {
	Addr string
	// Dial holds what Do and Pool need to get in, such as a password.
	Dial []redis.DialOption

	t       T
	command []string
	dir     string
	process *os.Process
	exited  chan struct{}
}

// Start starts a server with the given arguments, such as "--maxmemory", "1mb".
func Start(t T, args ...string) *Server { return StartWith(t, "", args...) }

// StartWith is Start with a configuration file, which a Sentinel needs.
func StartWith(t T, config string, args ...string) *Server {
	binary, err := exec.LookPath(cmp.Or(os.Getenv("REDIS_SERVER"), "redis-server"))
	if err != nil && os.Getenv("REDIS_SERVER") == "" {
		t.Skip("no redis-server on PATH")
	}
	require.NoError(t, err)

	s := &Server{t: t}
	for range 3 { // another process may take the port first
		port := FreePort(t)
		s.Addr, s.dir = net.JoinHostPort("127.0.0.1", port), t.TempDir()
		file := filepath.Join(s.dir, "redis.conf")
		require.NoError(t, os.WriteFile(file, []byte(cmp.Or(config, "save \"\"\n")), 0o600))
		s.command = append([]string{binary, file, "--bind", "127.0.0.1", "--port", port, "--logfile", "log"}, args...)
		if s.launch() {
			t.Cleanup(s.Kill)
			return s
		}
	}
	require.FailNow(t, binary+" did not start", "%s", s.log())
	return nil
}

// FreePort returns a loopback port that is free now, as is its Cluster bus port.
func FreePort(t T) string {
	const bus = 10_000
	for {
		first, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(t, err)
		port := first.Addr().(*net.TCPAddr).Port
		second, err := net.Listen("tcp", "127.0.0.1:"+strconv.Itoa(port+bus))
		require.NoError(t, first.Close())
		if err == nil {
			require.NoError(t, second.Close())
			return strconv.Itoa(port)
		}
	}
}

// launch runs the command, and reports whether it came to listen.
func (s *Server) launch() bool {
	_ = os.Remove(filepath.Join(s.dir, "log"))
	cmd := exec.Command(s.command[0], s.command[1:]...)
	cmd.Dir = s.dir
	// Redis forks to write a snapshot. The child inherits this pipe, so Wait waits for it too.
	cmd.Stdout = io.Discard
	cmd.WaitDelay = 10 * time.Second // on Redis 6.2, the child of a diskless sync may never end
	require.NoError(s.t, cmd.Start())
	exited := make(chan struct{})
	s.process, s.exited = cmd.Process, exited
	go func() {
		defer close(exited)
		_ = cmd.Wait()
	}()
	for deadline := time.Now().Add(20 * time.Second); time.Now().Before(deadline); {
		// Its own log tells it from another process that has the port.
		if log := s.log(); bytes.Contains(log, []byte("Server initialized")) || bytes.Contains(log, []byte("Sentinel ID")) {
			if conn, err := net.Dial("tcp", s.Addr); err == nil {
				return conn.Close() == nil
			}
		}
		select {
		case <-exited:
			return false
		case <-time.After(2 * time.Millisecond):
		}
	}
	s.Kill()
	return false
}

func (s *Server) log() []byte {
	text, _ := os.ReadFile(filepath.Join(s.dir, "log"))
	return text
}

// Kill ends the process at once. It then waits for any child process, which could
// otherwise write to the directory while the test removes it.
func (s *Server) Kill() {
	if s.process != nil {
		_ = s.process.Kill()
		<-s.exited
	}
}

// Restart kills the process and starts it again at the same address.
func (s *Server) Restart() {
	s.Kill()
	require.True(s.t, s.launch(), "%s", s.log())
}

// FailSnapshots makes the server answer writes, and PING, with MISCONF.
func (s *Server) FailSnapshots() {
	require.NoError(s.t, os.Mkdir(filepath.Join(s.dir, "dump.rdb"), 0o700)) // where the snapshot should go
	s.Do("CONFIG", "SET", "save", "3600 1")
	s.Do("BGSAVE")
	require.Eventually(s.t, func() bool {
		_, err := s.Try("PING")
		return err != nil
	}, time.Minute, time.Millisecond)
}

// Signal sends the process a signal.
func (s *Server) Signal(sig os.Signal) { require.NoError(s.t, s.process.Signal(sig)) }

// URL returns the server's address as a URL.
func (s *Server) URL() string { return "redis://" + s.Addr }

// Pool returns a new pool with no timeouts and no health check, such as an
// importer may have.
func (s *Server) Pool() *redis.Pool {
	pool := &redis.Pool{MaxIdle: 8, Dial: func() (redis.Conn, error) { return redis.Dial("tcp", s.Addr, s.Dial...) }}
	s.t.Cleanup(func() { _ = pool.Close() })
	return pool
}

// Try runs a command on a connection of its own.
func (s *Server) Try(command string, args ...any) (any, error) {
	conn, err := redis.Dial("tcp", s.Addr, s.Dial...)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	return redis.DoWithTimeout(conn, time.Minute, command, args...)
}

// Do is Try for a command that must succeed.
func (s *Server) Do(command string, args ...any) any {
	reply, err := s.Try(command, args...)
	require.NoError(s.t, err, command)
	return reply
}

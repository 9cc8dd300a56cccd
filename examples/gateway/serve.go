package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"sync"
	"time"

	"google.golang.org/grpc"

	"github.com/limiter/limiter"
)

// At shutdown, the calls in progress may go on for drainTime, and their settlements may take
// flushTime more. So give the process 30 seconds, as Kubernetes does.
const (
	drainTime = 15 * time.Second
	flushTime = 10 * time.Second
)

// serve serves HTTP and gRPC until ctx ends or a server fails. Then it drains the calls, and settles them.
func (g *gateway) serve(ctx context.Context, httpAddr, grpcAddr string) error {
	httpListener, err := net.Listen("tcp", httpAddr)
	if err != nil {
		return err
	}
	grpcListener, err := net.Listen("tcp", grpcAddr)
	if err != nil {
		return err
	}
	fmt.Printf("HTTP on %s and gRPC on %s\n", httpListener.Addr(), grpcListener.Addr())

	adminPassword := cmp.Or(os.Getenv("ADMIN_PASSWORD"), rand.Text()) // unset, nobody can block
	httpServer := &http.Server{Handler: g.httpHandler(adminPassword), ReadTimeout: 30 * time.Second}
	grpcServer := g.grpcServer()
	failed := make(chan error, 2)
	go func() { failed <- httpServer.Serve(httpListener) }()
	go func() { failed <- grpcServer.Serve(grpcListener) }()
	select {
	case err = <-failed:
	case <-ctx.Done():
	}
	return errors.Join(err, g.drain(httpServer, grpcServer, drainTime))
}

// drain takes no new calls, and cancels those that have not ended within the time.
// It returns nil when all are settled.
func (g *gateway) drain(httpServer *http.Server, grpcServer *grpc.Server, within time.Duration) error {
	cancel := time.AfterFunc(within, func() {
		_ = httpServer.Close()
		grpcServer.Stop()
	})
	defer cancel.Stop()
	var servers sync.WaitGroup
	servers.Go(func() { _ = httpServer.Shutdown(context.Background()) })
	servers.Go(grpcServer.GracefulStop)
	servers.Wait()
	g.running.Wait()
	return g.flush()
}

// flush waits for the settlements that the library is still repeating.
func (g *gateway) flush() error {
	ctx, cancel := context.WithTimeout(context.Background(), flushTime)
	defer cancel()
	if err := limiter.Flush(ctx, g.pool); err != nil {
		return fmt.Errorf("some calls were not settled: %w", err)
	}
	return nil
}

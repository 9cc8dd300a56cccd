package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"net/http"
	"os"
	"sync"
	"time"

	"google.golang.org/grpc"
)

// drainTime is how long the calls in progress may go on at shutdown. Their settlements
// can take ten seconds more, so give the process 30 seconds, as Kubernetes does.
const drainTime = 15 * time.Second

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
	g.drain(httpServer, grpcServer, drainTime)
	return err
}

// drain takes no new calls, and cancels those that have not ended within the time.
// It returns when all are settled.
func (g *gateway) drain(httpServer *http.Server, grpcServer *grpc.Server, within time.Duration) {
	cancel := time.AfterFunc(within, func() {
		_ = httpServer.Close()
		grpcServer.Stop()
	})
	defer cancel.Stop()
	var servers sync.WaitGroup
	servers.Go(func() { _ = httpServer.Shutdown(context.Background()) })
	servers.Go(grpcServer.GracefulStop)
	servers.Wait()
	g.unsettled.Wait()
}

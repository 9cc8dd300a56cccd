package main

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/limiter/limiter"
)

// handshakeTime is how long a new connection may stay silent. A gRPC server begins to drain
// only when no connection is in its handshake, so this must be well below drainTime.
const handshakeTime = 3 * time.Second

func (g *gateway) grpcServer() *grpc.Server {
	server := grpc.NewServer(grpc.ConnectionTimeout(handshakeTime), grpc.UnaryInterceptor(g.limitUnary), grpc.StreamInterceptor(g.limitStream))
	server.RegisterService(&modelService, nil)
	return server
}

func (g *gateway) limitUnary(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (reply any, err error) {
	err = g.limitRPC(ctx, func(ctx context.Context) error {
		reply, err = handler(ctx, req)
		return err
	})
	return reply, err
}

// limitStream counts a stream as one call, however long it lasts.
func (g *gateway) limitStream(server any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	return g.limitRPC(stream.Context(), func(ctx context.Context) error {
		return handler(server, streamWithContext{stream, ctx})
	})
}

type streamWithContext struct {
	grpc.ServerStream
	ctx context.Context
}

func (s streamWithContext) Context() context.Context { return s.ctx }

// limitRPC runs handler if the limits admit the call.
func (g *gateway) limitRPC(ctx context.Context, handler func(context.Context) error) error {
	call, err := g.newCall(func(name string) string { return strings.Join(metadata.ValueFromIncomingContext(ctx, name), ",") })
	if err != nil {
		return rpcError(ctx, err)
	}
	res, err := limiter.AllowAll(ctx, call.limits()...)
	if err != nil {
		return rpcError(ctx, err)
	}
	if !res.Allowed {
		return refusal(ctx, res)
	}
	// The handler can outlast a cancelled call, and needs its slots renewed until it returns.
	release := res.Hold(context.WithoutCancel(ctx))
	defer release()
	call.run(ctx, res, func() { err = handler(withCall(ctx, call)) })
	return err
}

// refusal gives the wait twice: as RetryInfo for the client's code, and as the
// trailer that gRPC's own retries obey.
func refusal(ctx context.Context, res limiter.Result) error {
	setPushback(ctx, res.RetryAfter.Milliseconds())
	refused, err := status.New(codes.ResourceExhausted, refusalText(res)).
		WithDetails(&errdetails.RetryInfo{RetryDelay: durationpb.New(res.RetryAfter)})
	if err != nil {
		return err
	}
	return refused.Err()
}

// setPushback tells gRPC's retries how long to wait, or with -1 not to retry.
// They read it only if the server has sent no headers.
func setPushback(ctx context.Context, milliseconds int64) {
	_ = grpc.SetTrailer(ctx, metadata.Pairs("grpc-retry-pushback-ms", strconv.FormatInt(milliseconds, 10))) // fails only if the call has ended
}

func rpcError(ctx context.Context, err error) error {
	switch {
	case ctx.Err() != nil:
		return status.FromContextError(ctx.Err()).Err()
	case errors.Is(err, errUnknownKey):
		return status.Error(codes.Unauthenticated, err.Error())
	case errors.Is(err, errMaxTokens), errors.Is(err, limiter.ErrInvalid):
		return status.Error(codes.InvalidArgument, err.Error())
	case errors.Is(err, limiter.ErrNever):
		setPushback(ctx, -1)
		return status.Error(codes.ResourceExhausted, errAbovePlan.Error())
	case errors.Is(err, limiter.ErrUnavailable):
		return status.Error(codes.Unavailable, "the limits cannot be checked")
	}
	return status.Error(codes.Internal, "the limits cannot be checked")
}

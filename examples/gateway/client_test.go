package main

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

// A client calls one gateway over HTTP and gRPC, with one API key.
type client struct {
	t        *testing.T
	url, key string
	conn     *grpc.ClientConn
}

func dial(t *testing.T, httpAddr, grpcAddr string, opts ...grpc.DialOption) client {
	conn, err := grpc.NewClient(grpcAddr, append(opts, grpc.WithTransportCredentials(insecure.NewCredentials()))...)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return client{t, "http://" + httpAddr, "ada-key", conn}
}

func (c client) as(key string) client {
	c.key = key
	return c
}

type response struct {
	status int
	header http.Header
	body   string
}

func (c client) do(method, path string, body io.Reader, edit func(*http.Request)) response {
	r, err := http.NewRequestWithContext(c.t.Context(), method, c.url+path, body)
	require.NoError(c.t, err)
	edit(r)
	reply, err := http.DefaultClient.Do(r)
	require.NoError(c.t, err)
	defer func() { _ = reply.Body.Close() }()
	text, err := io.ReadAll(reply.Body)
	require.NoError(c.t, err)
	return response{reply.StatusCode, reply.Header, string(text)}
}

func (c client) post(maxTokens int, prompt string) response {
	return c.do(http.MethodPost, "/v1/complete", strings.NewReader(prompt), func(r *http.Request) {
		r.Header.Set("X-API-Key", c.key)
		r.Header.Set("Max-Tokens", strconv.Itoa(maxTokens))
	})
}

// startPost sends a prompt with the default Max-Tokens. The call stays in progress until finish is called.
func (c client) startPost(prompt string) (finish func() response) {
	body, upload := io.Pipe()
	posted := make(chan response)
	go func() {
		posted <- c.do(http.MethodPost, "/v1/complete", body, func(r *http.Request) { r.Header.Set("X-API-Key", c.key) })
	}()
	_, err := io.WriteString(upload, prompt)
	require.NoError(c.t, err)
	return func() response {
		require.NoError(c.t, upload.Close())
		return <-posted
	}
}

func (c client) usage() response {
	return c.do(http.MethodGet, "/v1/usage", nil, func(r *http.Request) { r.Header.Set("X-API-Key", c.key) })
}

func (c client) admin(password, method, path string) int {
	return c.do(method, "/admin/blocks/"+path, nil, func(r *http.Request) { r.SetBasicAuth("admin", password) }).status
}

func (c client) rpcContext(maxTokens int) (context.Context, context.CancelFunc) {
	ctx := metadata.AppendToOutgoingContext(c.t.Context(), "x-api-key", c.key, "max-tokens", strconv.Itoa(maxTokens))
	return context.WithTimeout(ctx, time.Minute)
}

func (c client) unary(maxTokens int, prompt string) (string, error) {
	ctx, cancel := c.rpcContext(maxTokens)
	defer cancel()
	reply := new(wrapperspb.StringValue)
	err := c.conn.Invoke(ctx, "/gateway.Model/Complete", wrapperspb.String(prompt), reply)
	return reply.GetValue(), err
}

// A chat is a stream. It is in progress from when client.chat returns until it is ended.
type chat struct {
	grpc.ClientStream
	cancel context.CancelFunc
}

func (c client) chat(maxTokens int, prompt string) (chat, error) {
	ctx, cancel := c.rpcContext(maxTokens)
	stream, err := c.conn.NewStream(ctx, &modelService.Streams[0], "/gateway.Model/Chat")
	s := chat{stream, cancel}
	if err == nil {
		_, err = s.say(prompt)
	}
	return s, err
}

func (c client) mustChat(maxTokens int, prompt string) chat {
	s, err := c.chat(maxTokens, prompt)
	require.NoError(c.t, err)
	return s
}

func (s chat) say(prompt string) (string, error) {
	_ = s.SendMsg(wrapperspb.String(prompt)) // RecvMsg gives the cause
	reply := new(wrapperspb.StringValue)
	err := s.RecvMsg(reply)
	return reply.GetValue(), err
}

// end returns when the gateway has settled the call and released its slots.
func (s chat) end() error {
	defer s.cancel()
	_ = s.CloseSend()
	if err := s.RecvMsg(new(wrapperspb.StringValue)); !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}

// retryDelay returns the wait in a refusal.
func retryDelay(t *testing.T, err error) time.Duration {
	t.Helper()
	require.Equal(t, codes.ResourceExhausted, status.Code(err), err)
	details := status.Convert(err).Details()
	require.Len(t, details, 1)
	return details[0].(*errdetails.RetryInfo).GetRetryDelay().AsDuration()
}

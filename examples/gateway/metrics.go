package main

import (
	"context"
	"errors"
	"log/slog"
	"slices"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/limiter/limiter"
)

// newObserver returns a function for limiter.WithObserver. No attribute holds
// the subject, which would make a series for every tenant.
func newObserver(provider metric.MeterProvider) (func(context.Context, limiter.Event), error) {
	// A histogram also counts, so this one instrument gives rates and latencies.
	duration, err := provider.Meter("gateway").Float64Histogram("limiter.operation.duration",
		metric.WithUnit("s"), metric.WithExplicitBucketBoundaries(0.0005, 0.002, 0.01, 0.05, 0.25, 1))
	return func(ctx context.Context, e limiter.Event) {
		if e.Op == "settle" && errors.Is(e.Err, limiter.ErrNever) {
			slog.ErrorContext(ctx, "tokens were not settled", "tenant", e.Subject, "error", e.Err)
		}
		isOwnRefusal := func(s limiter.Status) bool { return s.Limiter == e.Limiter && s.RetryAfter > 0 && !s.Shadow }
		outcome := "ok"
		switch {
		case slices.ContainsFunc(e.Result.Rules, isOwnRefusal):
			outcome = "refused_by_" + e.Limiter
		case e.Result.RetryAfter > 0: // every limiter in a decision gets its event
			outcome = "skipped"
		case e.Err != nil && !e.Result.Degraded:
			outcome = "error"
		}
		duration.Record(ctx, e.Elapsed.Seconds(), metric.WithAttributes(
			attribute.String("limiter", e.Limiter),
			attribute.String("op", e.Op),
			attribute.String("outcome", outcome),
			attribute.Bool("degraded", e.Result.Degraded),
		))
	}, err
}

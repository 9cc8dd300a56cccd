package cluster

import (
	"cmp"
	"context"
	"errors"
	"net"
	"strconv"
	"strings"

	"github.com/gomodule/redigo/redis"
	"github.com/mna/redisc"

	"github.com/limiter/limiter/internal/driver/redigo"
)

// A slotRange is some slots, and their master and then its replicas.
type slotRange struct {
	first, last int
	nodes       []string
}

var errLayout = errors.New("cluster: a node named no slots, or named them wrongly")

// fetchLayout asks node, through its pool, who serves each slot.
func fetchLayout(ctx context.Context, pool redigo.Pool, node string) ([]slotRange, error) {
	conn, err := redigo.Borrow(ctx, pool)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	rows, err := redis.Values(redis.DoContext(conn, ctx, "CLUSTER", "SLOTS"))
	if err != nil {
		return nil, err
	}
	if len(rows) == 0 {
		return nil, errLayout
	}
	ranges := make([]slotRange, len(rows))
	for i, row := range rows {
		s := &ranges[i]
		cells, _ := row.([]any)
		servers, err := redis.Scan(cells, &s.first, &s.last)
		if err != nil || s.first < 0 || s.last >= redisc.HashSlots || len(servers) == 0 {
			return nil, errLayout
		}
		for _, server := range servers {
			var host string
			var port int
			fields, _ := server.([]any)
			if _, err := redis.Scan(fields, &host, &port); err != nil {
				return nil, errLayout
			}
			s.nodes = append(s.nodes, address(host+":"+strconv.Itoa(port), node))
		}
	}
	return ranges, nil
}

// address makes a node's "host:port" fit to dial. Redis writes IPv6 without
// brackets, and leaves out a host that is that of the node that was asked.
func address(announced, asked string) string {
	colon := strings.LastIndexByte(announced, ':')
	askedHost, _, _ := net.SplitHostPort(asked)
	host := strings.Trim(announced[:max(colon, 0)], "[]")
	port := announced[colon+1:]
	return net.JoinHostPort(cmp.Or(host, askedHost), port)
}

package main

import (
	"bytes"
	"log"
	"net"
	"regexp"
	"strconv"
	"time"

	"github.com/gomodule/redigo/redis"

	"github.com/limiter/limiter/internal/redistest"
)

// A topology is where a race keeps its counters.
type topology int

const (
	single    topology = iota // a server for each contender
	sharded                   // the same, but our pool is marked Sharded, as it would be behind a proxy
	clustered                 // one Cluster of three masters, shared by the contenders
	inMemory                  // no server
)

func (t topology) String() string { return [...]string{"Redis", "Sharded", "Cluster", "Memory"}[t] }

// A target is what a contender connects to.
type target struct {
	topology topology
	addr     string
}

// servers are the Redis processes behind a target.
type servers []*redistest.Server

// info returns the sum of a number in a section of INFO, over all the servers.
func (all servers) info(section, field string) (sum float64) {
	for _, server := range all {
		text := server.Do("INFO", section).([]byte)
		if found := regexp.MustCompile(`\n` + field + `([\d.]+)`).FindSubmatch(text); found != nil {
			sum += must(strconv.ParseFloat(string(found[1]), 64))
		}
	}
	return sum
}

func (all servers) cpuSeconds() (sum float64) {
	for _, server := range all {
		sum += server.CPUSeconds()
	}
	return sum
}

func (all servers) flush() {
	for _, server := range all {
		server.Do("FLUSHALL", "SYNC")
	}
}

// A sharedCluster serves every race that needs one, because a Cluster takes seconds to form.
type sharedCluster struct {
	scope   *scope
	masters servers
}

func (c *sharedCluster) start() servers {
	const masters, slots = 3, 16384
	if c.masters != nil {
		return c.masters
	}
	for i := range masters {
		node := redistest.Start(c.scope, "--cluster-enabled", "yes")
		args := redis.Args{"ADDSLOTS"}
		for slot := i * slots / masters; slot < (i+1)*slots/masters; slot++ {
			args = args.Add(slot)
		}
		node.Do("CLUSTER", args...)
		for _, other := range c.masters {
			host, port, _ := net.SplitHostPort(other.Addr)
			node.Do("CLUSTER", "MEET", host, port)
		}
		c.masters = append(c.masters, node)
	}
	for _, node := range c.masters {
		waitUntil("the Cluster has formed", func() bool { return bytes.Contains(node.Do("CLUSTER", "INFO").([]byte), []byte("cluster_state:ok")) })
	}
	return c.masters
}

func waitUntil(what string, holds func() bool) {
	for began := time.Now(); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Since(began) > time.Minute {
			log.Panicf("timed out waiting until %s", what)
		}
	}
}

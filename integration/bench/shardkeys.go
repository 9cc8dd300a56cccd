package main

import (
	"hash/crc32"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/limiter/limiter"
)

// shardKeyRaces returns the races of WithShardKey, on a Cluster.
func shardKeyRaces(subjects []string) (all []race) {
	add := func(name string, l load, set setup, shardKey func(string) string, peers []contender) {
		l.topology = clustered
		with := variant("limiter, with shard keys", set, limiter.WithShardKey(shardKey))
		all = append(all, race{name: "Cluster, " + name, load: l, contenders: slices.Concat(with, variant("limiter", set), peers)})
	}
	add("a tenant's 12 requests and their refund", load{callers: 64, subjects: subjects[:min(len(subjects), 1000)]}, setup{policy: "tenant"}, organisationOf, nil)

	grouped := load{callers: 512, subjects: subjects, headline: true}
	add("16 shard keys, Window", grouped, setup{policy: "window"}, oneOf16, ulules(1, []time.Duration{time.Hour}, pipelined))
	add("16 shard keys, two limits", grouped, setup{policy: "daily and window"}, oneOf16, ulules(1, []time.Duration{time.Hour, day}, pipelined))
	add("16 shard keys, Bucket", grouped, setup{policy: "bucket", bucket: callBucket}, oneOf16, redisRates(callBucket, pipelined))
	return all
}

func organisationOf(subject string) string {
	organisation, _, _ := strings.Cut(subject, "/")
	return organisation
}

func oneOf16(subject string) string {
	return strconv.Itoa(int(crc32.ChecksumIEEE([]byte(subject)) % 16))
}

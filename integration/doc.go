// Package integration tests limiter against real servers, which it starts on
// loopback: faults, Cluster, Sentinel, and installation.
//
// $REDIS_SERVER names the server's binary. Run with -v to see recovery times.
package integration

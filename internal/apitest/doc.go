// Package apitest has the tests of the whole public API that belong to no one
// source file: the model, the parity of the stores, outages, shards, the storage
// format and the docs.
package apitest

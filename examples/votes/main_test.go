package main

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter/embedded"
)

func TestAnAddressHasThreeVotesEachDay(t *testing.T) {
	server, err := embedded.StartAt(time.Date(2026, 1, 15, 15, 59, 0, 0, time.UTC)) // 23:59 in Shanghai
	require.NoError(t, err)
	defer server.Close()
	poll, err := newPoll(server.Pool())
	require.NoError(t, err)
	vote := func(ip, choice string) string {
		r, w := httptest.NewRequest(http.MethodPost, "/vote/"+choice, nil), httptest.NewRecorder()
		r.RemoteAddr = ip + ":1234"
		poll.ServeHTTP(w, r)
		return w.Body.String()
	}

	assert.Contains(t, vote("192.0.2.1", "milk"), "not found")
	assert.Equal(t, "tea: 1\n", vote("192.0.2.1", "tea"))
	assert.Equal(t, "tea: 2\n", vote("192.0.2.1", "tea"))
	assert.Equal(t, "coffee: 1\n", vote("192.0.2.1", "coffee"))
	assert.Equal(t, "Too Many Requests\n", vote("192.0.2.1", "tea"))
	assert.Equal(t, "tea: 3\n", vote("192.0.2.2", "tea"))
	server.Advance(time.Minute)
	assert.Equal(t, "tea: 4\n", vote("192.0.2.1", "tea"))
}

package main

import (
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/limiter/limiter"
)

func block(r *http.Request, t *tenant) error {
	d, err := time.ParseDuration(r.URL.Query().Get("for"))
	if err != nil {
		return fmt.Errorf(`%w: "for" must be a duration, such as 10m`, limiter.ErrInvalid)
	}
	return t.requests.Block(r.Context(), t.name, d)
}

func unblock(r *http.Request, t *tenant) error { return t.requests.Unblock(r.Context(), t.name) }

func (g *gateway) adminHandler(action func(*http.Request, *tenant) error) gin.HandlerFunc {
	return func(c *gin.Context) {
		t := g.byName[c.Param("tenant")]
		if t == nil {
			fail(c, http.StatusNotFound, "no such tenant")
			return
		}
		switch err := action(c.Request, t); {
		case errors.Is(err, limiter.ErrInvalid):
			fail(c, http.StatusBadRequest, err.Error())
		case err != nil:
			fail(c, http.StatusServiceUnavailable, err.Error())
		default:
			c.Status(http.StatusNoContent)
		}
	}
}

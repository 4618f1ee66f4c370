// Package guard gets or loads through Guard, on go-redis.
package guard

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"
)

var (
	ErrNotFound    = errors.New("no such row")           // a Loader returns it too
	ErrUnavailable = errors.New("no value and no lease") // wrapped with the server's reason
)

type Loader func(context.Context) (string, error)

// GetOrLoad asks until ctx ends, so give ctx a deadline.
func GetOrLoad(ctx context.Context, cache redis.UniversalClient, key string, load Loader) (string, error) {
	for {
		// No WAIT: callers waiting for one slow key would take the whole pool.
		reply, err := cache.Do(ctx, "GUARD.GET", key, "BIND").Slice()
		if err != nil {
			return "", err
		}
		switch reply[0] {
		case "hit", "stale":
			return reply[1].(string), nil
		case "null":
			return "", ErrNotFound
		case "lease":
			return fill(ctx, cache, key, reply[1], load)
		case "refresh":
			go fill(context.WithoutCancel(ctx), cache, key, reply[2], load)
			return reply[1].(string), nil
		}
		if reply[2] == "failed" || reply[2] == "breaker" {
			return "", fmt.Errorf("%w: %s", ErrUnavailable, reply[2])
		}
		select {
		case <-ctx.Done():
			return "", fmt.Errorf("%w: %s: %w", ErrUnavailable, reply[2], ctx.Err())
		case <-time.After(time.Duration(reply[1].(int64)) * time.Millisecond):
		}
	}
}

func fill(ctx context.Context, cache redis.UniversalClient, key string, token any, load Loader) (string, error) {
	// A panic or a cancelled caller hands the lease on. A refused fill (OOM) still returns the row.
	end := []any{"GUARD.RELEASE", key, token}
	defer func() { cache.Do(context.WithoutCancel(ctx), end...) }()
	value, err := load(ctx)
	switch {
	case err == nil:
		end = []any{"GUARD.SETJ", key, value, "LEASE", token}
	case errors.Is(err, ErrNotFound):
		end = []any{"GUARD.SETNULL", key, "LEASE", token}
	case !errors.Is(err, context.Canceled):
		end = []any{"GUARD.FAIL", key, token}
	}
	return value, err
}

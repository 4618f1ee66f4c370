package main

import (
	"context"
	"time"

	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidisaside"
)

type aside struct{ client rueidisaside.CacheAsideClient }

func newAside(address string) aside {
	connection := rueidis.ClientOption{InitAddress: []string{address}}
	return aside{must(rueidisaside.NewClient(rueidisaside.ClientOption{ClientOption: connection}))}
}

func (a aside) read(key string, ttl time.Duration, load func() (string, error)) (string, error) {
	return a.client.Get(ctx, ttl, key, func(context.Context, string) (string, error) { return load() })
}

func (a aside) invalidate(key string) error { return a.client.Del(ctx, key) }

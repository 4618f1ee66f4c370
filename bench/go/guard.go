package main

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/redis/go-redis/v9"

	"redis-guard.example/guard"
)

type guarded struct{ guard *guard.Guard }

func newGuarded(address string) guarded {
	config := guard.Config{Defaults: []guard.Option{guard.Jitter(0)}}
	options := &redis.UniversalOptions{Addrs: []string{address}, MasterName: os.Getenv("BENCH_SENTINEL")}
	return guarded{must(guard.New(redis.NewUniversalClient(options), config))}
}

func (g guarded) read(key string, ttl time.Duration, load func() (string, error)) (string, error) {
	return guard.GetOrLoad(ctx, g.guard, key, func(context.Context) (string, error) { return load() }, guard.TTL(ttl))
}

func (g guarded) readMany(o *origin, ids []int64) (int, error) {
	rows, err := guard.GetOrLoadMany(ctx, g.guard, ids, o.key, func(_ context.Context, ids []int64) (map[int64]string, error) {
		rows := map[int64]string{}
		for _, id := range ids {
			rows[id] = must(o.load(id))
		}
		return rows, nil
	}, guard.TTL(o.ttl))
	return len(rows), err
}

func (g guarded) invalidate(key string) error { return g.guard.Invalidate(ctx, key) }

// plain is the baseline on the same driver. It takes a string as it comes, with no decoding.
type plain struct{ client *redis.Client }

func newPlain(address string) plain { return plain{redis.NewClient(&redis.Options{Addr: address})} }

func (p plain) read(key string, ttl time.Duration, load func() (string, error)) (string, error) {
	value, err := p.client.Get(ctx, key).Result()
	if errors.Is(err, redis.Nil) {
		if value, err = load(); err == nil {
			err = p.client.Set(ctx, key, value, ttl).Err()
		}
	}
	return value, err
}

func (p plain) readMany(o *origin, ids []int64) (int, error) {
	keys := make([]string, len(ids))
	for i, id := range ids {
		keys[i] = o.key(id)
	}
	values, err := p.client.MGet(ctx, keys...).Result()
	rows := make(map[int64]string, len(ids))
	for i, value := range values {
		row, found := value.(string)
		if !found {
			row = must(o.read(p, ids[i]))
		}
		rows[ids[i]] = row
	}
	return len(rows), err
}

func (p plain) invalidate(key string) error { return p.client.Del(ctx, key).Err() }

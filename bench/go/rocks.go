package main

import (
	"crypto/rand"
	_ "embed"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/singleflight"
)

// The defaults of rockscache 0.1.1.
const (
	lockSeconds    = 3
	poll           = 100 * time.Millisecond
	oldValueLinger = 10
	absenceTTL     = time.Minute
)

var (
	//go:embed read.lua
	readSource string
	//go:embed fill.lua
	fillSource string
	//go:embed invalidate.lua
	invalidateSource string

	readScript       = redis.NewScript(readSource)
	fillScript       = redis.NewScript(fillSource)
	invalidateScript = redis.NewScript(invalidateSource)
)

// rocks sends what rockscache sends when its loads succeed. It is a reproduction, not that library.
type rocks struct {
	redis   *redis.Client
	strong  bool
	flights singleflight.Group
}

func newRocks(address string, strong bool) *rocks {
	return &rocks{redis: redis.NewClient(&redis.Options{Addr: address}), strong: strong}
}

func (r *rocks) read(key string, ttl time.Duration, load func() (string, error)) (string, error) {
	value, err, _ := r.flights.Do(key, func() (any, error) { return r.readAlone(key, ttl, load) })
	return value.(string), err
}

func (r *rocks) readAlone(key string, ttl time.Duration, load func() (string, error)) (string, error) {
	for owner := rand.Text()[:22]; ; time.Sleep(poll) {
		now := time.Now().Unix()
		reply, err := readScript.Run(ctx, r.redis, []string{key}, now, now+lockSeconds, owner).Slice()
		if err != nil {
			return "", err
		}
		value, present := reply[0].(string)
		won, current := reply[1] == "LOCKED", reply[1] == nil
		// Unless it is strong, it serves an invalidated value until the reload is done.
		usable := current || present && !r.strong
		switch {
		case won && usable:
			go r.fill(key, owner, ttl, load)
			return value, nil
		case won:
			return r.fill(key, owner, ttl, load)
		case usable:
			return value, nil
		}
	}
}

func (r *rocks) fill(key, owner string, ttl time.Duration, load func() (string, error)) (string, error) {
	value, err := load()
	if err != nil {
		return "", err
	}
	if value == "" {
		ttl = absenceTTL
	}
	return value, r.run(fillScript, key, value, owner, int(ttl.Seconds()))
}

func (r *rocks) invalidate(key string) error { return r.run(invalidateScript, key, oldValueLinger) }

func (r *rocks) run(script *redis.Script, key string, arguments ...any) error {
	if err := script.Run(ctx, r.redis, []string{key}, arguments...).Err(); !errors.Is(err, redis.Nil) {
		return err
	}
	return nil
}

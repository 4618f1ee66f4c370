// The adapter for the conformance suite, whose README describes the protocol.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"log"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"redis-guard.example/guard"
)

const (
	prefix      = "guard:items:"
	pendingKeys = 1000
)

type line struct {
	ID, Client, Load, Call int64
	Op, Key, Throw         string
	Context                *string
	Keys                   []string
	Rows                   map[string]string
	Tags                   json.RawMessage

	Topology, Service, Username, Password string
	Nodes                                 []string
	Database                              int
	OutageLoads                           int    `json:"outage_loads"`
	Timeout                               int64  `json:"timeout_ms"`
	Deadline                              *int64 `json:"deadline_ms"`
	Wait                                  *int64 `json:"wait_ms"`
	LoadTimeout                           *int64 `json:"load_timeout_ms"`
	TTL                                   *int64 `json:"ttl_ms"`
	Stale                                 *int64 `json:"stale_ms"`
	Hold                                  *int64 `json:"hold_ms"`
	Lag                                   *int64 `json:"lag_ms"`
}

type client struct {
	*guard.Guard
	redis redis.UniversalClient
}

type running struct {
	ctx   context.Context
	ended chan line
}

type ambient struct{}

var (
	clients, cancels, loaders sync.Map
	loads                     atomic.Int64
	writing                   sync.Mutex

	errFailure, errAnswer = errors.New("the origin failed"), errors.New("not allowed")
)

func say(message map[string]any) {
	writing.Lock()
	defer writing.Unlock()
	if err := json.NewEncoder(os.Stdout).Encode(message); err != nil {
		log.Fatal(err)
	}
}

func main() {
	say(map[string]any{"features": []string{"cancel", "context"}, "pending_keys": pendingKeys})
	for input := json.NewDecoder(os.Stdin); input.More(); {
		var l line
		if err := input.Decode(&l); err != nil {
			log.Fatal(err)
		}
		ctx := context.Background()
		if l.Load != 0 {
			loader, ok := loaders.Load(l.Load)
			if !ok {
				continue
			}
			if l.Op == "" {
				loaders.Delete(l.Load)
				loader.(running).ended <- l
				continue
			}
			ctx = loader.(running).ctx
		}
		ctx, cancel := context.WithCancel(ctx)
		cancels.Store(l.ID, cancel)
		go func() {
			defer cancels.Delete(l.ID)
			defer cancel()
			say(reply(ctx, l))
		}()
	}
}

func reply(ctx context.Context, l line) (message map[string]any) {
	defer func() {
		if cause := recover(); cause == errFailure {
			message = map[string]any{"id": l.ID, "error": "thrown", "message": "panic"}
		} else if cause != nil {
			panic(cause)
		}
	}()
	result, err := serve(ctx, l)
	if err == nil {
		return map[string]any{"id": l.ID, "result": result}
	}
	message = map[string]any{"id": l.ID, "error": "other", "message": err.Error()}
	if unavailable, ok := errors.AsType[*guard.UnavailableError](err); ok {
		message["error"], message["reason"] = "unavailable", unavailable.Reason
	} else if errors.Is(err, errFailure) || errors.Is(err, errAnswer) {
		message["error"] = "thrown"
	} else if ctx.Err() != nil || l.Deadline != nil && errors.Is(err, context.DeadlineExceeded) {
		message["error"] = "cancelled"
	}
	return message
}

func serve(ctx context.Context, l line) (any, error) {
	if l.Op == "open" {
		return prefix, open(l)
	}
	found, ok := clients.Load(l.Client)
	if !ok {
		return nil, guard.ErrClosed
	}
	c := found.(client)
	if l.Deadline != nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, ms(*l.Deadline))
		defer cancel()
	}
	ctx = context.WithValue(ctx, ambient{}, l.Context)
	switch l.Op {
	case "get":
		value, err := guard.GetOrLoad(ctx, c.Guard, l.Key, func(ctx context.Context) (string, error) {
			rows, err := load(ctx, l.ID, []string{l.Key})
			if row, ok := rows[l.Key]; ok || err != nil {
				return row, err
			}
			return "", guard.ErrNotFound
		})
		if errors.Is(err, guard.ErrNotFound) {
			return nil, nil
		}
		return value, err
	case "get_many":
		return guard.GetOrLoadMany(ctx, c.Guard, l.Keys, func(key string) string { return key },
			func(ctx context.Context, keys []string) (map[string]string, error) { return load(ctx, l.ID, keys) })
	case "invalidate":
		return nil, c.Invalidate(ctx, l.Keys...)
	case "purge":
		var tags []string
		if err := json.Unmarshal(l.Tags, &tags); err != nil {
			return nil, err
		}
		return nil, c.PurgeTags(ctx, tags...)
	case "clear":
		return nil, c.PurgePrefix(ctx, "")
	case "cancel":
		if cancel, ok := cancels.Load(l.Call); ok {
			cancel.(context.CancelFunc)()
		}
		return nil, nil
	case "close":
		clients.Delete(l.Client)
		ctx, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
		defer cancel()
		_ = c.Close(ctx) // some scenarios end with Redis down
		return nil, c.redis.Close()
	}
	return nil, errors.New("unknown op " + l.Op)
}

func ms(n int64) time.Duration { return time.Duration(n) * time.Millisecond }

func open(l line) error {
	options := &redis.UniversalOptions{
		Addrs: l.Nodes, IsClusterMode: l.Topology == "cluster", ReadTimeout: ms(l.Timeout),
		Username: l.Username, Password: l.Password, DB: l.Database,
	}
	if l.Topology == "sentinel" {
		options.MasterName = l.Service
	}
	// Replica reads must make no difference. Under Sentinel they give a ClusterClient.
	options.RouteRandomly = options.IsClusterMode || slices.Contains(os.Args, "--sentinel-replica-reads")
	config := guard.Config{Prefix: prefix, Timeout: ms(l.Timeout), OutageLoads: l.OutageLoads, PendingKeys: pendingKeys}
	if l.OutageLoads == 0 {
		config.OutageLoads = -1
	}
	config.Defaults = []guard.Option{guard.FailureIf(func(err error) bool { return !errors.Is(err, errAnswer) })}
	for given, option := range map[*int64]func(time.Duration) guard.Option{
		l.Wait: guard.Wait, l.LoadTimeout: guard.LoadTimeout, l.TTL: guard.TTL,
		l.Stale: guard.Stale, l.Hold: guard.Hold, l.Lag: guard.Lag,
	} {
		if given != nil {
			config.Defaults = append(config.Defaults, option(ms(*given)))
		}
	}
	driver := redis.NewUniversalClient(options)
	g, err := guard.New(driver, config)
	if err == nil {
		clients.Store(l.Client, client{g, driver})
	}
	return err
}

func load(ctx context.Context, call int64, keys []string) (map[string]string, error) {
	id, ended := loads.Add(1), make(chan line, 1)
	loaders.Store(id, running{ctx, ended})
	defer loaders.Delete(id)
	say(map[string]any{"load": id, "call": call, "keys": keys, "context": ctx.Value(ambient{})})
	var l line
	select {
	case l = <-ended:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	switch l.Throw {
	case "failure":
		return nil, errFailure
	case "answer":
		return nil, errAnswer
	case "panic":
		panic(errFailure)
	}
	var tags map[string][]string
	if err := json.Unmarshal(l.Tags, &tags); err != nil {
		return nil, err
	}
	for _, key := range keys {
		guard.TagKey(ctx, key, tags[key]...)
	}
	return l.Rows, nil
}

// Package guard reads through a Redis or Valkey server that has the Guard module. The server
// decides who loads a missing key. This package keeps that caller's lease, sees that invalidations
// last, and spares the origin while Redis is down.
package guard

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// Config holds the settings of a [Guard]. Its zero value is ready to use.
type Config struct {
	// Prefix starts every key and tag.
	Prefix string
	// Timeout is how long a primary may be silent before it counts as down. The default is 500 ms.
	Timeout time.Duration
	// OutageLoads caps the loads at once while Redis is down. The default is 8; -1 allows none.
	OutageLoads int
	// PendingKeys is how many failed invalidations are kept before their prefixes are purged
	// instead. The default is 100,000.
	PendingKeys int
	// Defaults apply to every read, before its own options.
	Defaults []Option
	// OnEvent is the hook for metrics. It is called from many goroutines, and must not block.
	OnEvent func(Event)
	// Logger gets each kind of error that has no caller to go to, at most once in ten seconds.
	// The default is [slog.Default].
	Logger *slog.Logger
}

// An Event is something to count.
type Event struct {
	// Kind is the server's answer for a key ("hit", "null", "stale", "refresh", "lease", "wait" or
	// "retry"), "unguarded" for a key read without Redis, "load" for a call of a loader, or "error".
	Kind string
	// Key is the full key, or the first of a batch's load. Some errors have none.
	Key      string
	Duration time.Duration // of a load
	Err      error
}

// A Guard is safe for concurrent use. Make one for each Redis client.
type Guard struct {
	config   Config
	defaults settings
	servers  servers
	inbox    inbox
	debts    debts
	outage   outage
	logged   sync.Map // the last time for each message

	life    context.Context
	stop    context.CancelFunc
	closing sync.RWMutex
	running sync.WaitGroup
}

// New returns a Guard on the servers of a client from [redis.NewClient], [redis.NewFailoverClient]
// or [redis.NewClusterClient]. It does not wait for Redis, which may be down.
func New(client redis.UniversalClient, config Config) (*Guard, error) {
	if config.Timeout < 0 || config.PendingKeys < 0 {
		return nil, errors.New("guard: Config.Timeout and Config.PendingKeys cannot be negative")
	}
	config.Timeout = cmp.Or(config.Timeout, 500*time.Millisecond)
	config.OutageLoads = max(cmp.Or(config.OutageLoads, defaultOutageLoads), 0)
	config.PendingKeys = cmp.Or(config.PendingKeys, 100_000)
	defaults, err := builtIn.with(config.Defaults)
	if err != nil {
		return nil, err
	}
	g := &Guard{config: config, defaults: defaults}
	g.inbox = inbox{name: rand.Text(), boxes: map[string]*mailbox{}}
	g.outage = outage{rounds: map[string]*round{}}
	g.debts = debts{owed: g.newBacklog(config.PendingKeys), due: make(signal, 1)}
	g.servers = servers{g: g, nodes: map[string]*node{}, doubt: make(signal, 1), known: make(chan struct{})}
	switch client := client.(type) {
	case *redis.Client:
		g.servers.single = client
	case *redis.ClusterClient:
		g.servers.cluster = client
	case *redis.Ring:
		return nil, errors.New("guard: a Ring moves the keys of a shard that is down, so their invalidations " +
			"would be lost: use a ClusterClient, or one Guard for each shard's own Client")
	}
	if g.servers.single == nil && g.servers.cluster == nil {
		return nil, fmt.Errorf("guard: client is nil or an unsupported %T: pass the result of "+
			"redis.NewClient, NewFailoverClient or NewClusterClient itself", client)
	}
	g.life, g.stop = context.WithCancel(context.Background())
	g.spawn(g.servers.watch)
	g.spawn(g.payDebts)
	return g, nil
}

// Close waits for pending invalidations, cancels the refreshes, closes the Guard's connections and
// waits for its goroutines, for as long as ctx allows. It leaves the Redis client open.
func (g *Guard) Close(ctx context.Context) error {
	g.debts.due.raise()
	for g.debts.owing.Load() && g.life.Err() == nil && sleep(ctx, 10*time.Millisecond) {
	}
	g.closing.Lock()
	g.stop()
	g.closing.Unlock()
	ended := make(chan struct{})
	go func() {
		g.running.Wait()
		close(ended)
	}()
	var err error
	select {
	case <-ended:
	case <-ctx.Done():
		err = ctx.Err()
	}
	if g.debts.owing.Load() {
		return errors.New("guard: closed with invalidations that Redis never acknowledged")
	}
	return err
}

func (g *Guard) closed() error {
	if g.life.Err() != nil {
		return ErrClosed
	}
	return nil
}

// spawn runs work in a goroutine that Close waits for, unless the Guard is closed.
func (g *Guard) spawn(work func()) {
	g.closing.RLock()
	defer g.closing.RUnlock()
	if g.life.Err() == nil {
		g.running.Go(work)
	}
}

func (g *Guard) emit(event Event) {
	if g.config.OnEvent == nil {
		return
	}
	defer func() {
		if cause := recover(); cause != nil {
			g.log("OnEvent panicked", event.Key, fmt.Errorf("%v", cause))
		}
	}()
	g.config.OnEvent(event)
}

func (g *Guard) report(message, key string, err error) {
	if g.life.Err() == nil {
		g.emit(Event{Kind: "error", Key: key, Err: fmt.Errorf("%s: %w", message, err)})
		g.log(message, key, err)
	}
}

func (g *Guard) log(message, key string, err error) {
	if last, ok := g.logged.Load(message); !ok || time.Since(last.(time.Time)) > 10*time.Second {
		g.logged.Store(message, time.Now())
		cmp.Or(g.config.Logger, slog.Default()).Warn("guard: "+message, "key", key, "error", err)
	}
}

// A signal wakes one goroutine, now or when it next waits. Its capacity is 1.
type signal chan struct{}

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// wait ends at the signal or after d, and says whether ctx is still live. The signal may be nil.
func (s signal) wait(ctx context.Context, d time.Duration) bool {
	select {
	case <-s:
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

func sleep(ctx context.Context, d time.Duration) bool { return signal(nil).wait(ctx, d) }

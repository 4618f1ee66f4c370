package guard_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"redis-guard.example/guard"
)

func TestErrNoRowsIsCachedAsNoSuchRow(t *testing.T) {
	s, loads := start(t), 0
	for range 2 {
		_, err := guard.GetOrLoad(s.ctx, s.guard, "k", func(context.Context) (int, error) {
			loads++
			return 0, fmt.Errorf("user 7: %w", sql.ErrNoRows)
		})
		s.expect(errors.Is(err, guard.ErrNotFound) && errors.Is(err, sql.ErrNoRows), true)
	}
	s.expect(loads, 1)
}

func TestWaitersAreServedHoweverTheirLoaderLeaves(t *testing.T) {
	for name, leave := range map[string]func(cancel func(), served <-chan struct{}){
		"a panic":                       func(func(), <-chan struct{}) { panic("boom") },
		"Goexit":                        func(func(), <-chan struct{}) { runtime.Goexit() },
		"a cancellation that it misses": func(cancel func(), served <-chan struct{}) { cancel(); <-served },
	} {
		t.Run(name, func(t *testing.T) {
			s, served := start(t), make(chan struct{})
			ctx, cancel := context.WithCancel(s.ctx)
			defer cancel()
			var holder, waiters sync.WaitGroup
			holder.Go(func() {
				defer func() { s.expect(recover() == "boom", name == "a panic") }()
				_, _ = guard.GetOrLoad(ctx, s.guard, "k", func(context.Context) (int, error) {
					s.waitFor("guard_waiters", 50)
					leave(cancel, served)
					return 0, errors.New("too late")
				})
			})
			s.waitFor("guard_loading", 1)
			for range 50 {
				waiters.Go(func() { s.expect(get(s, "k", 2), 2) })
			}
			waiters.Wait()
			close(served)
			holder.Wait()
			s.waitFor("guard_failures", 0)
		})
	}
}

func TestRowsLoadedAfterTheContextEndedAreNotCached(t *testing.T) {
	s := start(t)
	ctx, cancel := context.WithCancel(s.ctx)
	s.expect(must(guard.GetOrLoad(ctx, s.guard, "k", func(context.Context) (string, error) {
		cancel()
		return "half the rows", nil
	})), "half the rows")
	s.expect(get(s, "k", "all the rows"), "all the rows")
	s.waitFor("guard_fenced", 0)
}

func TestAPageBuiltFromALoadThatWasCutShortIsNotCached(t *testing.T) {
	s := start(t)
	must(guard.GetOrLoad(s.ctx, s.guard, "page", func(ctx context.Context) (string, error) {
		return guard.GetOrLoad(ctx, s.guard, "rows", func(ctx context.Context) (string, error) {
			<-ctx.Done()
			return "half the rows", nil
		}, guard.LoadTimeout(time.Millisecond))
	}))
	s.expect(get(s, "page", "all the rows"), "all the rows")
}

func TestEachDepthHasItsOwnCapInAnOutage(t *testing.T) {
	s := start(t)
	s.socket += "-missing"
	g := must(guard.New(s.client(redis.Options{}), guard.Config{OutageLoads: 1, Logger: slog.New(slog.DiscardHandler)}))
	defer g.Close(s.ctx)
	var nest func(ctx context.Context, depth int) (int, error)
	nest = func(outer context.Context, depth int) (int, error) {
		return guard.GetOrLoad(outer, g, fmt.Sprint(depth), func(inner context.Context) (int, error) {
			_, err := guard.GetOrLoad(outer, g, "another at this depth", giving(0))
			s.expectError(err, "unavailable: outage")
			if depth == 3 {
				return depth, nil
			}
			return nest(inner, depth+1)
		})
	}
	s.expect(must(nest(s.ctx, 0)), 3)
}

// stale caches 1, which the next read refreshes.
func stale(s *stage) {
	get(s, "k", 1, guard.Stale(time.Hour))
	must(s.redis.Do(s.ctx, "GUARD.SOFTDEL", "k").Result())
}

func TestARefreshThatCallsGoexitIsReportedAndEndsItsLease(t *testing.T) {
	s := start(t)
	stale(s)
	s.expect(must(guard.GetOrLoad(s.ctx, s.guard, "k", func(context.Context) (int, error) {
		runtime.Goexit()
		return 0, nil
	})), 1)
	s.until("a report", func() bool { return s.reported("Goexit") })
	s.until("another refresh", func() bool { return get(s, "k", 2) == 2 })
}

func TestCloseEndsEveryGoroutineAndLeavesTheClientOpen(t *testing.T) {
	s := start(t)
	stale(s)
	must(guard.GetOrLoad(s.ctx, s.guard, "k", func(ctx context.Context) (int, error) {
		<-ctx.Done()
		return 0, ctx.Err()
	}))
	must(s.redis.Do(s.ctx, "GUARD.GET", "leased", "HOLD", "1h").Result())
	waiter := make(chan error)
	go func() {
		_, err := guard.GetOrLoad(s.ctx, s.guard, "leased", giving(1))
		waiter <- err
	}()
	s.waitFor("guard_listeners", 1)

	s.expect(s.guard.Close(s.ctx), nil)
	s.expect(<-waiter, guard.ErrClosed)
	s.expect(s.guard.Invalidate(s.ctx, "k"), guard.ErrClosed)
	s.expect(s.guard.Close(s.ctx), nil)
	s.waitFor("connected_clients", 1)
	s.until("the goroutines to end", func() bool {
		stacks := make([]byte, 1<<20)
		return !strings.Contains(string(stacks[:runtime.Stack(stacks, true)]), "example/guard.")
	})
}

func TestCloseSaysWhenAnInvalidationIsLost(t *testing.T) {
	s := start(t)
	s.redis.ConfigSet(s.ctx, "min-replicas-to-write", "1")
	s.expect(errors.Is(s.guard.Invalidate(s.ctx, "k"), guard.ErrPending), true)
	ctx, cancel := context.WithTimeout(s.ctx, time.Millisecond)
	defer cancel()
	s.expectError(s.guard.Close(ctx), "never acknowledged")
}

func TestAnInvalidationOutlivesItsContext(t *testing.T) {
	s := start(t)
	get(s, "k", 1)
	ctx, cancel := context.WithCancel(s.ctx)
	cancel()
	s.expect(s.guard.Invalidate(ctx, "k"), nil)
	s.expect(get(s, "k", 2), 2)
}

func TestThePoolsSettingsCannotEndALease(t *testing.T) {
	s := start(t)
	client := s.client(redis.Options{PoolSize: 1, ConnMaxLifetime: 1, ConnMaxIdleTime: 1, ReadTimeout: 1, DB: 3})
	s.guard = s.open(client)
	var waiter sync.WaitGroup
	must(guard.GetOrLoad(s.ctx, s.guard, "k", func(context.Context) (int, error) {
		waiter.Go(func() { s.expect(get(s, "k", 2), 1) })
		s.waitFor("guard_waiters", 1)
		for n := range 20 {
			get(s, fmt.Sprint(n), n)
		}
		return 1, nil
	}))
	waiter.Wait()
	s.waitFor("guard_lapses", 0)
	s.expect(s.client(redis.Options{DB: 3}).Exists(s.ctx, "k").Val(), int64(1))
}

func TestALoaderThatOutlastsItsTimeoutIsUnavailable(t *testing.T) {
	s := start(t)
	_, err := guard.GetOrLoad(s.ctx, s.guard, "k", func(ctx context.Context) (int, error) {
		<-ctx.Done()
		return 0, ctx.Err()
	}, guard.LoadTimeout(time.Millisecond))
	s.expect(errors.Is(err, guard.ErrUnavailable), true)
	s.waitFor("guard_failures", 1)
}

func TestAZeroBeatsThePolicyAndWhatIsUnsetDoesNot(t *testing.T) {
	s := start(t)
	must(s.redis.Do(s.ctx, "GUARD.POLICY", "SET", "", "TTL", "1h", "JITTER", "0", "STALE", "2h", "NULLTTL", "3h").Result())
	usableHours := func(key string, found error, options ...guard.Option) int64 {
		_, _ = guard.GetOrLoad(s.ctx, s.guard, key, func(context.Context) (int, error) { return 1, found }, options...)
		ms := must(s.redis.Do(s.ctx, "GUARD.EXPLAIN", key).Result()).(map[any]any)["usable_ms"].(int64)
		return int64((time.Duration(ms) * time.Millisecond).Round(time.Hour).Hours())
	}
	s.expect(usableHours("unset", nil), int64(3))
	s.expect(usableHours("zero", nil, guard.Stale(0), guard.Jitter(0), guard.Ahead(0), guard.Lag(0)), int64(1))
	s.expect(usableHours("null", guard.ErrNotFound), int64(3))
	s.expect(usableHours("own null", guard.ErrNotFound, guard.NullTTL(5*time.Hour)), int64(5))
}

func TestEveryWayToTagIsPurged(t *testing.T) {
	s := start(t)
	for _, tag := range []string{"option", "loader", "mistyped"} {
		must(guard.GetOrLoad(s.ctx, s.guard, tag, func(ctx context.Context) (int, error) {
			guard.Tag(ctx, "loader")
			guard.TagKey(ctx, "no such key", "mistyped")
			return 1, nil
		}, guard.Tags("option")))
		s.expect(get(s, tag, 2), 1)
		s.expect(s.guard.PurgeTags(s.ctx, tag), nil)
		s.expect(get(s, tag, 2), 2)
	}
}

func TestTheHookSeesEachAnswerAndCannotBreakARead(t *testing.T) {
	s := start(t)
	var kinds []string
	s.guard = must(guard.New(s.redis, guard.Config{Timeout: patience, OnEvent: func(event guard.Event) {
		kinds = append(kinds, event.Kind)
		panic("a broken hook")
	}}))
	s.expect(get(s, "k", 1)+get(s, "k", 2), 2)
	s.expect(s.guard.Close(s.ctx), nil)
	s.expect(fmt.Sprint(kinds), "[lease load hit]")
}

func TestAWrongSetupSaysWhatToDo(t *testing.T) {
	s := startWith(t)
	read := func(g *guard.Guard, options ...guard.Option) error {
		_, err := guard.GetOrLoad(s.ctx, g, "k", giving(1), options...)
		return err
	}
	s.expect(strings.Count(read(s.guard).Error(), "loadmodule"), 1)
	s.until("a report", func() bool { return s.reported("Redis cannot be used") })
	s.expectError(s.guard.Invalidate(s.ctx, "k"), "loadmodule")
	s.expectError(read(s.guard, guard.TTL(600)), "TTL is 600ns")
	s.expectError(read(s.guard, guard.TTL(time.Second), guard.Ahead(time.Minute)), "shorter than the TTL")
	s.expectError(read(s.open(s.client(redis.Options{Username: "nobody", Password: "wrong"}))), "guard: WRONGPASS")

	s.expectError(read(s.guard, nil), "Option is nil")

	ring := redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"a": s.socket}})
	_, err := guard.New(ring, guard.Config{})
	s.expect(ring.Close(), nil)
	s.expectError(err, "use a ClusterClient")
	_, err = guard.New((*redis.Client)(nil), guard.Config{})
	s.expectError(err, "redis.NewClient")
}

func TestAPlainClientOnAClusterIsToldSo(t *testing.T) {
	s := startWith(t, "--loadmodule", os.Getenv("GUARD_MODULE"), "--cluster-enabled", "yes", "--cluster-port", freePort(), "--bind", "127.0.0.1")
	must(s.redis.ClusterAddSlotsRange(s.ctx, 0, 16383).Result())
	s.until("the Cluster", func() bool { return strings.Contains(s.redis.ClusterInfo(s.ctx).Val(), "cluster_state:ok") })
	_, err := guard.GetOrLoadMany(s.ctx, s.open(s.redis), []string{"a", "b"}, strings.ToLower,
		func(context.Context, []string) (map[string]int, error) { return nil, nil })
	s.expectError(err, "redis.NewClusterClient")
}

func freePort() string {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	return fmt.Sprint(listener.Addr().(*net.TCPAddr).Port)
}

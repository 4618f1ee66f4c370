package guard_test

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"redis-guard.example/guard"
)

const patience = 30 * time.Second

// A stage is a server of the test's own, and a Guard on it.
type stage struct {
	*testing.T
	ctx    context.Context
	socket string
	redis  *redis.Client
	guard  *guard.Guard

	mu     sync.Mutex
	events []guard.Event
}

func start(t *testing.T) *stage { return startWith(t, "--loadmodule", os.Getenv("GUARD_MODULE")) }

func startWith(t *testing.T, args ...string) *stage {
	directory := must(os.MkdirTemp("", "guard")) // short enough for a socket
	s := &stage{T: t, ctx: t.Context(), socket: filepath.Join(directory, "s")}
	args = append([]string{"--port", "0", "--unixsocket", s.socket, "--dir", directory, "--save", ""}, args...)
	server := exec.Command(os.Getenv("GUARD_SERVER"), args...)
	if err := server.Start(); err != nil {
		t.Fatalf("GUARD_SERVER must name a server, as `make test` has it: %v", err)
	}
	t.Cleanup(func() { _, _, _ = server.Process.Kill(), server.Wait(), os.RemoveAll(directory) })
	s.until("the server to listen", func() bool { _, err := os.Stat(s.socket); return err == nil })
	s.redis = s.client(redis.Options{})
	s.until("the server to answer", func() bool { return s.redis.Ping(s.ctx).Err() == nil })
	s.guard = s.open(s.redis)
	return s
}

func (s *stage) client(options redis.Options) *redis.Client {
	options.Addr = s.socket
	client := redis.NewClient(&options)
	s.Cleanup(func() { _ = client.Close() })
	return client
}

func (s *stage) open(client *redis.Client) *guard.Guard {
	g := must(guard.New(client, guard.Config{
		Timeout: patience, Logger: slog.New(slog.DiscardHandler),
		Defaults: []guard.Option{guard.Wait(patience), guard.Hold(time.Hour)},
		OnEvent: func(event guard.Event) {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.events = append(s.events, event)
		},
	}))
	s.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_ = g.Close(ctx)
	})
	return g
}

func (s *stage) until(expected string, holds func() bool) {
	s.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			s.Fatalf("waited in vain for %s", expected)
		}
	}
}

func (s *stage) waitFor(counter string, n int) {
	s.Helper()
	line := fmt.Sprintf("\n%s:%d\r", counter, n)
	s.until(strings.TrimSpace(line), func() bool { return strings.Contains(s.redis.Info(s.ctx, "everything").Val(), line) })
}

// reported says whether an error with this text has reached the hook.
func (s *stage) reported(text string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, event := range s.events {
		if event.Kind == "error" && strings.Contains(event.Err.Error(), text) {
			return true
		}
	}
	return false
}

func (s *stage) expect(got, want any) {
	s.Helper()
	if got != want {
		s.Errorf("got %v, want %v", got, want)
	}
}

func (s *stage) expectError(err error, text string) {
	s.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		s.Errorf("got the error %v, want one with %q", err, text)
	}
}

// get reads key, with a loader that gives value.
func get[V any](s *stage, key string, value V, options ...guard.Option) V {
	s.Helper()
	got, err := guard.GetOrLoad(s.ctx, s.guard, key, giving(value), options...)
	if err != nil {
		s.Errorf("reading %s: %v", key, err)
	}
	return got
}

func giving[V any](value V) func(context.Context) (V, error) {
	return func(context.Context) (V, error) { return value, nil }
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

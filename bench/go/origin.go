package main

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
)

type source func(id int64) (string, error)

type origin struct {
	prefix string
	ttl    time.Duration
	source source
	isSQL  bool
	loads  atomic.Int64
}

var database = sync.OnceValue(func() *pgxpool.Pool {
	config := must(pgxpool.ParseConfig(os.Getenv("GUARD_POSTGRES_URL")))
	config.MinConns, config.MaxConns = 10, 10
	return must(pgxpool.NewWithConfig(ctx, config))
})

func newOrigin(cache, name string, source source) *origin {
	ttl := 10 * time.Minute
	if cache == "brief" {
		ttl = 2 * time.Second
	}
	return &origin{prefix: cache + "::" + name + ":", ttl: ttl, source: source}
}

func (o *origin) key(id int64) string { return fmt.Sprintf("%s%010d", o.prefix, id) }

func (o *origin) read(cache cache, id int64) (string, error) {
	return cache.read(o.key(id), o.ttl, func() (string, error) { return o.load(id) })
}

func (o *origin) load(id int64) (string, error) {
	o.loads.Add(1)
	return o.source(id)
}

func (o *origin) write(cache cache, id int64) (string, error) {
	if !o.isSQL {
		return "0", cache.invalidate(o.key(id))
	}
	version, err := query("UPDATE bench_rows SET version = version + 1 WHERE id = $1 RETURNING version", id)
	if err != nil {
		return "", err
	}
	return version, cache.invalidate(o.key(id))
}

func filler(bytes int) source {
	return func(int64) (string, error) { return strings.Repeat("v", bytes), nil }
}

func clock(duration time.Duration, padding int) source {
	return func(int64) (string, error) {
		fmt.Println("loading")
		time.Sleep(duration)
		return fmt.Sprintf("%-*d", padding, time.Now().UnixMicro()), nil
	}
}

func sql(duration time.Duration) source {
	database()
	return func(id int64) (string, error) {
		return query("SELECT version FROM bench_rows, pg_sleep($2) WHERE id = $1", id, duration.Seconds())
	}
}

func query(text string, arguments ...any) (string, error) {
	var version int64
	err := database().QueryRow(ctx, text, arguments...).Scan(&version)
	return strconv.FormatInt(version, 10), err
}

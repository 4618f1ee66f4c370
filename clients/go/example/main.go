// A thousand callers cause one query. Run it with a server's URL:
//
//	go run ./example redis://127.0.0.1:6379
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"redis-guard.example/guard"
)

type Product struct {
	ID   int
	Name string
}

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: example redis://HOST:PORT")
	}
	ctx := context.Background()
	cache := must(guard.New(redis.NewClient(must(redis.ParseURL(os.Args[1]))), guard.Config{Prefix: "example:"}))

	var queries atomic.Int64
	product := guard.Cached(cache, "product", func(_ context.Context, id int) (Product, error) {
		queries.Add(1)
		time.Sleep(100 * time.Millisecond) // the database
		return Product{id, "Lamp"}, nil
	}, guard.TTL(10*time.Minute))

	must(0, product.Invalidate(ctx, 7)) // after every commit
	var callers sync.WaitGroup
	for range 1000 {
		callers.Go(func() { must(product.Get(ctx, 7)) })
	}
	callers.Wait()
	fmt.Printf("%+v for 1000 callers, from %d query\n", must(product.Get(ctx, 7)), queries.Load())
	must(0, cache.Close(ctx))
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// Runs the recipe for the tests; tests/conftest.py describes the protocol.
package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"time"

	guard "guard-recipe"

	"github.com/redis/go-redis/v9"
)

var errOrigin = errors.New("the origin failed")

func main() {
	cache := redis.NewClient(&redis.Options{Addr: "127.0.0.1:" + os.Args[1], PoolSize: 4})
	for keys := bufio.NewScanner(os.Stdin); keys.Scan(); {
		key := keys.Text()
		go func() { fmt.Println(key, read(cache, key)) }()
	}
}

func read(cache *redis.Client, key string) string {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	value, err := guard.GetOrLoad(ctx, cache, key, func(context.Context) (string, error) { return load(key) })
	switch {
	case errors.Is(err, guard.ErrNotFound):
		return "null"
	case errors.Is(err, guard.ErrUnavailable):
		return "unavailable"
	case errors.Is(err, errOrigin):
		return "failed"
	case err != nil:
		log.Fatal(err)
	}
	return fmt.Sprintf("value %x", value)
}

func load(key string) (string, error) {
	response, err := http.Get(os.Args[2] + "/" + key)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return "", errOrigin
	}
	body, err := io.ReadAll(response.Body)
	if err == nil && len(body) == 0 {
		err = guard.ErrNotFound
	}
	return string(body), err
}

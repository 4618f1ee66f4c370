// The worker for the contenders written in Go. bench/src/worker/mod.rs describes its protocol.
package main

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

var ctx = context.Background()

// A cache holds "no such row" as the empty string.
type cache interface {
	read(key string, ttl time.Duration, load func() (string, error)) (string, error)
	invalidate(key string) error
}

// A batcher counts the rows that it found.
type batcher interface {
	readMany(origin *origin, ids []int64) (int, error)
}

type call struct {
	due   time.Duration
	write bool
	id    int64
}

func main() {
	contender, address := os.Args[1], "127.0.0.1:"+os.Args[2]
	var cache cache
	switch contender {
	case "guard-go":
		cache = newGuarded(address)
	case "go-redis":
		cache = newPlain(address)
	case "rockscache", "rockscache-strong":
		cache = newRocks(address, contender == "rockscache-strong")
	case "rueidisaside":
		cache = newAside(address)
	default:
		log.Fatalf("no contender %s", contender)
	}
	fmt.Println("ready")

	var planned *origin
	var calls []call
	lines := bufio.NewScanner(os.Stdin)
	lines.Buffer(nil, 1<<26)
	for lines.Scan() {
		switch words := strings.Fields(lines.Text()); words[0] {
		case "spin":
			spin(cache, words[1:])
		case "plan":
			planned, calls = plan(words[1:])
			fmt.Println("ready")
		case "go":
			replay(cache, planned, calls, time.UnixMicro(number(words[1])))
		}
	}
}

func spin(cache cache, words []string) {
	ids, bytes, callers, duration := number(words[2]), int(number(words[3])), number(words[5]), micros(words[6])
	origin, batch := newOrigin(words[0], words[1], filler(bytes)), number(words[4])
	var next atomic.Int64
	var running sync.WaitGroup
	start := time.Now()
	for range callers {
		running.Go(func() {
			for time.Since(start) < duration {
				if first := next.Add(batch) - batch; batch > 1 {
					readBatch(cache.(batcher), origin, first, batch, ids)
				} else if value := must(origin.read(cache, first%ids)); len(value) != bytes {
					log.Fatal("a wrong value")
				}
			}
		})
	}
	running.Wait()
	fmt.Println("done", next.Load(), origin.loads.Load(), time.Since(start).Microseconds())
}

func readBatch(cache batcher, origin *origin, first, size, ids int64) {
	wanted := make([]int64, size)
	for n := range size {
		wanted[n] = (first + n) % ids
	}
	if must(cache.readMany(origin, wanted)) != len(wanted) {
		log.Fatal("a missing row")
	}
}

func plan(words []string) (*origin, []call) {
	origin, duration := newOrigin(words[0], words[1], nil), micros(words[3])
	switch words[2] {
	case "sql":
		origin.source, origin.isSQL = sql(duration), true
	case "bulky":
		origin.source = clock(duration, 1_000_000)
	default:
		origin.source = clock(duration, 0)
	}
	var calls []call
	for _, word := range words[5:] {
		fields := strings.Split(word, ":")
		calls = append(calls, call{micros(fields[0]), fields[1] == "w", number(fields[2])})
	}
	return origin, calls
}

func replay(cache cache, origin *origin, calls []call, start time.Time) {
	outcomes := make([]string, len(calls))
	var running sync.WaitGroup
	for n, call := range calls {
		time.Sleep(time.Until(start.Add(call.due)))
		began := time.Now().UnixMicro()
		running.Go(func() {
			act := origin.read
			if call.write {
				act = origin.write
			}
			value, err := act(cache, call.id)
			if err != nil {
				value = "-1"
			}
			value, _, _ = strings.Cut(value, " ")
			outcomes[n] = fmt.Sprintf("%d:%d:%s", began, time.Now().UnixMicro(), value)
		})
	}
	running.Wait()
	fmt.Println("done", origin.loads.Load(), strings.Join(outcomes, " "))
}

func number(text string) int64 { return must(strconv.ParseInt(text, 10, 64)) }

func micros(text string) time.Duration { return time.Duration(number(text)) * time.Microsecond }

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

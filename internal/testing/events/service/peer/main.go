// Command peer runs a Service on the Redis and namespace given as its arguments.
// It reads Requests from standard input and prints a line for each Reply, in JSON.
package main

import (
	"context"
	"encoding/json"
	"log"
	"os"
	"time"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/testing/events/service"
)

func main() {
	// The timeouts are ones that a busy machine does not run into.
	client, err := larder.Open(os.Args[1], larder.Config{Namespace: os.Args[2], MaxLag: 20 * time.Second, Timeout: 5 * time.Second})
	if err != nil {
		log.Fatal(err)
	}
	s, err := service.New(client, new(service.Source), 0)
	if err != nil {
		log.Fatal(err)
	}
	for in, out := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout); in.More(); {
		var r service.Request
		if err := in.Decode(&r); err != nil {
			log.Fatal(err)
		}
		s.Source.Restore(r.Versions)
		if err := out.Encode(s.Do(context.Background(), r)); err != nil {
			log.Fatal(err)
		}
	}
}

package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"time"

	"github.com/redis/rueidis"

	"github.com/larder-cache/larder/internal/addon"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

// followerEnv names the contender whose invalidations a child process receives.
const followerEnv = "LARDER_BENCH_FOLLOWER"

const (
	channel      = "invalidations"
	answerPrefix = "answer "
)

// A question asks a follower to cache Count products or, with Arrivals set, to
// say when their invalidations reached it.
type question struct {
	First    int64
	Count    int
	Arrivals bool
}

type answer struct {
	Arrivals []int64 // Unix nanoseconds; 0 for one that was missed
	Resets   int64   // how often the follower has dropped its local tier
}

// A receiver notes the time of each invalidation as it handles it, and is asked
// only afterwards. Nothing polls while invalidations are timed.
type receiver struct {
	hold    func(id int64) error
	arrival func(id int64) int64
	resets  func() int64
}

// follow is the child process. It answers questions until in ends.
func follow(who, addr string, in io.Reader, out io.Writer) error {
	return testserver.Within(func(s *testserver.Scope) {
		r := (&lab{Scope: s, session: &session{}}).openReceiver(who, addr)
		for questions := json.NewDecoder(in); ; {
			var q question
			if err := questions.Decode(&q); errors.Is(err, io.EOF) {
				return
			} else if err != nil {
				s.Check(err)
			}
			ids := idsFrom(q.First, q.Count)
			var a answer
			if q.Arrivals {
				testserver.Eventually(s, "the last invalidation", func() bool { return r.arrival(ids[len(ids)-1]) != 0 })
				a.Arrivals = keysOf(ids, r.arrival)
			} else {
				s.Check(readAll(len(ids), func(i int) error { return r.hold(ids[i]) }))
			}
			a.Resets = r.resets()
			text, err := json.Marshal(a)
			s.Check(err)
			fmt.Fprintf(out, "%s%s\n", answerPrefix, text)
		}
	})
}

func (l *lab) openReceiver(who, addr string) receiver {
	s := setup{addr: addr, load: new(source).load}
	if who == larderName {
		c := l.openLarder(s)
		core := addon.Of(c.client)
		offset := clockOffset(core)
		return receiver{
			hold:   func(id int64) error { return read(c, id) },
			resets: func() int64 { return c.client.Stats().Resets },
			arrival: func(id int64) int64 { // a mark records when it was applied
				if at := core.Simulator().MarkedAt(c.Ref(id).String()); at != 0 {
					return int64(at) + offset
				}
				return 0
			},
		}
	}

	var mu sync.Mutex // protects arrivals
	arrivals := map[string]int64{}
	note := func(key string) {
		now := time.Now().UnixNano()
		mu.Lock()
		defer mu.Unlock()
		arrivals[key] = now
	}
	r := receiver{
		hold:   func(int64) error { return nil },
		resets: func() int64 { return 0 },
		arrival: func(id int64) int64 {
			mu.Lock()
			defer mu.Unlock()
			return arrivals[keyOf(id)]
		},
	}
	if who == asideName {
		r.hold = l.track(addr, note)
	} else {
		l.subscribe(s, note)
	}
	return r
}

// clockOffset returns Unix time less the client's. It keeps the tightest of
// several readings, since a pause during one would shift every arrival.
func clockOffset(core addon.Core) (offset int64) {
	tightest := time.Hour
	for range 100 {
		before := core.Now()
		wall := time.Now().UnixNano()
		if gap := core.Now().Sub(before); gap < tightest {
			tightest, offset = gap, wall-int64(before)
		}
	}
	return offset
}

// track uses the client tracking that rueidisaside rests on. rueidisaside keeps
// the callback for itself, so this takes the client below it.
func (l *lab) track(addr string, note func(key string)) (hold func(id int64) error) {
	client, err := rueidis.NewClient(rueidis.ClientOption{
		InitAddress: []string{addr},
		OnInvalidations: func(keys []rueidis.RedisMessage) {
			for _, key := range keys {
				if text, err := key.ToString(); err == nil {
					note(text)
				}
			}
		},
	})
	l.Check(err)
	l.Cleanup(client.Close)
	return func(id int64) error {
		return errors.Join(
			client.Do(background, client.B().Set().Key(keyOf(id)).Value("cached").Build()).Error(),
			client.DoCache(background, client.B().Get().Key(keyOf(id)).Cache(), ttl).Error())
	}
}

func (l *lab) subscribe(s setup, note func(key string)) {
	sub := l.openRedis(s).Subscribe(background, channel)
	l.Cleanup(func() { sub.Close() })
	_, err := sub.Receive(background) // the confirmation
	l.Check(err)
	go func() {
		for {
			message, err := sub.ReceiveMessage(background)
			if err != nil {
				return
			}
			note(message.Payload)
		}
	}()
}

// followers are child processes, as their parent sees them.
type followers struct {
	lab       *lab
	processes []*testserver.Process
	inputs    []*json.Encoder
}

func (l *lab) startFollowers(who, addr string, n int) *followers {
	self, err := os.Executable()
	l.Check(err)
	f := &followers{lab: l}
	for range n {
		cmd := exec.Command(self, addr)
		cmd.Env = append(os.Environ(), followerEnv+"="+who)
		input, err := cmd.StdinPipe()
		l.Check(err)
		f.processes, f.inputs = append(f.processes, testserver.StartCommand(l, cmd)), append(f.inputs, json.NewEncoder(input))
	}
	f.ask(question{}) // they answer once they are connected
	return f
}

func (f *followers) ask(q question) []answer {
	for _, input := range f.inputs {
		f.lab.Check(input.Encode(q))
	}
	answers := make([]answer, len(f.processes))
	for i, p := range f.processes {
		f.lab.Check(json.Unmarshal([]byte(strings.TrimPrefix(p.WaitForLine(answerPrefix), answerPrefix)), &answers[i]))
	}
	return answers
}

// delays returns how long each invalidation took to reach each follower. sent
// holds when those of first, first+1... began, in Unix nanoseconds.
func (f *followers) delays(first int64, sent []int64) sample {
	var delays []time.Duration
	for _, a := range f.ask(question{First: first, Count: len(sent), Arrivals: true}) {
		for i, arrival := range a.Arrivals {
			if arrival == 0 {
				f.lab.Fatalf("a follower missed the invalidation of product %d", first+int64(i))
			}
			delays = append(delays, time.Duration(arrival-sent[i]))
		}
	}
	return sample{"p50": quantile(delays, 0.5), "p99": quantile(delays, 0.99), "samples": float64(len(delays))}
}

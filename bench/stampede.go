package main

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/larder-cache/larder/internal/testing/testserver"
)

func stampedeRow() experiment {
	return experiment{name: "stampede", contenders: append([]string{otterName}, withRedis...), rounds: 2, prepare: prepareStampede, lines: []line{
		{title: "Stampede, 8 instances × 100 callers: loads, worst round", metric: "loads", unit: count, combine: worst, must: atMost(1), plot: "Stampede, loads"},
		{title: "commands sent", metric: "commands", unit: count, must: atMost(200), goal: atMost(50), plot: "Stampede, commands sent"},
		{title: "wait after the load ÷ rueidisaside", metric: "tail", unit: nanoseconds, against: asideName, must: atMost(1), goal: atMost(0.5)},
	}}
}

func prepareStampede(l *lab, who string) func() sample {
	const instances = 8
	callers := l.size(100, 2)
	server := testserver.StartRedis(l)
	src := source{delay: 50 * time.Millisecond}
	var loaded atomic.Pointer[time.Time] // when the round's first load ended
	load := func(ctx context.Context, id int64) (product, error) {
		p, err := src.load(ctx, id)
		loaded.CompareAndSwap(nil, new(time.Now()))
		return p, err
	}
	var fleet []instance
	for range instances {
		fleet = append(fleet, l.open(who, setup{addr: server.Addr(), load: load}))
	}
	var id int64
	return func() sample {
		id++
		loaded.Store(nil)
		var tail time.Duration
		commands := l.countCommands(server, func() {
			l.timed(func() error {
				var ready sync.WaitGroup
				ready.Add(instances * callers)
				err := together(instances*callers, func(caller int) error {
					ready.Done()
					ready.Wait()
					return read(fleet[caller%instances], id)
				})
				if err == nil {
					tail = time.Since(*loaded.Load())
				}
				return err
			})
		})
		return sample{"loads": src.takeLoads(), "commands": float64(commands), "tail": float64(tail)}
	}
}

// countCommands returns how many commands clients send to server while work
// runs. It uses MONITOR, which unlike INFO tells them from those that scripts run.
func (l *lab) countCommands(server *testserver.Redis, work func()) int {
	const end = "end-of-count"
	l.Check(server.Client().Ping(background).Err()) // so that its handshake is not counted
	conn, err := net.Dial("tcp", server.Addr())
	l.Check(err)
	defer conn.Close()
	l.Check(conn.SetDeadline(time.Now().Add(time.Minute)))
	_, err = fmt.Fprint(conn, "MONITOR\r\n")
	l.Check(err)
	feed := bufio.NewReader(conn)
	next := func() string {
		text, err := feed.ReadString('\n')
		l.Check(err)
		return text
	}
	if reply := next(); reply != "+OK\r\n" {
		l.Fatalf("MONITOR: %s", reply)
	}

	work()

	l.Check(server.Client().Echo(background, end).Err())
	commands := 0
	for text := next(); !strings.Contains(text, end); text = next() {
		if sender, _, _ := strings.Cut(text, "]"); !strings.HasSuffix(sender, " lua") {
			commands++
		}
	}
	return commands
}

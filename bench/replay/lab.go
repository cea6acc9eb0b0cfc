package main

import (
	"context"
	"encoding/gob"
	"fmt"
	"os"
	"os/exec"
	"time"

	"github.com/larder-cache/larder/internal/testing/testserver"
)

// turnLength is how many steps a process plays before the other takes over. With
// fewer, handing over would take a large share of a fast cache's time.
const turnLength = 10

// A lab is one new copy of a workload's database, and the processes that use it.
type lab struct {
	*testserver.Scope // owns the processes
	part
	ctx    context.Context
	server *server
}

func (l *lab) startRedis() { l.Redis = testserver.StartRedis(l).URL() }

// A replay is one contender's playing of the trace. All but its records leave out the warm-up.
type replay struct {
	records    []record
	took       time.Duration
	processor  time.Duration // PostgreSQL's
	statements []statement
	warnings   string // what the processes logged
}

// replay plays the steps in order, each when the last has ended. truth is the
// replay with no cache, once there is one.
func (l *lab) replay(c contender, trace []step, truth []record) (r replay) {
	if c.prepare != nil {
		c.prepare(l)
	}
	l.Contender = c.flag
	processes := []*process{l.startProcess(1)}
	if !c.shared {
		processes = append(processes, l.startProcess(2))
	}
	turns := 0
	playUntil := func(end int) {
		for len(r.records) < end {
			l.Check(l.ctx.Err())
			t := turn{First: len(r.records), End: min(len(r.records)+turnLength, end)}
			if c.flag == best.flag {
				for _, right := range truth[t.First:t.End] {
					t.Foreseen = append(t.Foreseen, right.Results...)
				}
			}
			r.records = append(r.records, processes[turns%len(processes)].play(t)...)
			turns++
		}
	}

	playUntil(warmUp(trace))
	l.server.forgetStatements()
	processorBefore, began := l.server.processorTime(), time.Now()
	playUntil(len(trace))
	r.took, r.processor = time.Since(began), l.server.processorTime()-processorBefore
	r.statements = l.server.statements()
	for _, p := range processes {
		r.warnings += p.Stderr()
	}
	return r
}

// A process is the lab's end of a player.
type process struct {
	*testserver.Process
	lab     *lab
	turns   *gob.Encoder
	records *gob.Decoder
}

func (l *lab) startProcess(number int) *process {
	self, err := os.Executable()
	l.Check(err)
	turnsOut, turnsIn, err := os.Pipe()
	l.Check(err)
	defer turnsOut.Close()
	recordsOut, recordsIn, err := os.Pipe()
	l.Check(err)
	defer recordsIn.Close()

	cmd := exec.Command(self)
	cmd.Env = append(os.Environ(), playerVariable+"=1", "TZ=UTC")
	cmd.ExtraFiles = []*os.File{turnsOut, recordsIn}
	p := &process{testserver.StartCommand(l, cmd), l, gob.NewEncoder(turnsIn), gob.NewDecoder(recordsOut)}
	l.Cleanup(func() {
		defer recordsOut.Close()
		turnsIn.Close()
		if status := p.Wait(); status != 0 && l.ctx.Err() == nil {
			l.Errorf("a process of %q ended with status %d:\n%s", l.Contender, status, p.Output())
		}
	})
	part := l.part
	if part.Profile != "" {
		part.Profile = fmt.Sprintf("%s-%s-%s-%d.prof", part.Profile, l.Workload, l.Contender, number)
	}
	l.Check(p.turns.Encode(part))
	p.play(turn{}) // returns when it is ready
	return p
}

func (p *process) play(t turn) (records []record) {
	p.lab.Check(p.turns.Encode(t))
	p.lab.Check(p.records.Decode(&records))
	return records
}

// sender returns a function that plays any one step with no cache, and returns its answer.
func (l *lab) sender() func(i int) hash {
	l.Contender, l.Profile = noCache.flag, ""
	p := l.startProcess(1)
	return func(i int) hash { return p.play(turn{First: i, End: i + 1})[0].Answer }
}

package main

import (
	"context"
	"database/sql"
	"encoding/gob"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"runtime/pprof"
	"slices"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/jackc/pgx/v5"

	"github.com/larder-cache/larder/bench/links"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

// With this variable set, the program is a player: one process of the application.
// The lab writes a part and then turns to its file 3, and reads records from its file 4.
const playerVariable = "LARDER_REPLAY_PLAYER"

// A part tells a player what to run.
type part struct {
	Workload, Contender string
	Steps               int
	Seed                uint64
	Database            string // the URL of PostgreSQL itself
	Proxy               string // the URL that the application uses instead, if not ""
	Redis               string
	Profile             string // a file for a CPU profile, if not ""
}

// A turn asks a player for the steps from First up to End.
type turn struct {
	First, End int
	Foreseen   []hash // the results of their reads, for the best possible cache
}

// A record is what happened at one step.
type record struct {
	Answer       hash  // of the body
	Began, Ended int64 // in Unix nanoseconds
	Results      []hash
}

type player struct {
	*testserver.Scope
	part
	workload workload
	outsider *pgx.Conn // for the writes of other programs

	step     int    // the one being played
	results  []hash // of that step's reads, with no cache
	foreseen []hash
}

var errUnforeseen = errors.New("the application made more reads than it did with no cache")

// play serves the lab until that closes the pipe.
func play(s *testserver.Scope) {
	in, out := gob.NewDecoder(os.NewFile(3, "turns")), gob.NewEncoder(os.NewFile(4, "records"))
	p := &player{Scope: s}
	s.Check(in.Decode(&p.part))
	p.workload = workloads[slices.IndexFunc(workloads, func(w workload) bool { return w.flag == p.Workload })]
	all := append([]contender{noCache, best}, contenders...)
	routes := all[slices.IndexFunc(all, func(c contender) bool { return c.flag == p.Contender })].start(p)
	trace := p.workload.trace(p.Steps, p.Seed)
	for {
		var t turn
		err := in.Decode(&t)
		if errors.Is(err, io.EOF) {
			return
		}
		s.Check(err)
		if t.First >= warmUp(trace) {
			p.startProfile()
		}
		var records []record
		p.foreseen = t.Foreseen
		for p.step = t.First; p.step < t.End; p.step++ {
			began := time.Now()
			answer := p.send(routes, trace[p.step])
			records = append(records, record{answer, began.UnixNano(), time.Now().UnixNano(), p.results})
			p.results = nil
		}
		s.Check(out.Encode(records))
	}
}

// startProfile starts the profile if one is wanted and has yet to start.
func (p *player) startProfile() {
	if p.Profile == "" {
		return
	}
	file, err := os.Create(p.Profile)
	p.Check(err)
	p.Check(pprof.StartCPUProfile(file))
	p.Cleanup(func() {
		pprof.StopCPUProfile()
		p.Check(file.Close())
	})
	p.Profile = ""
}

func (p *player) connConfig() *pgx.ConnConfig {
	url := p.Database
	if p.Proxy != "" {
		url = p.Proxy
	}
	config, err := pgx.ParseConfig(url)
	p.Check(err)
	return config
}

// routes returns the application on db.
func (p *player) routes(db *sql.DB) http.Handler {
	p.Cleanup(func() { _ = db.Close() })
	return p.workload.routes(db, p.now)
}

// now is the application's clock.
func (p *player) now() time.Time {
	return links.SampleEnd.Add(time.Minute + time.Duration(p.step)*stepTime)
}

// send plays a step, and returns the hash of its answer.
func (p *player) send(routes http.Handler, s step) hash {
	// Like the context of a real request, this one can end.
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	if s.sql != "" {
		p.writeFromOutside(ctx, s.sql)
		return 0
	}
	r, err := http.NewRequestWithContext(ctx, s.method, s.target, strings.NewReader(s.body))
	p.Check(err)
	if s.session != "" {
		r.Header.Set("Cookie", "session="+s.session)
	}
	w := httptest.NewRecorder()
	routes.ServeHTTP(w, r)
	if w.Code != http.StatusOK {
		p.Fatalf("%s %s: %d %s", s.method, s.target, w.Code, w.Body)
	}
	return hash(xxhash.Sum64(w.Body.Bytes()))
}

func (p *player) writeFromOutside(ctx context.Context, text string) {
	if p.outsider == nil {
		conn, err := pgx.Connect(ctx, p.Database)
		p.Check(err)
		p.Cleanup(func() { _ = conn.Close(context.Background()) })
		p.outsider = conn
	}
	_, err := p.outsider.Exec(ctx, text)
	p.Check(err)
}

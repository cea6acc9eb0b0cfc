package faultcheck

import (
	"bufio"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
)

// A Recorder writes the history of one process. It is safe for concurrent use.
type Recorder struct {
	process string
	out     *gob.Encoder

	mu      sync.Mutex // protects what follows; no I/O under it
	reads   []Read
	latest  map[string]int // by key, the index in reads of its last answer
	changes []Change
	loads   []Time
}

// NewRecorder returns a Recorder that writes to w.
func NewRecorder(process string, w io.Writer) *Recorder {
	return &Recorder{process: process, out: gob.NewEncoder(w), latest: map[string]int{}}
}

// Read records one read, folding it into the key's last if the answer is the same.
func (r *Recorder) Read(read Read) {
	r.mu.Lock()
	defer r.mu.Unlock()
	i, ok := r.latest[read.Key]
	if !ok || !sameAnswer(&r.reads[i], &read) {
		read.Count, r.latest[read.Key] = 1, len(r.reads)
		r.reads = append(r.reads, read)
		return
	}
	last := &r.reads[i]
	last.Count++
	if read.Start > last.Start {
		last.Call, last.Start, last.Synced = read.Call, read.Start, read.Synced
	}
}

func sameAnswer(a, b *Read) bool {
	return a.Err == b.Err && a.Value.Key == b.Value.Key && slices.Equal(a.Value.Rows, b.Value.Rows)
}

// Change records one change.
func (r *Recorder) Change(c Change) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.changes = append(r.changes, c)
}

// Load records that a load of a quiet entry began.
func (r *Recorder) Load(at Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.loads = append(r.loads, at)
}

// Flush writes what has been recorded since the last call, with sample, which may
// be nil. It returns the number of reads written. Calls must not overlap.
func (r *Recorder) Flush(sample *Sample) (reads int64, err error) {
	r.mu.Lock()
	batch := Batch{Process: r.process, Reads: r.reads, Changes: r.changes, Loads: r.loads, Sample: sample}
	r.reads, r.changes, r.loads = nil, nil, nil
	clear(r.latest)
	r.mu.Unlock()
	for i := range batch.Reads {
		reads += batch.Reads[i].Count
	}
	return reads, r.out.Encode(batch)
}

// A History calls visit with each of its batches. It can be gone through again.
type History func(visit func(Batch)) error

// Files returns the History that Recorders wrote to paths. A file may end in the
// middle of a batch, as it does when its process was killed.
func Files(paths ...string) History {
	return func(visit func(Batch)) error {
		for _, path := range paths {
			if err := readFile(path, visit); err != nil {
				return fmt.Errorf("history %s: %w", path, err)
			}
		}
		return nil
	}
}

func readFile(path string, visit func(Batch)) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	for in := gob.NewDecoder(bufio.NewReader(file)); ; {
		var batch Batch
		if err := in.Decode(&batch); errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return nil
		} else if err != nil {
			return err
		}
		visit(batch)
	}
}

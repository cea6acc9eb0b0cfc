package pgfollow

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pglogrepl"

	"github.com/larder-cache/larder/internal/coherence/source"
)

// format is the version of requests, messages and beats. All processes that
// share a source's entries must be in one group, so a format that this release
// cannot read needs a new source name as well as a new number.
const format = 1

// A request goes from any process to the leader, as a logical message in the WAL.
// So the leader reads it after every commit that ended before it was sent.
type request struct {
	ID string `json:"id"`

	// Look asks for a reading of the catalog and a watermark before the answer.
	Look bool `json:"look,omitempty"`

	Shapes [][]byte `json:"shapes,omitempty"` // to register; needs Look
	List   bool     `json:"list,omitempty"`   // asks for every registered shape

	// Wrote says that the sender has committed, so the changes to relations before that count too.
	Wrote bool `json:"wrote,omitempty"`
}

// maxRequest is far more than a request for every shape that there is room for.
const maxRequest = 16 << 20

var requestID = regexp.MustCompile(`^[A-Z2-7]{1,32}$`)

// parseRequest reports false for what no process would send. Any role can write a request, and
// that is safe: it can only add shapes. But its ID goes back in a message, which must not fail.
func parseRequest(text []byte) (r request, ok bool) {
	ok = len(text) <= maxRequest && json.Unmarshal(text, &r) == nil && requestID.MatchString(r.ID)
	return r, ok
}

type answer struct {
	ID      string            `json:"id"`
	Refused map[string]string `json:"refused,omitempty"` // reasons, by the shape's group
}

// A message goes from the leader to every process, by NOTIFY. It is all ASCII,
// which every database encoding can carry.
type message struct {
	// Term names the leader's slot, and Seq counts its messages from 1. A message
	// with no Term has only Answers.
	Term string `json:"term,omitempty"`
	Seq  uint64 `json:"seq,omitempty"`

	After messageID `json:"after,omitzero"` // in a term's first message, the last of the term before

	Refs     []string        `json:"refs,omitempty"`
	Logged   bool            `json:"logged,omitempty"` // Refs are in the log, at Position
	Position source.Position `json:"position"`         // of the leader's latest record in the log
	Answers  []answer        `json:"answers,omitempty"`

	// The rest is what a standby needs to take over.
	progress
	Shapes    []listedShape `json:"shapes,omitempty"`
	AllShapes bool          `json:"all_shapes,omitempty"` // else Shapes adds to those known
}

// A messageID names a message of a leader.
type messageID struct {
	Term string `json:"term"`
	Seq  uint64 `json:"seq"`
}

// follows reports whether m is known to be the next message after last.
func (m message) follows(last messageID) bool {
	return last.Term != "" && (m.After == last || m.Term == last.Term && m.Seq == last.Seq+1)
}

type progress struct {
	Through pglogrepl.LSN `json:"through,omitempty"` // the Refs of every commit up to here have been sent
	Catalog int64         `json:"catalog,omitempty"` // the digest of the schema; 0 while a table is not yet trusted
	Behind  bool          `json:"behind,omitempty"`  // some Refs have not reached the log
}

type listedShape struct {
	Text []byte        `json:"text"`
	Age  time.Duration `json:"age,omitempty"` // since it was last asked for
}

// maxPart is below NOTIFY's limit of 8000 bytes, with room for the prefix.
const maxPart = 7900

// payloads splits a message into notifications, for one transaction to send. Each
// begins with the number that follow it, which also keeps PostgreSQL from merging two.
func (m message) payloads() []string {
	text, _ := json.Marshal(m) // numbers and strings cannot fail
	parts := slices.Collect(slices.Chunk(text, maxPart))
	payloads := make([]string, len(parts))
	for i, part := range parts {
		payloads[i] = fmt.Sprintf("%d %s", len(parts)-1-i, part)
	}
	return payloads
}

// An assembler joins notifications into messages.
type assembler struct{ text []byte }

// add returns a message once payload completes one.
func (a *assembler) add(payload string) (m message, complete bool, err error) {
	left, part, _ := strings.Cut(payload, " ")
	a.text = append(a.text, part...)
	if left != "0" {
		return m, false, nil
	}
	text := a.text
	a.text = nil
	if err := json.Unmarshal(text, &m); err != nil {
		return m, false, err
	}
	return m, true, nil
}

// A beat says that the Refs of every commit before Stamp, in microseconds on the
// server's clock, are in the term's messages up to Seq. The leader shows it as its
// application_name, which any role can read and which costs no write.
type beat struct {
	Term  string
	Seq   uint64
	Stamp int64
}

func (b beat) String() string { return fmt.Sprintf("%s %d %d", b.Term, b.Seq, b.Stamp) }

// age takes the time on the server's clock.
func (b beat) age(now int64) time.Duration { return time.Duration(now-b.Stamp) * time.Microsecond }

func parseBeat(text string) (b beat, ok bool) {
	_, err := fmt.Sscanf(text, "%s %d %d", &b.Term, &b.Seq, &b.Stamp)
	return b, err == nil
}

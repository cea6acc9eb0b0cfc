package pgfollow

import (
	"crypto/sha256"
	"encoding/base32"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pglogrepl"

	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/coherence/source"
	"github.com/larder-cache/larder/internal/postgres/pgshape"
)

// format is the version of requests, messages and beats. Processes of another form a
// group of their own, with its own leader and entries.
const format = 2

// A memberID names one Follower. Only that Follower knows the secret that it comes from.
type memberID string

func idOf(secret string) memberID {
	sum := sha256.Sum256([]byte(secret))
	return memberID(base32.StdEncoding.EncodeToString(sum[:10]))
}

// A place is a point in the leaders' news.
type place struct {
	Term string `json:"term,omitempty"` // names the leader's slot
	Seq  uint64 `json:"seq,omitempty"`  // counts the term's news from 1
}

// A request goes from a member to the leader. Each one says how far the member has got,
// and asks for a new lease. Any may be lost.
type request struct {
	Secret  string     `json:"secret"`
	Applied place      `json:"applied,omitzero"`
	Missing bool       `json:"missing,omitempty"` // it knows of later news that it has not had
	Sent    clock.Time `json:"sent"`              // on the member's clock; a lease counts from then
	Echo    clock.Time `json:"echo,omitempty"`    // the Sent of the latest message that it could apply

	Role    string `json:"role,omitempty"`    // roleWaiting or roleStandby, if it is the standby
	Leaving bool   `json:"leaving,omitempty"` // it has stopped serving for good

	Questions []question `json:"questions,omitempty"`
}

// A question is answered once its asker has the Refs of every commit that ended before it was sent.
type question struct {
	ID string `json:"id"`

	Wrote  bool     `json:"wrote,omitempty"`  // and every other member has them too, or has no lease
	Look   bool     `json:"look,omitempty"`   // read the catalogs, and give the log a watermark
	Shapes [][]byte `json:"shapes,omitempty"` // register them; needs Look
	Drop   []string `json:"drop,omitempty"`   // stop matching the shapes with these groups
	List   bool     `json:"list,omitempty"`   // tell the standby every registered shape
}

type answer struct {
	ID      string            `json:"id"`
	Refused map[string]string `json:"refused,omitempty"` // reasons, by the shape's group
}

// maxRequest is far more than a request for every shape that there is room for.
const maxRequest = 16 << 20

// parse reads a request or a question, and reports false for what no process would send.
func parse[T request | question](text []byte) (parsed T, ok bool) {
	ok = len(text) <= maxRequest && json.Unmarshal(text, &parsed) == nil
	return parsed, ok
}

// A message goes from the leader to the members. Any may be lost, late or repeated. It
// is all ASCII, which every database encoding can carry.
type message struct {
	To memberID `json:"to,omitempty"` // "" for all

	// It has the news after From, up to At. All else in it holds only for a member that has got to At.
	At    place  `json:"at,omitzero"`
	From  uint64 `json:"from,omitempty"`
	After place  `json:"after,omitzero"`  // the term goes on without a gap from here in the term before
	Began int64  `json:"began,omitempty"` // the term's start on the database's clock, in microseconds
	News  news   `json:"news,omitzero"`

	Welcome  bool `json:"welcome,omitempty"`  // the news before At cannot be had; start from there
	Reply    bool `json:"reply,omitempty"`    // a writer is waiting, so send a request at once
	Resigned bool `json:"resigned,omitempty"` // the term is over

	Sent    clock.Time              `json:"sent,omitempty"` // on the leader's clock
	Lease   time.Duration           `json:"lease,omitempty"`
	Grants  map[memberID]clock.Time `json:"grants,omitempty"` // leases, by the Sent of the request for each
	Answers []answer                `json:"answers,omitempty"`

	Activity []pgshape.Activity `json:"activity,omitempty"` // for the accounts of queries; nothing rests on it

	Members int    `json:"members,omitempty"`
	Standby string `json:"standby,omitempty"` // the standby's Role, or "" if there is none

	// The rest is what a standby needs to take over.
	Progress progress  `json:"progress,omitzero"`
	Handover *handover `json:"handover,omitempty"`
	Marker   string    `json:"marker,omitempty"` // of a standby to itself; see finalLedger
}

// news is what every member must have before it gets a later lease.
type news struct {
	Refs     []string        `json:"refs,omitempty"`
	Position source.Position `json:"position,omitzero"` // of Refs in the log; zero if they are not there
	Tables   []uint32        `json:"tables,omitzero"`   // all that are in use, sorted; nil if that has not changed
}

type progress struct {
	Through  pglogrepl.LSN   `json:"through,omitempty"` // the Refs of every commit up to here are in the news
	Catalog  int64           `json:"catalog,omitempty"` // the digest of the schema; 0 while a table is not yet trusted
	Behind   bool            `json:"behind,omitempty"`  // some Refs have not reached the log
	Position source.Position `json:"position,omitzero"` // of the leader's latest record in the log
}

// A handover is a change to what the next leader must know without fail. It goes by
// NOTIFY, through the session that holds the leader's lock.
type handover struct {
	Shapes    []listedShape `json:"shapes,omitempty"`
	AllShapes bool          `json:"all_shapes,omitempty"` // else Shapes adds to those known
	Members   []memberID    `json:"members,omitempty"`    // all that may have a lease
}

type listedShape struct {
	Text []byte        `json:"text"`
	Age  time.Duration `json:"age,omitempty"` // since it was last asked for
}

func encode[T request | question | message](value T) []byte {
	text, _ := json.Marshal(value) // numbers and strings cannot fail
	return text
}

// maxPart is below NOTIFY's limit of 8000 bytes, with room for the prefix.
const maxPart = 7900

// payloads splits a message into notifications, for one transaction to send. Each
// begins with the number that follow it, which also keeps PostgreSQL from merging two.
func (m message) payloads() []string {
	parts := slices.Collect(slices.Chunk(encode(m), maxPart))
	payloads := make([]string, len(parts))
	for i, part := range parts {
		payloads[i] = fmt.Sprintf("%d %s", len(parts)-1-i, part)
	}
	return payloads
}

// An assembler joins notifications into messages.
type assembler struct{ text []byte }

// add returns a message once payload completes one.
func (a *assembler) add(payload string) (m message, complete bool) {
	left, part, _ := strings.Cut(payload, " ")
	a.text = append(a.text, part...)
	if left != "0" {
		return m, false
	}
	text := a.text
	a.text = nil
	complete = json.Unmarshal(text, &m) == nil // it fails if the first parts were dropped
	return m, complete
}

// A beat is what the leader shows as its application_name, which any role can read and
// which costs no write. Its times are milliseconds on the database's clock.
type beat struct {
	Term      string
	Members   int
	Watermark int64 // the Refs of every commit before then are in the news; 0 until there is one
	LeasesEnd int64 // every lease has ended by then, but for those granted after this was read
}

// beatSQL shows a beat. It takes all before LeasesEnd as text, and the milliseconds until then.
const beatSQL = `set_config('application_name', $1 || ' ' || ceil(extract(epoch FROM clock_timestamp()) * 1000 + $2::int8), false)`

// maxShownMembers keeps a beat within the 63 bytes of an application_name.
const maxShownMembers = 99999

func (b beat) start() string {
	return fmt.Sprintf("%s %d %d", b.Term, min(b.Members, maxShownMembers), b.Watermark)
}

func parseBeat(text string) (b beat, ok bool) {
	_, err := fmt.Sscanf(text, "%s %d %d %d", &b.Term, &b.Members, &b.Watermark, &b.LeasesEnd)
	return b, err == nil
}

package larderpg

import (
	"crypto/sha256"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/larder-cache/larder/internal/observe/insight"
	"github.com/larder-cache/larder/internal/postgres/pgadmit"
)

// Planning a text costs several statements, so a handle leaves a text to the database until
// it comes again. A query that has its values written into its text has endless texts: past
// the first few, each must come more often before it is planned.
const (
	sightsOfText     = 2
	fewTexts         = 16
	sightsOfLateText = 32
)

// A repeatedText is what cached handles know of a text that they have seen more than once.
type repeatedText struct {
	sum      [sha256.Size]byte
	sights   int64        // that it needs
	took     atomic.Int64 // by its last load
	standing *standing
}

// A standing says whether a query pays. Texts that differ only in their constants share one.
type standing struct {
	admission *pgadmit.Query
	ledger    *ledger
	texts     atomic.Int64
}

func newStandings() *memo[string, *standing] {
	return &memo[string, *standing]{limit: 8 << 20, weigh: func(masked string, _ *standing) int { return len(masked) + 512 }}
}

// sight counts a read with this text. It returns nil until the text has come often enough.
func (r *results) sight(sql string, st *statement) *repeatedText {
	text := st.repeated.Load()
	if text == nil {
		if st.sights.Add(1) < sightsOfText {
			return nil
		}
		text = &repeatedText{sum: sha256.Sum256([]byte(sql)), sights: sightsOfText, standing: r.standingOf(st)}
		if text.standing.texts.Add(1) > fewTexts {
			text.sights = sightsOfLateText
		}
		st.repeated.CompareAndSwap(nil, text)
		text = st.repeated.Load()
	}
	if st.sights.Load() < text.sights && st.sights.Add(1) < text.sights {
		return nil
	}
	return text
}

func (r *results) standingOf(st *statement) *standing {
	return r.standings.getOrMake(st.masked(), func() *standing {
		books := &ledger{table: r.tracer.stats, source: r.tracer.name}
		onPause := func(reason string) { books.setState(insight.PassedThrough, reason) }
		s := &standing{admission: &pgadmit.Query{OnPause: onPause, OnWait: books.spend}, ledger: books}
		runtime.AddCleanup(s, r.tracer.judge.Forget, s.admission)
		return s
	})
}

// A ledger leads to a query's account. It has none until the query has been planned, since
// only then is it known how much of its text may be shown.
type ledger struct {
	table  *insight.QueryTable
	source string
	opened atomic.Pointer[namedAccount]
}

type namedAccount struct {
	shown   string
	account *insight.Account
}

// open returns the account under the text that is to be shown.
func (l *ledger) open(shown string) *insight.Account {
	named := l.opened.Load()
	if named == nil || named.shown != shown || named.account.Closed() {
		named = &namedAccount{shown, l.table.Account(l.source, shown)}
		l.opened.Store(named)
	}
	return named.account
}

// account returns nil if none has been opened.
func (l *ledger) account() *insight.Account {
	if named := l.opened.Load(); named != nil {
		return named.account
	}
	return nil
}

func (l *ledger) spend(cost time.Duration) {
	if account := l.account(); account != nil {
		account.Spend(cost)
	}
}

func (l *ledger) setState(state insight.State, reason string) {
	if account := l.account(); account != nil {
		account.SetState(state, reason)
	}
}

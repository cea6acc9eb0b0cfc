package pgplan

import (
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/larder-cache/larder/internal/postgres/pgshape"
	"github.com/larder-cache/larder/internal/postgres/pgtext"
)

// Built-in functions whose results differ between calls for no reason that is in a table.
// The last two are the methods of TABLESAMPLE.
var varyingFunctions = setOf(`now transaction_timestamp statement_timestamp clock_timestamp timeofday
 random random_normal array_shuffle array_sample gen_random_uuid uuidv4 uuidv7 system bernoulli`, " ")

var clockWords = setOf("current_date current_time current_timestamp localtime localtimestamp", " ")

// The input of these types may be a word such as "today".
var (
	timeTypeNames = setOf(`date time timetz timestamp timestamptz daterange tsrange tstzrange
 datemultirange tsmultirange tstzmultirange`, " ")

	timeTypes = map[uint32]bool{
		pgtype.DateOID: true, pgtype.TimeOID: true, pgtype.TimetzOID: true, pgtype.TimestampOID: true, pgtype.TimestamptzOID: true,
		pgtype.DateArrayOID: true, pgtype.TimeArrayOID: true, pgtype.TimetzArrayOID: true, pgtype.TimestampArrayOID: true, pgtype.TimestamptzArrayOID: true,
		pgtype.DaterangeOID: true, pgtype.TsrangeOID: true, pgtype.TstzrangeOID: true,
		pgtype.DaterangeArrayOID: true, pgtype.TsrangeArrayOID: true, pgtype.TstzrangeArrayOID: true,
		pgtype.DatemultirangeOID: true, pgtype.TsmultirangeOID: true, pgtype.TstzmultirangeOID: true,
	}
)

// HasRelativeTime reports whether text, if read as a date or a time, would depend on when it is read.
func HasRelativeTime(text string) bool {
	for word := range strings.FieldsFuncSeq(strings.ToLower(text), func(r rune) bool { return r < 'a' || r > 'z' }) {
		if word == "now" || word == "today" || word == "tomorrow" || word == "yesterday" {
			return true
		}
	}
	return false
}

// isAgeToToday reports whether the token at i begins a call of age with one argument.
func isAgeToToday(tokens pgtext.Tokens, i int) bool {
	if tokens[i].Text != "age" || !tokens.At(i+1).Is("(") {
		return false
	}
	end := closing(tokens, i+1)
	return end < 0 || len(split(tokens[i+2:end], ",")) == 1
}

func (w *words) castsToTime() bool {
	for name := range w.types {
		if timeTypeNames[name] {
			return true
		}
	}
	return false
}

// hasRelativeConstant counts a constant such as 'today' unless the plan shows that it
// has stayed text, as in WHERE tab = 'today'.
func (w *words) hasRelativeConstant() bool {
	return w.relativeConstant && (w.castsToTime() || !w.relativeInPlan)
}

// vary notes that the query calls or reads something whose value changes with no write.
func (w *words) vary(verb, name string) {
	w.varies, w.unforeseeable = "it "+verb+" "+name, w.unforeseeable || !foreseeable[name]
}

// whyVaries says how the query reads the clock or draws random values, or returns "".
func (w *words) whyVaries() string {
	if w.varies == "" && w.hasRelativeConstant() {
		return "it has a constant such as 'now' or 'today'"
	}
	return w.varies
}

// timeParams returns Plan.TimeParams.
func (a *analysis) timeParams() []int {
	var numbers []int
	casts := a.words.castsToTime()
	for i, typ := range a.params {
		kind := pgshape.KindOf(typ) // a value of any other kind has no word in its text
		if timeTypes[typ] || casts && (kind == pgshape.Text || kind == pgshape.Incomparable) {
			numbers = append(numbers, i+1)
		}
	}
	return numbers
}

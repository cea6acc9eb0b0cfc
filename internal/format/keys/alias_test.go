package keys

import (
	"database/sql"
	"strings"
	"testing"
	"time"
	"unsafe"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5/pgtype"
)

func wantAlias[K comparable](t *testing.T, key K, wantID, want string) {
	t.Helper()
	e := mustNew[K](t)
	id, _, err := e.Encode(key)
	if alias, ok := e.Alias(key); id != wantID || err != nil || alias != want || !ok {
		t.Errorf("%#v has the id %q (%v) and the alias %q (%v); want %q and %q", key, id, err, alias, ok, wantID, want)
	}
}

func wantNoAlias[K comparable](t *testing.T, key K) {
	t.Helper()
	layout := mustNew[K](t).layout
	allocations := testing.AllocsPerRun(10, func() {
		if alias, ok := layout.Alias(unsafe.Pointer(&key)); ok {
			t.Errorf("%#v has the alias %q", key, alias)
		}
	})
	if allocations > 0 {
		t.Errorf("Alias(%#v) allocates %v times", key, allocations)
	}
}

func TestANullableKeyKeepsItsIDAndHasItsColumnAsAlias(t *testing.T) {
	type (
		name     sql.NullString
		embedded struct{ sql.NullInt64 }
		scoped   struct {
			Shop pgtype.Text
			ID   pgtype.Int8
			Lang sql.NullString `larder:"variant"`
		}
	)
	wantAlias(t, sql.NullString{String: "ann", Valid: true}, "ann:true", "ann")
	wantAlias(t, sql.NullString{String: "a:b", Valid: true}, "a%3Ab:true", "a:b")
	wantAlias(t, name{String: "ann", Valid: true}, "ann:true", "ann")
	wantAlias(t, embedded{sql.NullInt64{Int64: 7, Valid: true}}, "7:true", "7")
	wantAlias(t, pgtype.Int8{Int64: -7, Valid: true}, "-7:true", "-7")
	wantAlias(t, pgtype.Bool{Valid: true}, "false:true", "false")
	wantAlias(t, sql.Null[uuid.UUID]{V: someID, Valid: true}, idText+":true", idText)
	wantAlias(t, scoped{Shop: pgtype.Text{String: "a:b", Valid: true}}, "a%3Ab:true:0:false", "a%3Ab:")
}

func TestNullAndEmptyTextAreTwoKeysWithOneAlias(t *testing.T) {
	wantAlias(t, sql.NullString{Valid: true}, ":true", "")
	wantAlias(t, sql.NullString{}, ":false", "")
	wantAlias(t, sql.NullString{String: "left over"}, "left over:false", "")
	wantAlias(t, uuid.NullUUID{}, "null", "")
}

func TestSpellingsOfOneKeyShareAnAlias(t *testing.T) {
	upper := strings.ToUpper(idText)
	wantAlias(t, upper, upper, idText)
	wantAlias(t, pair{"ABC", upper}, "ABC:"+upper, "ABC:"+idText)
	wantAlias(t, pgtype.Text{String: upper, Valid: true}, upper+":true", idText)

	noon := time.Date(2026, 1, 2, 12, 0, 0, 0, time.FixedZone("", 3600))
	wantAlias(t, noon, "2026-01-02T12:00:00+01:00", "2026-01-02T11:00:00Z")
	wantAlias(t, sql.NullTime{Time: noon, Valid: true}, "2026-01-02T12%3A00%3A00+01%3A00:true", "2026-01-02T11:00:00Z")
}

func TestAKeyThatIsSpelledAsItsColumnHasNoAlias(t *testing.T) {
	wantNoAlias(t, 42)
	wantNoAlias(t, "Ann")
	wantNoAlias(t, idText)
	wantNoAlias(t, someID)
	wantNoAlias(t, localized{1, strings.ToUpper(idText)})
	wantNoAlias(t, time.Unix(0, 0).UTC())
	wantNoAlias(t, uuid.NullUUID{UUID: someID, Valid: true})
	wantNoAlias(t, pgtype.UUID{})
	if alias, ok := mustNew[string](t).Alias(strings.Repeat("A", 36)); ok {
		t.Errorf("text that is no UUID has the alias %q", alias)
	}
}

func TestEntriesStoredWithoutTheAliasHaveAnotherShape(t *testing.T) {
	if got, want := mustNew[sql.NullString](t).Shape(), "String string nullable; Valid bool"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestByteArraysAreUUIDsOrHex(t *testing.T) {
	type (
		userID  uuid.UUID
		checked struct { // Valid may be a column of its own
			ID    [2]byte
			Valid bool
		}
	)
	wantText(t, userID(someID), idText, "")
	wantText(t, pgtype.UUID{Bytes: someID, Valid: true}, idText, "")
	wantText(t, pgtype.UUID{}, "", "")
	wantText(t, pgtype.UUID{Valid: true}, uuid.Nil.String(), "")
	wantText(t, struct{ A, B pgtype.UUID }{B: pgtype.UUID{Bytes: someID, Valid: true}}, ":"+idText, "")
	wantText(t, [32]byte{0xab, 31: 1}, "ab"+strings.Repeat("00", 30)+"01", "")
	wantText(t, checked{ID: [2]byte{1, 2}}, "0102:false", "")
	wantAllocations(t, userID(someID), 1)
	wantError(t, errOf(mustNew[userID](t).Decode("abcd", "")), "not 16 bytes")
	wantError(t, errOf(mustNew[userID](t).Decode(strings.ToUpper(idText), "")), "different text")
}

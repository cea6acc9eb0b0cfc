package pgshape

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/jackc/pglogrepl"
	"pgregory.net/rapid"

	"github.com/larder-cache/larder/internal/clock"
)

const start = clock.Time(1 << 60)

var names = []string{"id", "a", "b"}

func matcherOf(shapes ...Shape) *Matcher {
	relation := &pglogrepl.RelationMessage{RelationID: 1}
	for i, name := range names {
		relation.Columns = append(relation.Columns, &pglogrepl.RelationMessageColumn{Name: name, Flags: uint8(max(1-i, 0))})
	}
	var m Matcher
	_ = m.Apply(relation, start, nil) // a description cannot fail
	for _, shape := range shapes {
		m.Register(Registered{Shape: shape, Asked: start}, new(Changes))
	}
	return &m
}

// tuple takes "n" for NULL, and "u" for a large value that is not sent.
func tuple(values ...string) *pglogrepl.TupleData {
	var t pglogrepl.TupleData
	for _, value := range values {
		column := &pglogrepl.TupleDataColumn{DataType: 't', Data: append([]byte{}, value...)}
		if value == "n" || value == "u" {
			column = &pglogrepl.TupleDataColumn{DataType: value[0]}
		}
		t.Columns = append(t.Columns, column)
	}
	return &t
}

func detailOf(shape Shape, row []string) string {
	var values [][]byte
	for _, name := range shape.Compared {
		values = append(values, tuple(row[slices.Index(names, name)]).Columns[0].Data)
	}
	return Detail(values...)
}

func TestAnUpdateEndsAllThatItAffectsAndWithOldRowsNothingElse(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		columns, row := rapid.SliceOfN(rapid.SampledFrom(names), 0, 3), rapid.SliceOfN(rapid.SampledFrom([]string{"n", "", "x"}), 3, 3)
		shape := New(1, columns.Draw(t, "compared"), columns.Draw(t, "read"), false)
		before, after, full := row.Draw(t, "before"), row.Draw(t, "after"), rapid.Bool().Draw(t, "full")

		sent, want := slices.Clone(after), map[string]bool{}
		for i, name := range names {
			if before[i] != after[i] && shape.Uses(name) {
				want[detailOf(shape, before)], want[detailOf(shape, after)] = true, true
			} else if before[i] == after[i] && after[i] == "x" && rapid.Bool().Draw(t, "large") {
				sent[i] = "u"
			}
		}
		m, msg := matcherOf(shape), &pglogrepl.UpdateMessage{RelationID: 1, NewTuple: tuple(sent...)}
		if m.DoubtOldNulls = rapid.Bool().Draw(t, "default lost"); full && m.DoubtOldNulls {
			msg.OldTupleType, msg.OldTuple = 'O', tuple(before[0], before[1], "n")
		} else if full {
			msg.OldTupleType, msg.OldTuple = 'O', tuple(before...)
		} else if before[0] != after[0] {
			msg.OldTupleType, msg.OldTuple = 'K', tuple(before[0], "n", "n")
		}
		var out Changes
		if err := m.Apply(msg, start, &out); err != nil {
			t.Fatal(err)
		}
		got := map[string]bool{}
		for _, detail := range out.All() {
			got[detail] = true
		}
		for detail := range want {
			if !got[detail] && !got[""] {
				t.Fatalf("got %v, want %v", got, want)
			}
		}
		if full && !m.DoubtOldNulls && !maps.Equal(got, want) {
			t.Fatalf("got %v, want only %v", got, want)
		}
	})
}

func TestAShapeWithAMissingColumnIsEndedWhole(t *testing.T) {
	shape := New(1, []string{"id"}, []string{"gone"}, false)
	var out Changes
	err := matcherOf(shape).Apply(&pglogrepl.UpdateMessage{RelationID: 1, NewTuple: tuple("1", "u", "u")}, start, &out)
	if err != nil || !out.ended(shape.Group()) {
		t.Errorf("got %v, %v", out, err)
	}
}

func TestRowsAreNamedUpToARateAndASize(t *testing.T) {
	shape := New(1, []string{"id"}, nil, false)
	m, next := matcherOf(shape), 0
	insert := func(n int, at time.Duration, out *Changes) bool {
		for range n {
			next++
			if err := m.Apply(&pglogrepl.InsertMessage{RelationID: 1, Tuple: tuple(fmt.Sprint(next), "", "")}, start.Add(at), out); err != nil {
				t.Fatal(err)
			}
		}
		return !out.ended(shape.Group())
	}
	if !insert(namedPerSecond, 0, new(Changes)) || insert(1, 0, new(Changes)) || !insert(namedPerSecond/2, time.Second/2, new(Changes)) {
		t.Error("the rate is not kept")
	}
	var waiting Changes
	for i := range maxDetails/namedPerSecond + 1 {
		insert(namedPerSecond, time.Duration(i+2)*time.Second, &waiting)
	}
	if !waiting.ended(shape.Group()) || waiting.details != 0 {
		t.Errorf("%d details are kept", waiting.details)
	}
}

func TestOrderedShapesLeaveTheOthersTheirAllowance(t *testing.T) {
	byID, ordered := New(1, []string{"id"}, nil, false), Shape{Table: 1, Ordered: "a", Forms: map[string]Form{"a": Whole}}.Complete()
	m := matcherOf(byID, ordered)
	var out Changes
	for i := range int64(5000) {
		row := tuple(fmt.Sprint(i), fmt.Sprint(i<<32), "x")
		if err := m.Apply(&pglogrepl.InsertMessage{RelationID: 1, Tuple: row}, start, &out); err != nil {
			t.Fatal(err)
		}
	}
	if !out.ended(ordered.Group()) || out.ended(byID.Group()) {
		t.Errorf("ended whole: the ordered shape %v, the other %v", out.ended(ordered.Group()), out.ended(byID.Group()))
	}
}

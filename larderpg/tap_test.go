package larderpg

import (
	"io"
	"testing"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/larder-cache/larder/internal/clock"
)

func TestDeallocatedStatementsAreForgotten(t *testing.T) {
	var all taps
	frontend := all.wrap(nil)(nil, io.Discard)
	tap := all.take(frontend, new(clock.Clock).Now, nil)
	for _, end := range []pgproto3.FrontendMessage{
		&pgproto3.Close{ObjectType: 'S', Name: "once"}, &pgproto3.Query{String: "DEALLOCATE once"}, &pgproto3.Query{String: "deallocate all"},
	} {
		for i, message := range []pgproto3.FrontendMessage{&pgproto3.Parse{Name: "once", Query: "SELECT 1"}, end} {
			frontend.Send(message)
			if err := frontend.Flush(); err != nil || len(tap.prepared) != 1-i {
				t.Errorf("after %+v: %v, %v", message, tap.prepared, err)
			}
		}
	}
}

func TestAStatementsEndIsFoundHoweverTheBytesArrive(t *testing.T) {
	row, _ := (&pgproto3.DataRow{Values: [][]byte{[]byte("C\x00\x00\x00\x04")}}).Encode(nil) // these two cannot fail
	whole, _ := (&pgproto3.CommandComplete{CommandTag: []byte("SELECT 1")}).Encode(row)
	for size := 1; size <= len(whole); size++ {
		var reading tap
		for at := 0; at < len(whole); at += size {
			end, headerEnd := min(at+size, len(whole)), len(row)+headerSize
			if got := reading.endsCommand(whole[at:end]); got != (at < headerEnd && headerEnd <= end) {
				t.Errorf("bytes %d to %d: %v", at, end, got)
			}
		}
	}
}

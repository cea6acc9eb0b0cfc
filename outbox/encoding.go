package outbox

import (
	"context"
	"encoding/hex"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/jackc/pgx/v5"

	"github.com/larder-cache/larder/internal/format/ref"
)

// convertSQL converts a list of hexadecimal texts to UTF-8. It leaves out those
// with a byte that has no meaning in the database's encoding, which a plain query
// would fail on. A DO block has no result, so a setting carries it out.
const convertSQL = `
	DO $$
	DECLARE
	  stored text;
	  converted text[] := '{}';
	BEGIN
	  FOREACH stored IN ARRAY '{%s}'::text[] LOOP
	    BEGIN
	      converted := array_append(converted, encode(convert(decode(stored, 'hex'), getdatabaseencoding(), 'UTF8'), 'hex'));
	    EXCEPTION WHEN untranslatable_character OR character_not_in_repertoire THEN
	    END;
	  END LOOP;
	  PERFORM set_config('larder.converted', array_to_string(converted, ' '), true);
	END $$;
	SELECT current_setting('larder.converted')`

// utf8Spellings returns, in UTF-8, the Refs of rows that the database spells
// otherwise. A relay publishes both spellings: an application whose
// client_encoding is UTF8 has this one as its key, and one that leaves it at the
// database's encoding has the stored bytes.
func utf8Spellings(ctx context.Context, tx pgx.Tx, rows []row) ([]string, error) {
	conn := tx.Conn().PgConn()
	if encoding := conn.ParameterStatus("server_encoding"); encoding == "UTF8" || encoding == "SQL_ASCII" {
		return nil, nil
	}
	var stored []string
	for _, row := range rows {
		for _, text := range row.Refs {
			if len(text) <= ref.MaxLen && !isASCII(string(text)) {
				stored = append(stored, hex.EncodeToString(text))
			}
		}
	}
	if len(stored) == 0 {
		return nil, nil
	}
	results, err := conn.Exec(ctx, fmt.Sprintf(convertSQL, strings.Join(stored, ","))).ReadAll()
	if err != nil {
		return nil, fmt.Errorf("convert Refs to UTF-8: %w", err)
	}
	var refs []string
	for digits := range strings.FieldsSeq(string(results[1].Rows[0][0])) {
		if text, err := hex.DecodeString(digits); err == nil && ref.Check(string(text)) == nil {
			refs = append(refs, string(text))
		}
	}
	return refs, nil
}

func isASCII(s string) bool {
	return !strings.ContainsFunc(s, func(r rune) bool { return r >= utf8.RuneSelf })
}

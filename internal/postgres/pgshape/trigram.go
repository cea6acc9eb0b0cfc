package pgshape

import (
	"bytes"
	"iter"
	"strings"
)

// LIKE is matched through trigrams: three ASCII letters or digits in a row, in lower case. They
// take the place of a range's buckets. A changed row ends all that its text has. A pattern
// depends on one of its own, since every text that it matches has that one too.

const (
	trigramSize = 3

	// MaxSearched is the length of the longest text whose trigrams are named. A longer one ends its shape whole.
	MaxSearched = 256
)

func isWordPart(r rune) bool {
	return 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9'
}

// IsPunctuation reports whether text is ASCII with no letter or digit, and so can be in no trigram.
func IsPunctuation(text []byte) bool {
	return !bytes.ContainsFunc(text, func(r rune) bool { return isWordPart(r) || r >= 0x80 })
}

// trigramsOf yields those of a text, in lower case.
func trigramsOf(text []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for word := range bytes.FieldsFuncSeq(text, func(r rune) bool { return !isWordPart(r) }) {
			for word = bytes.ToLower(word); len(word) >= trigramSize; word = word[1:] {
				if !yield(word[:trigramSize]) {
					return
				}
			}
		}
	}
}

// byFrequency has the most common letter of English first.
const byFrequency = "etaoinshrdlcumwfgypbvk0123456789jxqz"

// TrigramOf returns the trigram in some pieces of a pattern that the fewest texts are likely
// to have. If they have none, it returns the bucket that holds every text.
func TrigramOf(pieces ...[]byte) []byte {
	rarest, highest := widest, -1
	for _, piece := range pieces {
		for trigram := range trigramsOf(piece) {
			rarity := 0
			for _, c := range trigram {
				rarity += strings.IndexByte(byFrequency, c)
			}
			if rarity > highest {
				rarest, highest = trigram, rarity
			}
		}
	}
	return rarest
}

package pgresult

import (
	"database/sql/driver"
	"encoding/binary"
	"math"
	"time"
)

// The first byte of a cell for database/sql says what follows.
const (
	isInteger = iota
	isFloat
	isFalse
	isTrue
	isString
	isBytes
	isUTCTime
	isLocalTime
	isOffsetTime
)

// addValue reports false if a Result cannot hold the value.
func (b *builder) addValue(value driver.Value) bool {
	var fixed [17]byte
	cell := fixed[:1]
	switch v := value.(type) {
	case nil:
		b.addNull()
		return true
	case string:
		return addText(b, isString, v)
	case []byte:
		return v != nil && addText(b, isBytes, v)
	case int64:
		cell = binary.LittleEndian.AppendUint64(cell, uint64(v))
	case float64:
		cell[0] = isFloat
		cell = binary.LittleEndian.AppendUint64(cell, math.Float64bits(v))
	case bool:
		cell[0] = isFalse
		if v {
			cell[0] = isTrue
		}
	case time.Time:
		switch v.Location() {
		case time.UTC:
			cell[0] = isUTCTime
		case time.Local:
			cell[0] = isLocalTime
		default:
			// In text, a time has the offset that the server wrote.
			name, offset := v.Zone()
			if name != "" || v.Location().String() != "" {
				return false
			}
			cell[0] = isOffsetTime
			cell = binary.LittleEndian.AppendUint32(cell, uint32(offset))
		}
		cell = binary.LittleEndian.AppendUint64(cell, uint64(v.Unix()))
		cell = binary.LittleEndian.AppendUint32(cell, uint32(v.Nanosecond()))
	default:
		return false
	}
	b.cells = appendPiece(b.cells, cell)
	return b.fits(0)
}

func addText[T string | []byte](b *builder, kind byte, text T) bool {
	if !b.fits(len(text)) {
		return false
	}
	b.cells = append(append(binary.AppendUvarint(b.cells, uint64(len(text))+2), kind), text...)
	return true
}

func uint64At(s string) uint64 { return uint64(uint32At(s)) | uint64(uint32At(s[4:]))<<32 }

func timeAt(s string) time.Time { return time.Unix(int64(uint64At(s)), int64(uint32At(s[8:]))) }

// valueOf is the reverse of addValue.
func valueOf(cell string) driver.Value {
	switch body := cell[1:]; cell[0] {
	case isInteger:
		return int64(uint64At(body))
	case isFloat:
		return math.Float64frombits(uint64At(body))
	case isFalse, isTrue:
		return cell[0] == isTrue
	case isString:
		return body
	case isBytes:
		return []byte(body)
	case isUTCTime:
		return timeAt(body).UTC()
	case isLocalTime:
		return timeAt(body)
	default:
		return timeAt(body[4:]).In(time.FixedZone("", int(int32(uint32At(body)))))
	}
}

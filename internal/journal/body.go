package journal

import (
	"errors"

	"github.com/larder-cache/larder/internal/addon"
	"github.com/larder-cache/larder/internal/format/ref"
)

// Op is what a write does.
type Op string

// The operations.
const (
	Put    Op = "put"
	Delete Op = "delete"
	Add    Op = "add"
)

// A Body is the part of a write that Redis has no need to read.
type Body struct {
	Op    Op
	Key   string // as package keys encodes it
	Codec string // the name of what encoded Value
	Value []byte
}

// Seal returns the stored form of b, which opens only as the record id of the
// same namespace. An id starts with the name of its journal.
func (b Body) Seal(core addon.Core, id string) ([]byte, error) {
	plain := append(ref.AppendList(nil, []string{string(b.Op), b.Key, b.Codec}), b.Value...)
	return core.Sealer().Seal(nil, plain, binding(core, "body", id))
}

// OpenBody reverses Seal. It accepts a body from before encryption was turned on.
func OpenBody(core addon.Core, id string, sealed []byte) (Body, error) {
	plain, err := core.Sealer().OpenAny(sealed, binding(core, "body", id))
	if err != nil {
		return Body{}, err
	}
	head, value, err := ref.CutList(plain)
	if err != nil || len(head) != 3 {
		return Body{}, errors.New("the record is malformed")
	}
	return Body{Op(head[0]), head[1], head[2], value}, nil
}

const maxReason = 1024

// SealReason returns the stored form of why a record failed. It is sealed because
// a database's errors quote the row.
func SealReason(core addon.Core, id string, cause error) []byte {
	text := cause.Error()
	sealed, _ := core.Sealer().Seal(nil, []byte(text[:min(len(text), maxReason)]), binding(core, "reason", id)) // fails only on size
	return sealed
}

// OpenReason reverses SealReason.
func OpenReason(core addon.Core, id string, sealed []byte) (string, error) {
	text, err := core.Sealer().OpenAny(sealed, binding(core, "reason", id))
	return string(text), err
}

func binding(core addon.Core, field, id string) []byte {
	return ref.AppendList(nil, []string{"journal", core.Namespace(), field, id})
}

package pgcatalog

import (
	"maps"
	"slices"
)

// firstUserOID is the lowest OID of anything that did not come with the server.
const firstUserOID = 16384

// A kind is a sort of object, as the SQL of this package spells it. Those that have no
// constant are all treated alike: a change to one may affect any entry.
type kind string

const (
	relation      kind = "relation"
	schema        kind = "schema"
	function      kind = "function"
	operator      kind = "operator"
	dataType      kind = "type"
	label         kind = "label" // of an enum
	cast          kind = "cast"
	operatorClass kind = "operator class"
	role          kind = "role"
	writePath     kind = "write path" // all of them are one object
)

type objectID struct {
	kind kind
	oid  uint32
}

// An object is what one reading shows of a table, a function, a role or the like.
type object struct {
	hash   int64
	name   string // "" if queries do not find it by name
	schema uint32

	// related holds the types that a function, operator, cast, operator class or label is
	// for; the roles that may use a schema; or the roles whose rights a role has, which for
	// a superuser include itself.
	related []uint32

	builtInName bool // one of the server's own objects of its kind has its name

	grants string // of a schema: its owner and all that is granted on it

	// Of a relation.
	followed bool
	isType   bool // its columns shape values that other relations and functions give
	open     bool // every role may read it

	// Of a function or an operator.
	attached bool // a cast, an operator, a domain or the like calls it
	implied  bool // its name may be looked up for a query whose text does not have it
}

// A reading is every object at one moment.
type reading map[objectID]object

// A Change is the difference between two readings.
type Change struct {
	Any       bool     // plans may be out of date
	All       bool     // any entry may be
	Relations []uint32 // entries that read these are
	Calls     []string // and those that call a function or operator with one of these names

	// Schemas have gained an object with the name of one elsewhere. That matters to
	// the entries whose search path has such a schema before its last.
	Schemas []string
}

// enumListers are the functions whose results change when an enum gains a value.
var enumListers = []string{"enum_first", "enum_last", "enum_range"}

// A comparison works out a Change. Its rule is that an object which is altered or dropped
// affects the entries that may have used it, and one that appears affects those whose
// text may now mean it.
type comparison struct {
	before, after reading
	namesakes     map[name][]uint32 // the OIDs that had each name before

	all            bool
	relations      map[uint32]bool
	calls, schemas map[string]bool
}

type name struct {
	kind kind
	text string
}

func compare(before, after reading) Change {
	c := comparison{
		before: before, after: after, namesakes: map[name][]uint32{},
		relations: map[uint32]bool{}, calls: map[string]bool{}, schemas: map[string]bool{},
	}
	for id, was := range before {
		key := name{id.kind, was.name}
		c.namesakes[key] = append(c.namesakes[key], id.oid)
	}
	differ := false
	for id, was := range before {
		if _, exists := after[id]; !exists {
			differ = true
			c.dropped(id, was)
		}
	}
	for id, now := range after {
		was, existed := before[id]
		switch {
		case !existed:
			c.created(id, now)
		case was.hash != now.hash:
			c.altered(id, was, now)
		default:
			continue
		}
		differ = true
	}
	if c.all {
		return Change{Any: true, All: true}
	}
	return Change{
		Any: differ, Relations: slices.Sorted(maps.Keys(c.relations)),
		Calls: slices.Sorted(maps.Keys(c.calls)), Schemas: slices.Sorted(maps.Keys(c.schemas)),
	}
}

// spoil notes that what was worked out with an object may no longer be right.
func (c *comparison) spoil(id objectID, o object) {
	switch {
	case id.kind == writePath:
	case id.kind == relation && !o.isType:
		c.relations[id.oid] = true
	case id.kind == function && id.oid >= firstUserOID && !o.attached && !o.implied:
		c.calls[o.name] = true
	default:
		c.all = true
	}
}

func (c *comparison) dropped(id objectID, was object) {
	switch {
	case id.kind == schema: // its objects are dropped with it
	case id.kind == role && len(was.related) == 0:
		// A role is dropped only once nothing is granted to it, and each revocation has
		// counted by itself. So it can only have read what every role may.
		for id, o := range c.before {
			if o.open {
				c.relations[id.oid] = true
			}
		}
	default:
		c.spoil(id, was)
	}
}

func (c *comparison) altered(id objectID, was, now object) {
	if id.kind == schema && was.name != "pg_catalog" {
		c.alteredSchema(id.oid, was, now)
		return
	}
	c.spoil(id, was)
	c.spoil(id, now)
	if was.name != now.name || was.schema != now.schema {
		c.appeared(id, now)
	}
}

// alteredSchema treats the objects in a schema as lost to those who can no longer find
// them, and as new to those who now can: a search path skips a schema that its role may not use.
func (c *comparison) alteredSchema(oid uint32, was, now object) {
	// If nothing shows of the change, it may have been made and undone.
	anyone := was.name != now.name || was.grants == now.grants
	lost, gained := anyone || !covers(now.related, was.related), anyone || !covers(was.related, now.related)
	for id, o := range c.before {
		if o.schema != oid {
			continue
		}
		if lost {
			c.spoil(id, o)
		}
		if gained {
			c.appeared(id, o)
		}
	}
}

// covers reports whether every role of some is in roles, where 0 stands for all.
func covers(roles, some []uint32) bool {
	lacks := func(role uint32) bool { return !slices.Contains(roles, role) }
	return !lacks(0) || !slices.ContainsFunc(some, lacks)
}

func (c *comparison) created(id objectID, now object) {
	switch {
	case id.kind == writePath:
	case id.oid < firstUserOID: // the server's own are listed only once they have been altered
		c.all = true
	case id.kind == cast || id.kind == operatorClass:
		c.all = c.all || !c.isForNewType(id, now)
	case id.kind == label && !c.isForNewType(id, now):
		for _, lister := range enumListers {
			c.calls[lister] = true
		}
	case now.name != "" && id.kind != schema:
		c.appeared(id, now)
	}
}

// appeared notes that a name may now stand for an object, where it stood for another.
func (c *comparison) appeared(id objectID, o object) {
	switch {
	case !c.hasNamesake(id, o):
	case id.kind != function && id.kind != operator:
		in := c.after[objectID{schema, o.schema}].name
		c.schemas[in], c.all = true, c.all || in == "pg_catalog" // which is on every search path
	case !o.implied:
		c.calls[o.name] = true
	case !c.isForNewType(id, o): // or else no earlier query has a value to give it
		c.all = true
	}
}

// hasNamesake reports whether an object's name stood for another.
func (c *comparison) hasNamesake(id objectID, o object) bool {
	kinds := []kind{id.kind}
	switch id.kind {
	case relation, dataType: // every relation is a type too
		kinds = []kind{relation, dataType}
	case function: // a type's name can be called, as a cast
		kinds = []kind{function, dataType}
	default:
	}
	for _, k := range kinds {
		if slices.ContainsFunc(c.namesakes[name{k, o.name}], func(oid uint32) bool { return oid != id.oid }) {
			return true
		}
	}
	return o.builtInName && id.kind != relation // what reads a system table is never stored
}

// isForNewType reports whether an object is new, and for a type that was created with it.
func (c *comparison) isForNewType(id objectID, o object) bool {
	isNew := func(id objectID) bool {
		_, existed := c.before[id]
		_, exists := c.after[id]
		return exists && !existed
	}
	return isNew(id) && slices.ContainsFunc(o.related, func(oid uint32) bool { return isNew(objectID{dataType, oid}) })
}

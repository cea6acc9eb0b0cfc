package outbox

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/larder-cache/larder/internal/format/ref"
)

// A Trigger says what a change to a table invalidates. It needs a Cache with
// its Key, or Tags, or both.
//
// Tables and columns are named as in SQL. A name that matches nothing that way
// is tried with its capitals kept.
type Trigger struct {
	// Table may include a schema.
	Table string

	// Cache is the name given to larder.New.
	Cache string

	// Key lists the columns that make the cache's key, in the order of the key
	// struct's fields and without its variants. They need not be unique.
	Key []string

	// Tags are invalidated along with the key.
	Tags []Tag

	// Watch makes an UPDATE count only for rows in which one of these columns,
	// or a column of Key or Tags, has changed. Empty means every updated row.
	Watch []string

	// Notify wakes relays that have RelayConfig.Notify set. It makes PostgreSQL
	// commit the table's writers one at a time, and refuse them PREPARE TRANSACTION.
	Notify bool

	// PerRow fires for each row rather than each statement, which is slower for
	// bulk writes. Tables that use partitioning or inheritance, or that a
	// subscription writes, always fire per row.
	PerRow bool

	// Replace lets Install narrow the trigger that is there; see Install. Set it
	// in a migration, not in code that an old instance may run again.
	Replace bool
}

// A Tag is built from a row. With Name "category" and a column that holds 7 it
// is larder.Tag("category:7"); with no columns it is larder.Tag("category").
// Several columns are joined as the parts of a key are.
type Tag struct {
	Name    string
	Columns []string
}

// A definition is a Trigger with exact column names. Installed triggers carry
// it as their argument, in JSON, so it survives a dump and goes with its table.
type definition struct {
	Format    int             `json:"format"`
	Namespace string          `json:"namespace"`
	Cache     string          `json:"cache,omitempty"`
	Key       []string        `json:"key,omitempty"`
	Tags      []tagDefinition `json:"tags,omitempty"`
	Watch     []string        `json:"watch,omitempty"`
	Notify    bool            `json:"notify,omitempty"`
	PerRow    bool            `json:"per_row,omitempty"`
}

type tagDefinition struct {
	Name    string   `json:"name"`
	Columns []string `json:"columns,omitempty"`
}

const maxTagNameLen = 256

func (tr Trigger) check() error {
	switch {
	case strings.TrimSpace(tr.Table) == "":
		return errors.New("the trigger names no table")
	case tr.Cache == "" && len(tr.Key) > 0:
		return errors.New("the trigger has a key but no cache")
	case tr.Cache == "" && len(tr.Tags) == 0:
		return errors.New("the trigger invalidates nothing; give it a cache and a key, or a tag")
	case tr.Cache != "" && len(tr.Key) == 0:
		return fmt.Errorf("the trigger has no key; name the columns that make the key of cache %q", tr.Cache)
	}
	if err := ref.CheckName(tr.Cache); err != nil && tr.Cache != "" {
		return fmt.Errorf("the cache name %w", err)
	}
	for _, tag := range tr.Tags {
		if tag.Name == "" || len(tag.Name) > maxTagNameLen || !isText(tag.Name) {
			return fmt.Errorf("the tag name %q is not text of 1 to %d bytes", tag.Name, maxTagNameLen)
		}
		if ref.IsTag(tag.Name) || len(tag.Columns) > 0 && strings.HasSuffix(tag.Name, ":") {
			return fmt.Errorf("write the tag name %q without the # before it or the colon after it", tag.Name)
		}
	}
	return nil
}

// A columnUse is what a trigger does with a column.
type columnUse int

const (
	watched columnUse = iota
	inRef
)

// define checks a Trigger against its table.
func (tr Trigger) define(namespace string, t table) (definition, error) {
	var problems []error
	resolve := func(names []string, use columnUse) (exact []string) {
		for _, name := range names {
			c, err := t.findColumn(name)
			if err == nil && c.Virtual {
				err = fmt.Errorf("column %q of %s is a virtual generated column, which a trigger cannot read; "+
					"make it STORED, or name the columns that it is computed from", c.Name, t.sql)
			} else if err == nil && use == inRef && !c.Matches {
				err = fmt.Errorf("column %q of %s has type %s, whose text may not match a Go key; "+
					"use an integer, text, uuid, boolean or enum column, which may be a STORED generated one", c.Name, t.sql, c.Type)
			}
			problems, exact = append(problems, err), append(exact, c.Name)
		}
		return exact
	}
	d := definition{
		Format: format, Namespace: namespace, Cache: tr.Cache,
		Key: resolve(tr.Key, inRef), Watch: resolve(tr.Watch, watched),
		Notify: tr.Notify, PerRow: tr.PerRow || t.partitioned || t.inFamily || t.subscribed,
	}
	for _, tag := range tr.Tags {
		d.Tags = append(d.Tags, tagDefinition{tag.Name, resolve(tag.Columns, inRef)})
	}
	return d, errors.Join(problems...)
}

func (d definition) trigger(table string) Trigger {
	tr := Trigger{Table: table, Cache: d.Cache, Key: d.Key, Watch: d.Watch, Notify: d.Notify, PerRow: d.PerRow}
	for _, tag := range d.Tags {
		tr.Tags = append(tr.Tags, Tag(tag))
	}
	return tr
}

// idOn returns the part of the triggers' names that tells them from others on a table.
// The key is part of it, so that a table can feed one cache through two columns.
func (d definition) idOn(table string) string {
	parts := append([]string{table, d.Namespace, d.Cache}, d.Key...)
	if d.Cache == "" {
		for _, tag := range d.Tags {
			parts = append(append(parts, "", tag.Name), tag.Columns...)
		}
	}
	return fmt.Sprintf("%.6x", sha256.Sum256([]byte(strings.Join(parts, "\x00"))))
}

// refColumns returns the columns from which Refs are built, each once.
func (d definition) refColumns() []string {
	columns := slices.Clone(d.Key)
	for _, tag := range d.Tags {
		columns = append(columns, tag.Columns...)
	}
	slices.Sort(columns)
	return slices.Compact(columns)
}

// allColumns returns every column that the trigger reads, each once.
func (d definition) allColumns() []string {
	columns := append(d.refColumns(), d.Watch...)
	slices.Sort(columns)
	return slices.Compact(columns)
}

// wideRef returns a Ref that covers all that the trigger could ever name. Any
// cache may depend on a tag.
func (d definition) wideRef() string {
	if len(d.Tags) > 0 {
		return ref.Everything
	}
	return ref.Clear(d.Cache)
}

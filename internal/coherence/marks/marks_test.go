package marks

import (
	"fmt"
	"slices"
	"strconv"
	"testing"

	"pgregory.net/rapid"

	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/format/ref"
)

func TestAMillionTagsAndCacheNamesTakeBoundedRoom(t *testing.T) {
	table := New(1000)
	for i := range 1_000_000 {
		table.Apply([]string{fmt.Sprint([]string{"#", "*"}[i%50/49], i)}, Mark{clock.Time(i), int64(i)})
	}
	if n := len(table.young) + len(table.old); n > 2000 || len(table.clears) > maxClears {
		t.Errorf("%d marks and %d Clears are held", n, len(table.clears))
	}
}

// The model remembers every mark. The table may forget, but only toward caution.
func TestATinyTableNeverMissesAnInvalidationAndFreesWhatItLinked(t *testing.T) {
	keys, tags := []string{"c:1", "c:2", "c:3"}, []string{"#a", "#b", "#c", "*d", "d:1"}
	rapid.Check(t, func(t *rapid.T) {
		type linked struct {
			link    *Link
			subject Subject
			since   clock.Time
			killed  bool // by KillUntracked
		}
		var (
			table = New(rapid.IntRange(1, 3).Draw(t, "capacity"))
			now   clock.Time
			last  = map[string]clock.Time{}
			links []linked
		)
		covered := func(s Subject, since clock.Time) bool {
			return slices.ContainsFunc(slices.Concat(s.Deps, []string{s.Key, s.Clear, ref.Everything}), func(text string) bool { return last[text] > since })
		}
		t.Repeat(map[string]func(*rapid.T){
			"invalidate": func(t *rapid.T) {
				text := rapid.SampledFrom(slices.Concat(keys, tags, []string{"*c", ref.Everything})).Draw(t, "ref")
				now++
				last[text] = now
				table.Apply([]string{text}, Mark{At: now})
			},
			"link": func(t *rapid.T) {
				l := linked{link: new(Link), since: now - clock.Time(rapid.IntRange(0, int(min(now, 8))).Draw(t, "age")), subject: Subject{
					Key: rapid.SampledFrom(keys).Draw(t, "key"), Clear: "*c", SharedKey: rapid.Bool().Draw(t, "variant"), Tracked: rapid.Bool().Draw(t, "tracked"),
					Deps: rapid.SliceOfN(rapid.SampledFrom(tags), 0, 2).Draw(t, "deps"),
				}}
				if table.Link(l.link, l.subject, l.since) {
					links = append(links, l)
				} else if l.since == now {
					t.Fatal("an entry that nothing can have covered was refused")
				}
			},
			"kill untracked": func(*rapid.T) {
				table.KillUntracked()
				for i := range links {
					links[i].killed = !links[i].subject.Tracked
				}
			},
			"unlink": func(*rapid.T) {
				if len(links) > 0 {
					table.Unlink(links[0].link)
					links = links[1:]
				}
			},
			"": func(t *rapid.T) {
				for _, l := range links {
					alive, outdated := table.Alive(l.link), l.killed || covered(l.subject, l.since)
					if alive && outdated || !alive && !outdated && l.subject.SharedKey {
						t.Fatalf("%+v: alive is %v, outdated is %v", l.subject, alive, outdated)
					}
				}
			},
		})
		for _, l := range links {
			table.Unlink(l.link)
		}
		if table.owners.size+len(table.cells) > 0 {
			t.Fatalf("%d owners and %d cells are left", table.owners.size, len(table.cells))
		}
	})
}

func TestEachOfManyEntriesIsKilledByItsOwnKeyAlone(t *testing.T) {
	table, links := New(10), make([]Link, 1000)
	key := func(i int) string { return "c:" + strconv.Itoa(i) }
	for i := range links {
		table.Link(&links[i], Subject{Key: key(i), Clear: "*c"}, 0)
	}
	for i := 0; i < len(links); i += 3 {
		table.Apply([]string{key(i)}, Mark{At: 1})
	}
	for i := range links {
		if alive := table.Alive(&links[i]); alive != (i%3 != 0) {
			t.Errorf("%s: alive is %v", key(i), alive)
		}
	}
}

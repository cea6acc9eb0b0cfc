package doctor

import (
	"context"
	"errors"
	"strings"

	"github.com/larder-cache/larder/internal/postgres/pgfollow"
	"github.com/larder-cache/larder/internal/postgres/pginstall"
)

// muchWAL is more than a slot holds while its leader keeps up.
const muchWAL = 1 << 30

// checkTracking reports whether tracking is installed, and adds findings only if it is.
func (e *exam) checkTracking(ctx context.Context) bool {
	switch problem, err := pginstall.Check(ctx, e.Postgres); {
	case err != nil:
		e.add("tracking.tables", unansweredByPostgres(err))
		return false
	case errors.Is(problem, pginstall.ErrNotInstalled):
		return false
	}
	e.checkTrackedTables(ctx)
	server, err := pgfollow.ReadServer(ctx, e.Postgres)
	if err != nil {
		e.add("tracking.server", unansweredByPostgres(err))
		return true
	}
	problems := server.Problems()
	for _, problem := range problems {
		cause, remedy, _ := strings.Cut(problem.Error(), "; ")
		e.add("tracking.server", found(Failed, "%s", cause).advise("%s", remedy))
	}
	if problems != nil {
		return true
	}
	if free := server.MaxSlots - server.OtherSlots; free < 3 {
		e.add("tracking.server", found(Warning, "%s left for Larder, so a change of leader may reload every tracked entry", count(int64(free), "replication slot")).
			advise("raise max_replication_slots by %d", 3-free))
	} else if server.HeldWAL > muchWAL {
		e.add("tracking.server", found(Warning, "Larder's slots hold %d MB of WAL", server.HeldWAL>>20).
			advise("look for a long transaction; max_slot_wal_keep_size sets a limit"))
	} else {
		e.add("tracking.server", found(OK, "wal_level is logical, and Larder's slots hold %d MB of WAL", server.HeldWAL>>20))
	}
	e.checkFollowers(ctx)
	return true
}

func (e *exam) checkTrackedTables(ctx context.Context) {
	const check, shown = "tracking.tables", 10
	state, err := pginstall.Read(ctx, e.Postgres)
	if err != nil {
		e.add(check, unansweredByPostgres(err))
		return
	}
	e.add("tracking.upkeep", judgeUpkeep(state.Upkeep))
	var others []string
	failing := false
	for _, t := range state.Tables {
		if t.WritesFail {
			failing = true
			e.add(check, found(Failed, "on %s: %s", t.Name, t.Problem))
		} else if !t.Followed {
			others = append(others, t.Name)
		}
	}
	if others == nil {
		if !failing {
			e.add(check, found(OK, "%s followed", count(int64(len(state.Tables)), "table")))
		}
		return
	}
	e.add(check, found(Warning, "%s not followed, so what reads them is not cached; among them %s",
		count(int64(len(others)), "table"), strings.Join(others[:min(len(others), shown)], ", ")).
		advise("run `larder postgres install --all`; `larder postgres status` gives each reason"))
}

func judgeUpkeep(upkeep pginstall.Upkeep) Finding {
	switch upkeep {
	case pginstall.ByTrigger:
		return found(OK, "an event trigger looks after the installation, inside each migration")
	case pginstall.ByLeader:
		return found(Warning, "there is no event trigger, so a migration can make UPDATE and DELETE fail until the leader has seen it").
			advise("run `larder postgres install` as a role that may make event triggers, if you have one")
	default:
		return found(Warning, "nothing looks after the installation, so a migration can make UPDATE and DELETE fail").
			advise("run `larder postgres install` again")
	}
}

func (e *exam) checkFollowers(ctx context.Context) {
	const check = "tracking.leader"
	groups, err := pgfollow.ReadGroups(ctx, e.Postgres)
	if err != nil {
		e.add(check, unansweredByPostgres(err))
		return
	}
	if len(groups) == 0 {
		f := found(Warning, "no process tracks this database").advise("start the application, with larderpg.Open")
		if refusal, _ := pgfollow.TryReplication(ctx, e.Postgres.Config().ConnConfig); refusal != nil { // no answer is no refusal
			f.Advice += "; this role may not replicate, so give it REPLICATION or run `larder postgres follow` with one that has it"
		}
		e.add(check, f)
	}
	for _, g := range groups {
		switch members := count(int64(g.Members), "follower"); {
		case !g.Led:
			e.add(check, found(Failed, "%s in group %s, and none streams the WAL, so nothing tracked is cached", members, g.Name).
				advise("read their log; if their role may not replicate, run `larder postgres follow` with their namespace, Redis and id secret"))
		case g.Lag > overdue/10:
			e.add(check, found(Failed, "the leader of group %s is %v behind, so tracked entries are not served", g.Name, rounded(g.Lag)).
				advise("look for a very large transaction, or a synchronous standby that is down"))
		default:
			e.add(check, found(OK, "%s in group %s, whose leader is %v behind", members, g.Name, rounded(g.Lag)))
		}
	}
}

/*
 * A commit that wrote no table in use waits for nothing. So a table comes into use only
 * once every process with a lease knows that it has.
 *
 * There is one table and one commit. The reader's process is never told of the commit,
 * which is the worst that skipping the wait can lead to.
 *
 * Claim: an entry that is stored reflects a commit whose writer did not wait.
 */
#include "guards.h"

#define ANSWER_WHEN_ALL_KNOW    GUARD(1) /* or their leases have run out */
#define SKIP_ONLY_UNDER_A_LEASE GUARD(2)
#define LOOK_AFTER_THE_COMMIT   GUARD(3) /* not before the statement is sent */
#define GRANT_BEHIND_THE_NEWS   GUARD(4)

#define LEASE 2
#define END   5

byte now;
bool committed, skipped;

/* The leader */
bool inUse, answered;
byte awaited; /* the end of the writer's lease when the table came into use */

/* The writer's process */
bool knows;
byte leaseEnd;

#define QUIET (!knows && (now < leaseEnd || !SKIP_ONLY_UNDER_A_LEASE))

proctype world() {
end:	do
	:: d_step { now < END -> now++ }
	:: d_step { !inUse -> inUse = true; awaited = leaseEnd }
	:: d_step { inUse && !knows -> knows = true }
	:: d_step { !inUse || knows || !GRANT_BEHIND_THE_NEWS -> leaseEnd = now + LEASE }
	:: d_step { inUse && (knows || now >= awaited || !ANSWER_WHEN_ALL_KNOW) -> answered = true }
	od
}

proctype writer() {
	bool wasQuiet;
	d_step { wasQuiet = QUIET };
	committed = true;
	d_step { skipped = (LOOK_AFTER_THE_COMMIT -> QUIET : wasQuiet) }
}

proctype reader() {
	bool current;
end:	answered;
	current = committed;
	USEFUL_IF(skipped);
	assert(current || !skipped)
}

init {
	atomic { CHOOSE_GUARDS; run world(); run writer(); run reader() }
}

/*
 * The wait after a commit. A member serves tracked entries only under a lease from the
 * leader. The writer returns when the member has acknowledged the change, or when every
 * lease that does not cover the commit has run out.
 *
 * There is one row, one commit and one member, whose entry is from before the commit.
 * Any message may be lost or late, any process may stop for any time, and the leader
 * may be replaced. A deposed leader may still send what it had decided.
 *
 * Claim: once the writer has returned, the member does not serve its entry.
 */
#include "guards.h"

#define WAIT_FOR_THE_MEMBER       GUARD(1) /* until it acknowledges, or its lease ends */
#define LEASE_COUNTS_FROM_ASKING  GUARD(2) /* not from when the grant arrives */
#define GRANT_BEHIND_THE_CHANGES  GUARD(3) /* of every commit before its barrier */
#define NO_GRANT_ACROSS_A_GAP     GUARD(4)
#define HEIR_HONOURS_OLD_LEASES   GUARD(5)
#define BARRIER_SHOWS_LEASES      GUARD(6) /* in its own statement, not when they are granted */
#define STOP_SERVING_THEN_LEAVE   GUARD(7)

#define LEASE 2
#define END   5
#define NONE  255

mtype = { change, grant };

byte now;
bool committed, returned;
byte committedAt;

/* The leader */
bool replaced, published, acknowledged;
byte expiry;        /* of the member's lease, as far as the leader knows */
byte awaited;       /* the same, when the change was published */
byte shown;         /* what a writer that gets no answer reads in the database */
byte barrier = NONE; /* when the renewal that it will answer was asked for */
bool covers;        /* the barrier came after the commit */
bool deposed;       /* it is an earlier leader's */

byte renewal = NONE;                      /* on its way to the leader */
chan down = [2] of { mtype, byte, bool }; /* for a grant: when it was asked for; whether the change went before it */

/* The member */
bool cached = true, left;
byte leaseEnd;

proctype time() {
end:	do
	:: d_step { now < END -> now++ }
	od
}

proctype writer() {
	d_step { committed = true; committedAt = now };
end:	if
	:: published && (acknowledged || now >= awaited || !WAIT_FOR_THE_MEMBER) /* the leader's answer */
	:: now >= committedAt + LEASE                                            /* no answer, and no database */
	:: now >= shown                                                          /* no answer */
	fi;
	returned = true
}

proctype leader() {
end:	do
	:: d_step {
		barrier == NONE && renewal != NONE ->
		barrier = renewal; renewal = NONE; covers = committed; deposed = false; expiry = now + LEASE;
		shown = (BARRIER_SHOWS_LEASES -> now + LEASE : shown)
	   }
	:: atomic {
		committed && !published && nfull(down) -> published = true; awaited = expiry;
		if
		:: down ! change, 0, false
		:: skip /* lost */
		fi
	   }
	:: d_step {
		barrier != NONE && (!covers || published && !deposed || !GRANT_BEHIND_THE_CHANGES) && len(down) < 2 ->
		down ! grant, barrier, published && !deposed; barrier = NONE; covers = false;
		shown = (BARRIER_SHOWS_LEASES -> shown : now + LEASE)
	   }
	:: d_step {
		!replaced -> replaced = true; deposed = true; acknowledged = false;
		expiry = (HEIR_HONOURS_OLD_LEASES -> now + LEASE : 0); awaited = expiry; shown = expiry
	   }
	od
}

proctype member() {
	byte asked;
	bool behindChange;
end:	do
	:: d_step { renewal == NONE && !left -> renewal = now }
	:: d_step { down ? change, _, _ -> cached = false }
	:: d_step {
		down ? grant, asked, behindChange ->
		if
		:: left || behindChange && cached && NO_GRANT_ACROSS_A_GAP
		:: else -> leaseEnd = (LEASE_COUNTS_FROM_ASKING -> asked : now) + LEASE
		fi;
		asked = 0; behindChange = false
	   }
	:: d_step { !acknowledged && (!cached || left) -> acknowledged = true }
	:: d_step { !left -> left = true; leaseEnd = (STOP_SERVING_THEN_LEAVE -> 0 : leaseEnd) }
	:: d_step { cached && now < leaseEnd -> USEFUL_IF(committed && replaced); assert(!returned) }
	od
}

init {
	atomic { CHOOSE_GUARDS; run time(); run writer(); run leader(); run member() }
}

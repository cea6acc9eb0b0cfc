/*
 * The switch between the log and the leader's own messages, which come by Pub/Sub or by
 * NOTIFY; here NOTIFY stands for both. The leader sends each commit's Refs to the log and
 * in a message, and a process has a watermark from each. lease.pml adds the lease.
 *
 * There is one row, and every commit changes it. Time is the count of commits.
 *
 * Claim: a local entry reflects every commit that either watermark has passed,
 * and one from Redis every commit that the log's has.
 */
#include "guards.h"

#define FAILED_PUBLISH_IS_KEPT    GUARD(1) /* and sent before the log's next watermark */
#define GAP_ENDS_LISTENING        GUARD(2)
#define LISTENING_DROPS_LOCAL     GUARD(3) /* unless the log has passed its start */
#define LISTENING_KEEPS_OFF_REDIS GUARD(4) /* until the log has passed its start */
#define UNLOGGED_KEEPS_OFF_REDIS  GUARD(5) /* until the log has passed what NOTIFY alone brought */
#define HEARD_JUDGES_REDIS        GUARD(6) /* a heard position counts, though the view is behind it */
#define NEW_EPOCH_DROPS_LOCAL     GUARD(7) /* unless NOTIFY covers it */
#define SURVIVORS_NEED_NOTIFY     GUARD(8) /* the new log lacks the old one's records */
#define SURVIVORS_END_WITH_NOTIFY GUARD(9) /* if it stops before it has passed the new epoch's start */

#define COMMITS 2
#define NONE    255

byte commits, sent;

/* Redis. Every record ends the entry. */
byte epoch, epochStart, head, logWatermark;
byte value, stamp = NONE;
bool owed; /* the leader has Refs that it could not append */

/* What is on its way to the process: a commit, and its position or 0. */
chan notices = [COMMITS] of { byte, byte };

/* The process */
byte viewEpoch, view, mark, logged, heard;
bool listening, covered; /* covered: a watermark has come by NOTIFY since listening began */
byte listenedFrom, offRedisUntil;
byte cached = NONE;
byte survivedAt;         /* the local entry outlived an epoch at this time */

#define DROP cached = NONE; survivedAt = 0

inline stopListening() {
	listening = false; covered = false; listenedFrom = 0;
	if
	:: heard < survivedAt && SURVIVORS_END_WITH_NOTIFY -> DROP
	:: else
	fi;
	do
	:: notices ? _, _
	:: empty(notices) -> break
	od
}

proctype leader() {
	byte pos;
end:	do
	:: d_step { commits < COMMITS -> commits++ }
	:: atomic {
		sent < commits -> sent++;
		if
		:: head++; pos = head; owed = false
		:: owed = FAILED_PUBLISH_IS_KEPT
		fi;
		if
		:: listening -> notices ! sent, pos
		:: listening && !GAP_ENDS_LISTENING /* lost */
		:: !listening
		fi;
		pos = 0
	   }
	:: d_step { owed -> head++; owed = false }
	:: d_step { !owed && logWatermark < sent -> logWatermark = sent }
	od
}

/* Another process stores the entry, and Redis comes back empty. Positions are times, so they go on. */
proctype redis() {
end:	do
	:: d_step { stamp == NONE -> value = commits; stamp = head }
	:: d_step { epoch == 0 -> epoch++; epochStart = head; logWatermark = 0; stamp = NONE; value = 0 }
	od
}

proctype follower() {
end:	do
	:: d_step { /* a probe */
		if
		:: viewEpoch != epoch ->
			viewEpoch = epoch; view = epochStart;
			if
			:: !covered && NEW_EPOCH_DROPS_LOCAL -> DROP
			:: else -> survivedAt = (cached != NONE && covered -> sent : 0)
			fi
		:: else
		fi;
		if
		:: head > view && head > mark -> DROP
		:: else
		fi;
		view = head; mark = MAX(mark, head); logged = MAX(logged, logWatermark)
	   }
	od
}

proctype listener() {
	byte commit, pos;
end:	do
	:: d_step {
		!listening -> listening = true; listenedFrom = sent;
		offRedisUntil = (LISTENING_KEEPS_OFF_REDIS -> MAX(offRedisUntil, sent) : offRedisUntil)
	   }
	:: atomic { listening -> stopListening() }
	:: d_step {
		notices ? commit, pos;
		if
		:: pos == 0 -> DROP; offRedisUntil = (UNLOGGED_KEEPS_OFF_REDIS -> MAX(offRedisUntil, commit) : offRedisUntil)
		:: else -> DROP; mark = MAX(mark, pos)
		fi;
		commit = 0; pos = 0
	   }
	:: d_step { /* a watermark comes by NOTIFY, behind all that was sent before it */
		listening && empty(notices) ->
		if
		:: !covered && logged < listenedFrom && LISTENING_DROPS_LOCAL -> DROP
		:: else
		fi;
		covered = true; heard = sent
	   }
	od
}

/* A load or a fetch that a mark overtakes installs nothing, so each is one step here. */
proctype reader() {
end:	do
	:: d_step { cached == NONE -> cached = commits }
	:: d_step {
		cached == NONE && stamp != NONE && viewEpoch == epoch && logged >= offRedisUntil &&
		stamp >= (HEARD_JUDGES_REDIS -> mark : view) ->
		assert(value >= logged); cached = value
	   }
	:: d_step {
		cached != NONE ->
		USEFUL_IF(survivedAt > 0 && heard > logged);
		assert(cached >= (heard < survivedAt && SURVIVORS_NEED_NOTIFY -> heard : MAX(heard, logged)))
	   }
	od
}

init {
	atomic { CHOOSE_GUARDS; run leader(); run redis(); run follower(); run listener(); run reader() }
}

/*
 * Witnesses: an entry in Redis outlives the reader's marks.
 *
 * There is one dependency. Its witness holds a position, and says that no record
 * after that position names the dependency.
 *
 * Claim: an entry that a reader accepts reflects every record it has applied.
 */
#include "guards.h"

#define APPEND_DELETES_WITNESS   GUARD(1) /* in the same script, not afterwards */
#define STORER_CHECKS_MARKS      GUARD(2) /* from its stamp to its view */
#define STORER_MINDS_ITS_FLOOR   GUARD(3) /* marks say nothing below it */
#define SCRIPT_CHECKS_LOG        GUARD(4) /* from the storer's view to the head */
#define SCRIPT_MINDS_TRIMMING    GUARD(5) /* it cannot check records that are gone */
#define MISSING_IS_A_MISS        GUARD(6)
#define WITNESS_NOT_AFTER_STAMP  GUARD(7) /* a later entry may have made it again */
#define READER_MINDS_UNWITNESSED GUARD(8) /* an append deletes no witness while the log's slot moves */

#define RECORDS 4
#define NONE    255

/* Redis */
byte head, trimmed;
byte named;              /* bit p: record p names the dependency */
byte unwitnessed;        /* the last record that deleted no witness */
byte witness = NONE;
byte entry = NONE;       /* its stamp */

#define NAMED_IN(after, upTo) ((named & ((2 << upTo) - 1)) >> (after + 1) != 0)

/* A view and a floor only rise. */
inline rise(position, limit) {
	do
	:: position < limit -> position++
	:: break
	od
}

proctype publisher() {
end:	do
	:: d_step { head < RECORDS -> head++ } /* unrelated */
	:: d_step { head < RECORDS -> head++; named = named | 1 << head; unwitnessed = head }
	:: d_step {
		head < RECORDS -> head++; named = named | 1 << head;
		if
		:: APPEND_DELETES_WITNESS -> witness = NONE
		:: else
		fi
	   }
	   if
	   :: APPEND_DELETES_WITNESS
	   :: else -> witness = NONE
	   fi
	od
}

proctype redis() {
end:	do
	:: d_step { trimmed < head -> trimmed++ }
	:: d_step { witness != NONE -> witness = NONE } /* evicted */
	od
}

/* Of two storers, only the first stores the entry that is read. Both make the witness. */
proctype storer(bool ours) {
	byte stamp, view, floor;
	atomic { rise(stamp, head); view = stamp }
	atomic { /* the load has ended */
		rise(view, head); rise(floor, view);
		if
		:: ours -> entry = stamp
		:: else
		fi;
		if
		:: STORER_MINDS_ITS_FLOOR && stamp < floor -> goto done
		:: STORER_CHECKS_MARKS && NAMED_IN(MAX(stamp, floor), view) -> goto done
		:: else -> floor = 0
		fi
	}
	atomic { /* the script */
		if
		:: SCRIPT_MINDS_TRIMMING && view < trimmed
		:: SCRIPT_CHECKS_LOG && NAMED_IN(MAX(view, trimmed), head)
		:: else -> witness = (witness < stamp -> witness : stamp)
		fi;
done:		stamp = 0; view = 0; floor = 0
	}
}

/* Records only add to what a reader must not miss, so it is judged on its latest view. */
proctype reader() {
	byte view, floor;
end:	atomic {
		entry != NONE -> rise(view, head); rise(floor, view);
		if
		:: NAMED_IN(MAX(entry, floor), view) -> goto miss
		:: else
		fi;
		if
		:: entry >= floor
		:: else ->
			if
			:: witness == NONE && MISSING_IS_A_MISS -> goto miss
			:: witness != NONE && witness > entry && WITNESS_NOT_AFTER_STAMP -> goto miss
			:: entry < unwitnessed && READER_MINDS_UNWITNESSED -> goto miss
			:: else -> USEFUL_IF(true)
			fi
		fi;
		assert(!NAMED_IN(entry, view));
miss:		view = 0; floor = 0
	}
}

init {
	atomic { CHOOSE_GUARDS; run publisher(); run redis(); run storer(true); run storer(false); run reader() }
}

/*
 * A change of schema that the event trigger announces in the WAL. The stream only
 * learns that there was one; the watcher reads the catalogs to see what it ends.
 *
 * Every commit is such a change, and ends the one entry. PostgreSQL can decode a
 * commit before queries see it.
 *
 * Claim: an entry reflects every commit that the watermark has passed.
 */
#include "guards.h"

#define BARRIER_WAITS_FOR_READING GUARD(1) /* of each announcement before it */
#define READ_WHEN_VISIBLE         GUARD(2)
#define DROP_ONLY_THOSE_READ      GUARD(3) /* more announcements may come during a reading */

#define COMMITS 3
#define NONE    255

byte written, visible;  /* commits in the WAL, and those that queries see */
byte decoded;           /* the stream has put these announcements in the inbox */
byte dropped;           /* and the watcher has taken these out again */
byte known;             /* the schema of the last reading */
byte barrier = NONE, watermark;
byte value = NONE;

proctype database() {
end:	do
	:: d_step { written < COMMITS -> written++ }
	:: d_step { visible < written -> visible++ }
	:: d_step { decoded < written -> decoded++ }
	od
}

proctype watcher() {
	byte taken, read;
end:	do
	:: d_step { barrier == NONE -> barrier = visible }
	:: d_step { dropped < decoded -> taken = decoded }
	   d_step { visible >= taken || !READ_WHEN_VISIBLE -> read = visible }
	   d_step {
		value = (read != known -> NONE : value); known = read;
		dropped = (DROP_ONLY_THOSE_READ -> taken : decoded); taken = 0; read = 0
	   }
	od
}

proctype publisher() {
end:	do
	:: d_step {
		barrier != NONE && barrier <= (BARRIER_WAITS_FOR_READING -> dropped : decoded) ->
		watermark = barrier; barrier = NONE
	   }
	od
}

proctype reader() {
end:	do
	:: d_step { value == NONE -> value = visible }
	:: d_step { value != NONE -> USEFUL_IF(watermark > 0); assert(value >= watermark) }
	od
}

init {
	atomic { CHOOSE_GUARDS; run database(); run watcher(); run publisher(); run reader() }
}

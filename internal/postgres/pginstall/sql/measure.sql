-- Gives the query that says whether table $1 holds a large value: one that takes 100 kB after compression.
-- It reads a sample of about 2 MB. There is no row if the table is too small for such a value, or may not be read.
--
-- Planning a query of a table can run its owner's functions, such as an index's, with the rights of whoever asks.
-- So a superuser reads the TOAST table, in which a value is a series of 2 kB chunks. Other roles cannot. They read
-- the table itself, and only if its owner or the session's user has their rights already.
SELECT CASE WHEN rolsuper THEN
           (SELECT format('SELECT EXISTS (SELECT FROM %s WHERE ctid = ANY (%L::tid[]) AND chunk_seq + 0 >= 50)',
                          c.reltoastrelid::regclass, array_agg(format('(%s,%s)', page, item)))
              FROM (SELECT pg_relation_size(c.reltoastrelid) / current_setting('block_size')::int AS pages) size,
                   generate_series(0, pages - 1, pages / 256 + 1) page, generate_series(1, 4) item)
       ELSE
           format('SELECT EXISTS (SELECT FROM ONLY %s TABLESAMPLE SYSTEM (%s) REPEATABLE (0) WHERE greatest(0%s) >= 100000)',
                  c.oid::regclass, least(100, 100 * 2e6 / (pg_relation_size(c.oid) + 1)),
                  (SELECT string_agg(format(', pg_column_size(%I)', attname), '') FROM pg_attribute
                    WHERE attrelid = c.oid AND attnum > 0 AND attlen = -1 AND NOT attisdropped AND attgenerated <> 'v'))
       END
  FROM pg_class c, pg_roles r
 WHERE c.oid = $1 AND r.rolname = current_user AND (SELECT pg_relation_size(c.reltoastrelid)) >= 100000
   AND (rolsuper OR pg_has_role(c.relowner, r.oid, 'MEMBER') OR pg_has_role(session_user, r.oid, 'MEMBER'))

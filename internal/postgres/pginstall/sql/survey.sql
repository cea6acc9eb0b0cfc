-- Says for each table how it stands and what should change. It reads only catalogs, and locks no table.
--   $1  the tables
--   $2  the record, with the entries by OID
--   $3  the tables that are known to hold large values
--   $4  the tables that the user is installing now, whose own replica identity may be replaced
--   $5  the role that would make the changes
WITH publications AS MATERIALIZED (
    SELECT p.oid, p.pubname = 'larder_tracking' AS ours, p.puballtables, p.pubviaroot,
           -- Since PostgreSQL 18, the generated columns of a replica identity must be published.
           coalesce(to_jsonb(p) ->> 'pubgencols' <> 's', false) AS omits_generated
      FROM pg_publication p WHERE p.pubupdate OR p.pubdelete)
SELECT c.oid, format('%I.%I', n.nspname, c.relname) AS name, c.reltoastrelid AS toast, facts.owned,
       c.relreplident::text AS identity, key.identity IS NOT NULL AND NOT others.refuse_key AS has_key,
       facts.published, facts.filtered, facts.marked, facts.made_full,
       failure.why AS failure, failure.elsewhere AS fails_elsewhere, reason.for_key, refusal.why AS refusal,
       next.publish, next.mark, next.identity AS next_identity, next.publish_generated,
       CASE WHEN next.identity <> c.relreplident::text THEN
           format('ALTER TABLE ONLY %I.%I REPLICA IDENTITY ', n.nspname, c.relname) ||
           CASE next.identity WHEN 'f' THEN 'FULL' WHEN 'd' THEN 'DEFAULT' WHEN 'n' THEN 'NOTHING' ELSE format('USING INDEX %I', key.index) END
       END AS alter_identity,
       CASE WHEN c.relreplident = 'i' AND key.identity = 'i' THEN quote_ident(key.index) END AS index,
       wanted.identity IS NULL AND next.identity <> own.identity AS cannot_go_back,
       -- A table that FULL is or would be Larder's choice for, and that could do without.
       wanted.identity = 'f' AND next.mark AND key.identity IS NOT NULL AND NOT others.refuse_key
           AND family.follow IS DISTINCT FROM 'full' AND c.reltoastrelid <> 0 AS worth_measuring,
       next.publish <> facts.published OR next.mark <> facts.marked OR next.identity <> c.relreplident::text
           OR next.publish_generated OR facts.filtered AND facts.owned AS needs_work
  FROM unnest($1) given (oid)

  -- OFFSET 0 has each step worked out by itself and once: not as a scan of a whole catalog, nor again wherever it is used.
  JOIN LATERAL (SELECT * FROM pg_class WHERE oid = given.oid OFFSET 0) c ON c.relkind = 'r' AND c.relpersistence <> 't' AND c.oid >= 16384
  JOIN LATERAL (SELECT nspname FROM pg_namespace WHERE oid = c.relnamespace OFFSET 0) n ON n.nspname <> 'information_schema'

 CROSS JOIN LATERAL (
       SELECT pg_has_role($5, c.relowner, 'USAGE') AS owned, c.oid = ANY ($4) AS installing,
              published, filtered, marked, entry ->> 'before' AS before, entry ->> 'index' AS index_before,
              c.relreplident = 'f' AND (marked OR coalesce(entry ? 'made_full', false)) AS made_full
         FROM (SELECT coalesce(bool_or(pubname = 'larder_tracking'), false) AS published,
                      coalesce(bool_or(pubname = 'larder_tracking' AND (prqual IS NOT NULL OR prattrs IS NOT NULL)), false) AS filtered,
                      coalesce(bool_or(pubname = 'larder_tracking_full'), false) AS marked,
                      $2 -> 'tables' -> c.oid::text AS entry
                 FROM pg_publication_rel r, LATERAL (SELECT pubname FROM pg_publication WHERE oid = r.prpubid OFFSET 0) p
                WHERE r.prrelid = c.oid) membership
       OFFSET 0) facts

  -- The table and its ancestors, nearest first. The user's choice passes to children of either kind,
  -- but a publication or a subscription only to partitions.
 CROSS JOIN LATERAL (
       WITH RECURSIVE line (oid, depth) AS (
           SELECT c.oid, 0
           UNION ALL SELECT inhparent, depth + 1 FROM line, LATERAL (SELECT inhparent FROM pg_inherits WHERE inhrelid = line.oid OFFSET 0) i)
       SELECT array_agg(oid ORDER BY depth) FILTER (WHERE depth = 0 OR c.relispartition) AS line,
              (array_remove(array_agg($2 -> 'tables' -> oid::text ->> 'follow' ORDER BY depth), NULL))[1] AS follow
         FROM line) family

 CROSS JOIN LATERAL (
       SELECT coalesce(array_agg(attname) FILTER (WHERE attgenerated = 's'), '{}') AS stored,
              coalesce(bool_or(attgenerated = 'v'), false) AS virtual
         FROM pg_attribute
        WHERE current_setting('server_version_num')::int >= 180000
          AND attrelid = c.oid AND attnum > 0 AND attgenerated <> '' AND NOT attisdropped) generated

  -- Its key: the index that is or was its replica identity, or else its primary key. A deferrable one does not count.
  LEFT JOIN LATERAL (
       SELECT CASE WHEN chosen THEN 'i' ELSE 'd' END AS identity, relname AS index,
              ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = c.oid AND attnum = ANY ((indkey::int2[])[0:indnkeyatts - 1])) AS columns
         FROM pg_index, LATERAL (SELECT relname FROM pg_class WHERE oid = indexrelid OFFSET 0) x,
              LATERAL (SELECT c.relreplident = 'i' AND indisreplident
                           OR facts.made_full AND quote_ident(relname) IS NOT DISTINCT FROM facts.index_before AS chosen) choice
        WHERE indrelid = c.oid AND indisunique AND indisvalid AND indimmediate AND indpred IS NULL AND indexprs IS NULL
          AND (indisprimary OR chosen AND NOT EXISTS (
               SELECT FROM pg_attribute WHERE attrelid = c.oid AND attnum = ANY ((indkey::int2[])[0:indnkeyatts - 1]) AND NOT attnotnull))
        ORDER BY chosen DESC LIMIT 1) key ON true

  -- What the publications that have the table demand of its replica identity, as PostgreSQL checks at each UPDATE and DELETE.
 CROSS JOIN LATERAL (
       SELECT count(*) FILTER (WHERE NOT ours) > 0 AS have_it,
              max(refuses_full) FILTER (WHERE NOT ours) AS refuse_full,
              coalesce(bool_or(refuses_key) FILTER (WHERE NOT ours), false) AS refuse_key,
              max(CASE WHEN c.relreplident = 'f' THEN refuses_full
                       WHEN c.relreplident::text IS DISTINCT FROM key.identity THEN 'it has no replica identity'
                       WHEN refuses_key THEN 'a publication''s columns or row filter do not fit its key' END) AS refuse_now,
              coalesce(bool_or(ours AND omits_generated), false) AS ours_omits_generated
         FROM publications p
         LEFT JOIN LATERAL (
              SELECT true AS member,
                     (SELECT array_agg(attname) FROM pg_attribute WHERE r.prattrs IS NOT NULL AND attrelid = a.oid AND attnum = ANY (r.prattrs::int2[])) AS listed,
                     (SELECT array_agg(attname) FROM regexp_matches(r.prqual::text, ':varattno (\d+)', 'g') m, pg_attribute
                       WHERE attrelid = a.oid AND attnum = m[1]::int2) AS filtered_on
                FROM unnest(family.line) WITH ORDINALITY a (oid, depth)
                LEFT JOIN LATERAL (SELECT * FROM pg_publication_rel WHERE prrelid = a.oid OFFSET 0) r ON r.prpubid = p.oid
               WHERE r.oid IS NOT NULL OR EXISTS (
                     SELECT FROM pg_publication_namespace
                      WHERE pnpubid = p.oid AND pnnspid = (SELECT relnamespace FROM pg_class WHERE oid = a.oid))
               ORDER BY CASE WHEN p.pubviaroot THEN -depth ELSE depth END LIMIT 1) m ON true
        CROSS JOIN LATERAL (
              SELECT CASE WHEN generated.virtual THEN 'it has a virtual generated column'
                          WHEN listed IS NOT NULL THEN 'a publication has a column list for it'
                          WHEN generated.stored <> '{}' AND omits_generated THEN 'a publication leaves out its generated column' END AS refuses_full,
                     coalesce(NOT filtered_on <@ key.columns, false)
                         OR coalesce(NOT key.columns <@ listed, omits_generated AND key.columns && generated.stored, false) AS refuses_key) demands
        WHERE p.puballtables OR m.member) others

 CROSS JOIN LATERAL (
       SELECT against_full, coalesce(against_full,
                  CASE WHEN family.follow = 'key' THEN 'that was asked for'
                       WHEN family.follow IS DISTINCT FROM 'full' AND c.oid = ANY ($3) THEN 'it holds large values' END) AS for_key, subscribed
         FROM (SELECT key.identity IS NOT DISTINCT FROM 'i'
                      AND EXISTS (SELECT FROM pg_subscription_rel WHERE srrelid = ANY (family.line)) AS subscribed OFFSET 0) s,
              LATERAL (SELECT CASE WHEN generated.virtual THEN 'it has a virtual generated column'
                                   WHEN subscribed THEN 'a subscription finds its rows by that index'
                                   ELSE others.refuse_full END AS against_full) a
       OFFSET 0) reason

 CROSS JOIN LATERAL (
       SELECT CASE WHEN reason.subscribed AND facts.made_full THEN 'its subscription cannot find rows without the index that was its replica identity'
                   ELSE others.refuse_now END AS why,
              facts.made_full AND (reason.subscribed OR others.refuse_full IS NOT NULL) AS elsewhere
       OFFSET 0) failure

  -- The identity under which to follow it, or NULL to leave it alone.
 CROSS JOIN LATERAL (
       SELECT CASE WHEN NOT chosen OR c.relpersistence <> 'p' THEN NULL
                   WHEN c.relreplident = 'n' AND NOT facts.installing THEN NULL
                   WHEN c.relreplident = 'f' AND NOT facts.made_full AND NOT (facts.installing AND family.follow IS NOT DISTINCT FROM 'key')
                       THEN CASE WHEN reason.against_full IS NULL THEN 'f' END
                   WHEN key.identity IS NOT NULL AND NOT others.refuse_key AND (reason.for_key IS NOT NULL OR settled_on_key) THEN key.identity
                   WHEN reason.against_full IS NULL THEN 'f' END AS identity, chosen
         FROM (SELECT coalesce(family.follow <> 'no',
                               facts.published OR $2 -> 'all' = 'true' AND n.nspname NOT IN ('larder_outbox', 'larder_lock')) AS chosen,
                      c.relreplident::text = key.identity AND (facts.published OR key.identity = 'i')
                          AND NOT facts.installing AND family.follow IS DISTINCT FROM 'full' AS settled_on_key) s
       OFFSET 0) wanted

 CROSS JOIN LATERAL (
       SELECT CASE WHEN c.relpersistence <> 'p' THEN 'it is unlogged, so its changes are not in the WAL'
                   WHEN NOT wanted.chosen THEN 'it is not installed'
                   WHEN wanted.identity IS NOT NULL THEN CASE WHEN NOT facts.owned THEN format('role %I does not own it', $5) END
                   WHEN c.relreplident = 'n' AND NOT facts.installing THEN 'its replica identity was set to NOTHING'
                   WHEN c.relreplident = 'f' AND NOT facts.made_full THEN reason.against_full || ', and its replica identity was set to FULL'
                   WHEN key.identity IS NULL THEN reason.against_full || ', and has no primary key, so publishing it would make UPDATE fail'
                   ELSE reason.against_full || ', and a publication does not fit its key' END AS why) refusal

  -- The identity that it would have without Larder, and whether another publication would then refuse its writes.
 CROSS JOIN LATERAL (
       SELECT identity, others.have_it AND CASE WHEN identity = 'f' THEN others.refuse_full IS NOT NULL
                                                ELSE identity IS DISTINCT FROM key.identity OR others.refuse_key END AS refused
         FROM (SELECT CASE WHEN facts.before IN ('n', 'f') AND (facts.made_full OR facts.published AND c.relreplident = 'd') THEN facts.before
                           WHEN facts.made_full THEN coalesce(key.identity, 'd')
                           ELSE c.relreplident::text END AS identity) s
       OFFSET 0) own

 CROSS JOIN LATERAL (
       SELECT identity, publish,
              CASE WHEN NOT facts.owned THEN facts.marked
                   ELSE publish AND identity = 'f' AND c.relreplident <> 'f' OR identity = 'f' AND facts.made_full END AS mark,
              publish AND others.ours_omits_generated AND generated.stored <> '{}' AS publish_generated
         FROM (SELECT CASE WHEN NOT facts.owned THEN c.relreplident::text
                           WHEN wanted.identity IS NOT NULL THEN wanted.identity
                           WHEN own.refused AND NOT failure.elsewhere THEN c.relreplident::text
                           ELSE own.identity END AS identity,
                      CASE WHEN facts.owned THEN wanted.identity IS NOT NULL
                           ELSE facts.published AND wanted.chosen AND failure.why IS NULL END AS publish) s
       OFFSET 0) next

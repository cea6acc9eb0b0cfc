-- Reads the record, which is the comment on the publication, as one JSON object: "all", and under
-- "tables" the entry of each table that still exists, by its present OID.
--
-- An OID finds a table after a rename, but means nothing after a dump and restore, where the name
-- finds it. The record's stamp tells which case this is. Format 1 has no stamp.
WITH record AS MATERIALIZED (
    SELECT p.oid AS publication, coalesce(obj_description(p.oid, 'pg_publication'), '{}')::jsonb AS body
      FROM pg_publication p WHERE p.pubname = 'larder_tracking'),
entries AS MATERIALIZED (
    SELECT entry, (entry ->> 'oid')::oid AS oid, publication, body -> 'larder' = '1' AS first_format,
           body ->> 'stamp' = (SELECT concat(oid, '/', xmin) FROM pg_publication WHERE pubname = 'larder_tracking_full') AS stamped,
           (SELECT c.oid FROM pg_class c
             WHERE c.relname = name[2]::name AND c.relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = name[1]::name)) AS by_name
      FROM record, jsonb_array_elements(body -> 'tables') entry, parse_ident(entry ->> 'name') name),
found AS (
    SELECT CASE WHEN NOT EXISTS (SELECT FROM pg_class c WHERE c.oid = e.oid) THEN by_name
                WHEN stamped THEN oid
                WHEN first_format AND bool_or(by_name = oid) OVER () THEN oid
                WHEN first_format AND by_name IS NULL
                     AND EXISTS (SELECT FROM pg_publication_rel WHERE prrelid = e.oid AND prpubid = publication) THEN oid
                ELSE by_name END AS oid,
           CASE WHEN first_format AND entry ->> 'before' <> 'f' THEN entry || '{"made_full": true}' ELSE entry END AS entry
      FROM entries e)
SELECT jsonb_build_object(
    'all', coalesce((SELECT body -> 'all' FROM record), 'false'),
    'tables', coalesce((SELECT jsonb_object_agg(oid::text, entry - 'oid' - 'name') FROM found WHERE oid IS NOT NULL), '{}'))

CREATE OR REPLACE FUNCTION larder_tracking.record() RETURNS jsonb
LANGUAGE plpgsql STABLE {{settings}} AS $body$
BEGIN
IF EXISTS (SELECT FROM pg_publication, pg_namespace WHERE pubname = 'larder_tracking' AND nspname = 'larder_tracking' AND pubowner <> nspowner) THEN
    -- Another role has written the record, and these functions must not carry out its wishes.
    RAISE insufficient_privilege USING MESSAGE = 'publication larder_tracking and schema larder_tracking have different owners';
END IF;
RETURN (
{{record}}
);
END
$body$;

CREATE OR REPLACE FUNCTION larder_tracking.survey(oid[], jsonb, oid[], oid[], name)
RETURNS TABLE (oid oid, name text, toast oid, owned bool, identity text, has_key bool,
    published bool, filtered bool, marked bool, made_full bool, failure text, fails_elsewhere bool, for_key text, refusal text,
    publish bool, mark bool, next_identity text, publish_generated bool, alter_identity text, index text,
    cannot_go_back bool, worth_measuring bool, needs_work bool)
LANGUAGE plpgsql STABLE {{settings}} AS $body$
#variable_conflict use_column
BEGIN
RETURN QUERY
{{survey}};
END
$body$;

CREATE OR REPLACE FUNCTION larder_tracking.remember(follow_all bool, changes jsonb) RETURNS void
LANGUAGE plpgsql {{settings}} AS $body$
-- Merges changes, which are entries by table name, into the record, and drops what no longer says anything.
DECLARE
    stored jsonb;
BEGIN
    PERFORM pg_advisory_xact_lock({{lock}});
    stored := larder_tracking.record();
    EXECUTE format('COMMENT ON PUBLICATION larder_tracking IS %L', jsonb_build_object(
        'larder', {{format}},
        'stamp', (SELECT concat(oid, '/', xmin) FROM pg_publication WHERE pubname = 'larder_tracking_full'),
        'all', follow_all OR stored -> 'all' = 'true',
        'tables', (
            SELECT coalesce(jsonb_agg(entry || jsonb_build_object('oid', c.oid::int8, 'name', c.oid::regclass::text) ORDER BY c.oid), '[]')
              FROM (SELECT key::oid AS oid, value FROM jsonb_each(stored -> 'tables')) was
              FULL JOIN (SELECT key::regclass::oid AS oid, value FROM jsonb_each(changes)) changed USING (oid)
              JOIN pg_class c USING (oid),
                   jsonb_strip_nulls(coalesce(was.value, '{}') || coalesce(changed.value, '{}')) merged,
                   LATERAL (SELECT merged
                       - CASE WHEN merged ->> 'before' = 'd' THEN 'before' ELSE '' END
                       - CASE WHEN c.relreplident <> 'f' OR EXISTS (
                                   SELECT FROM pg_publication_rel r JOIN pg_publication p ON p.oid = r.prpubid
                                    WHERE r.prrelid = c.oid AND p.pubname = 'larder_tracking_full') THEN 'made_full' ELSE '' END AS entry) e
             WHERE entry <> '{}')));
END
$body$;

CREATE OR REPLACE FUNCTION larder_tracking.is_large(oid) RETURNS bool
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off SET row_security = off AS $body$
-- With row_security off, a policy gives an error instead of running its author's code with this role's rights.
DECLARE
    query text := (
{{measure}}
    );
    large bool := false;
BEGIN
    IF query IS NOT NULL THEN
        EXECUTE query INTO large;
    END IF;
    RETURN large;
EXCEPTION WHEN insufficient_privilege THEN
    RETURN false;
END
$body$;

CREATE OR REPLACE FUNCTION larder_tracking.change(target oid, cause text) RETURNS void
LANGUAGE plpgsql {{settings}} AS $body$
-- Does to one table what the survey asks for. The cause is one of:
--   upkeep   follow the record
--   install  the same, but a table that is not published yet may lose its own replica identity
--   named    the same, even if it is published
--   release  put the table back as it was without Larder
DECLARE
    stored jsonb := larder_tracking.record();
    patience text := current_setting('lock_timeout');
    outer_work text := current_setting('larder.working', true);
    installing oid[] := '{}';
    large oid[] := '{}';
    t record;
BEGIN
    IF cause = 'release' THEN
        stored := jsonb_set(stored, ARRAY['tables', target::text], coalesce(stored -> 'tables' -> target::text, '{}') || '{"follow": "no"}');
    ELSIF cause = 'named' OR cause = 'install' AND NOT EXISTS (
            SELECT FROM pg_publication_rel r JOIN pg_publication p ON p.oid = r.prpubid
             WHERE r.prrelid = target AND p.pubname = 'larder_tracking') THEN
        installing := ARRAY[target];
    END IF;
    SELECT * INTO t FROM larder_tracking.survey(ARRAY[target], stored, '{}', installing, current_user);
    IF t.worth_measuring AND larder_tracking.is_large(target) THEN
        large := ARRAY[target];
    ELSIF t.needs_work IS NOT TRUE THEN
        RETURN;
    END IF;

    -- This lock holds up no read or write. It keeps out other changes of schema, so what the survey says next stays true.
    IF t.owned THEN
        EXECUTE format('LOCK TABLE ONLY %s IN SHARE UPDATE EXCLUSIVE MODE', t.name);
    END IF;
    SELECT * INTO t FROM larder_tracking.survey(ARRAY[target], stored, large, installing, current_user);
    IF t.needs_work IS NOT TRUE THEN
        RETURN;
    END IF;

    PERFORM set_config('larder.working', 'on', true);
    IF installing <> '{}' AND t.alter_identity IS NOT NULL AND NOT t.made_full
            AND (t.identity <> 'd' OR NOT t.published AND stored -> 'tables' -> target::text ? 'before') THEN
        PERFORM larder_tracking.remember(false, jsonb_build_object(t.name, jsonb_build_object('before', t.identity, 'index', t.index)));
    END IF;
    IF t.publish_generated THEN
        EXECUTE 'ALTER PUBLICATION larder_tracking SET (publish_generated_columns = stored)';
    END IF;
    IF t.published AND (t.filtered OR NOT t.publish) THEN
        EXECUTE format('ALTER PUBLICATION larder_tracking DROP TABLE ONLY %s', t.name);
    END IF;
    IF t.publish AND (t.filtered OR NOT t.published) THEN
        EXECUTE format('ALTER PUBLICATION larder_tracking ADD TABLE ONLY %s', t.name);
    END IF;
    IF t.mark AND NOT t.marked THEN
        EXECUTE format('ALTER PUBLICATION larder_tracking_full ADD TABLE ONLY %s', t.name);
    ELSIF t.marked AND NOT t.mark THEN
        BEGIN
            EXECUTE format('ALTER PUBLICATION larder_tracking_full DROP TABLE ONLY %s', t.name);
        EXCEPTION WHEN lock_not_available THEN
            -- Another migration has the publication. Writes that fail must not wait for that, and the mark can go later.
            IF t.failure IS NULL THEN
                RAISE;
            END IF;
        END;
    END IF;

    -- Writes queue behind either of the next two locks, so they come last, and the wait is short.
    IF cause <> 'release' AND patience::interval NOT BETWEEN '1 ms' AND '{{stall}}' THEN
        PERFORM set_config('lock_timeout', '{{stall}}', true);
    END IF;
    IF t.alter_identity IS NOT NULL THEN
        EXECUTE t.alter_identity;
    ELSIF t.publish AND (t.filtered OR NOT t.published) THEN
        -- Either lock waits out open writers. Without that:
        --   writer: UPDATE       here: ADD TABLE, COMMIT       writer: COMMIT, which is never streamed
        EXECUTE format('LOCK TABLE ONLY %s IN SHARE ROW EXCLUSIVE MODE', t.name);
    END IF;
    PERFORM set_config('lock_timeout', patience, true), set_config('larder.working', coalesce(outer_work, ''), true);
END
$body$;

CREATE OR REPLACE FUNCTION larder_tracking.attempt(target oid, cause text, wait_ms int) RETURNS text
LANGUAGE plpgsql {{settings}} SET lock_timeout = '{{stall}}' AS $body$
-- Tries change once, and returns 'done'. If the table is in use it returns 'busy', or 'failing' if its writes fail meanwhile.
DECLARE
    outer_work text := current_setting('larder.working', true);
    t record;
BEGIN
    PERFORM set_config('lock_timeout', greatest(wait_ms, 1)::text, true);
    BEGIN
        PERFORM larder_tracking.change(target, cause);
        RETURN 'done';
    EXCEPTION WHEN lock_not_available OR deadlock_detected OR object_in_use THEN
        SELECT * INTO t FROM larder_tracking.survey(ARRAY[target], larder_tracking.record(), '{}', '{}', current_user);
    END;
    IF t.fails_elsewhere THEN
        RETURN 'failing';
    ELSIF t.failure IS NOT NULL AND t.published THEN
        -- Leaving the publication also lets writes through, and waits for no reader or writer.
        BEGIN
            PERFORM set_config('larder.working', 'on', true);
            EXECUTE format('ALTER PUBLICATION larder_tracking DROP TABLE ONLY %s', t.name);
            PERFORM set_config('larder.working', coalesce(outer_work, ''), true);
        EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
            RETURN 'failing';
        END;
    END IF;
    RETURN 'busy';
END
$body$;

CREATE OR REPLACE FUNCTION larder_tracking.install(target regclass, cause text) RETURNS void
LANGUAGE plpgsql {{settings}} AS $body$
-- One table's step in a printed script.
DECLARE
    deadline timestamptz := clock_timestamp() + '{{patience}}';
BEGIN
    WHILE larder_tracking.attempt(target::oid, cause, {{vacuum_ms}}) <> 'done' LOOP
        IF clock_timestamp() > deadline THEN
            RAISE lock_not_available USING MESSAGE = format('open transactions kept %s locked; run this again', target);
        END IF;
        PERFORM pg_sleep_for('{{pause}}');
    END LOOP;
END
$body$;

CREATE OR REPLACE FUNCTION larder_tracking.maintain(target oid, wait_ms int) RETURNS text
LANGUAGE plpgsql SECURITY DEFINER {{settings}} AS $body$
-- The leader's way in. Other roles are refused, since a caller could keep the locks that this takes.
BEGIN
    IF NOT EXISTS (SELECT FROM pg_roles
                    WHERE (rolreplication OR rolname IN ('rds_replication', current_user)) AND pg_has_role(session_user, oid, 'MEMBER')) THEN
        RAISE insufficient_privilege USING MESSAGE = 'only a role that may replicate can maintain Larder''s publication';
    END IF;
    RETURN larder_tracking.attempt(target, 'upkeep'::text, least(wait_ms, {{stall_ms}}));
END
$body$;

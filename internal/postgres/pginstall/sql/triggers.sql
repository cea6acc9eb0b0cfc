CREATE OR REPLACE FUNCTION larder_tracking.altered(clause text) RETURNS SETOF text
LANGUAGE plpgsql {{settings}} AS $body$
-- Gives the tables, named as they were written, for which the running SQL has an ALTER TABLE with this clause.
-- PostgreSQL does not tell an event trigger what an ALTER TABLE is about to do, so the text is all there is.
DECLARE
    word constant text := '(?:"(?:[^"]|"")+"|[^\s".;,()'']+)';
    source text;
BEGIN
    GET DIAGNOSTICS source = PG_CONTEXT; -- has the statements that functions are running
    IF octet_length(current_query()) <= 100000 THEN -- a longer script would be searched again for each of its statements
        source := source || ';' || current_query();
    END IF;
    IF source ~* clause THEN
        RETURN QUERY SELECT DISTINCT m[1] FROM regexp_matches(source,
            format('alter\s+table\s+(?:if\s+exists\s+)?(?:only\s+)?(%1$s(?:\.%1$s)?)\s+(?:[^;]*,\s*)?%2$s', word, clause), 'gi') m;
    END IF;
END
$body$;

CREATE OR REPLACE FUNCTION larder_tracking.release(target oid) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER {{settings}} AS $body$
-- Takes a table of the caller's own out of Larder's publications. after_ddl puts it back if it can.
BEGIN
    IF pg_has_role(session_user, (SELECT relowner FROM pg_class WHERE oid = target AND relpersistence = 'p'), 'MEMBER') THEN
        PERFORM larder_tracking.change(target, 'release'::text);
        PERFORM set_config('larder.released', concat_ws(',', nullif(current_setting('larder.released', true), ''), target), true);
    END IF;
END
$body$;

CREATE OR REPLACE FUNCTION larder_tracking.before_alter() RETURNS event_trigger
LANGUAGE plpgsql AS $body$
-- PostgreSQL refuses SET UNLOGGED for a table in any publication. This runs with the caller's rights and
-- search_path, so that a name means what it means to the caller.
BEGIN
    IF pg_catalog.texteq(pg_catalog.current_setting('larder.working', true), 'on') THEN
        RETURN;
    END IF;
    PERFORM larder_tracking.release(pg_catalog.to_regclass(name)::pg_catalog.oid)
       FROM larder_tracking.altered(E'set\\s+unlogged'::pg_catalog.text) name;
EXCEPTION WHEN OTHERS THEN
    RAISE WARNING 'Larder could not release a table for SET UNLOGGED: %', SQLERRM;
END
$body$;

CREATE OR REPLACE FUNCTION larder_tracking.descendants(roots oid[]) RETURNS oid[]
LANGUAGE plpgsql STABLE {{settings}} AS $body$
BEGIN
    RETURN ARRAY(
        WITH RECURSIVE tree (oid) AS (
            SELECT unnest(roots) UNION SELECT child FROM tree, LATERAL (SELECT inhrelid FROM pg_inherits WHERE inhparent = tree.oid OFFSET 0) i (child))
        SELECT oid FROM tree);
END
$body$;

CREATE OR REPLACE FUNCTION larder_tracking.touched_tables() RETURNS oid[]
LANGUAGE plpgsql {{settings}} AS $body$
-- Gives the tables that the command made or altered.
DECLARE
    named oid[] := ARRAY(
        SELECT DISTINCT objid FROM pg_event_trigger_ddl_commands()
         WHERE classid = 'pg_class'::regclass AND object_type IN ('table', 'table column', 'foreign table')
           AND command_tag IN ('CREATE TABLE', 'CREATE TABLE AS', 'SELECT INTO', 'ALTER TABLE'));
    released oid[] := string_to_array(current_setting('larder.released', true), ',');
BEGIN
    IF released <> '{}' THEN
        PERFORM set_config('larder.released', '', true);
        named := named || ARRAY(SELECT oid FROM pg_class WHERE oid = ANY (released) AND pg_has_role(session_user, relowner, 'MEMBER'));
    END IF;
    IF named = '{}' THEN
        RETURN named;
    END IF;
    -- ATTACH PARTITION names only the parent. Its other partitions are passed over: this transaction has not written their rows.
    RETURN named || larder_tracking.descendants(ARRAY(
        SELECT member FROM unnest(larder_tracking.descendants(named)) member
         WHERE (SELECT age(xmin) <= 0 FROM pg_class WHERE oid = member)));
END
$body$;

CREATE OR REPLACE FUNCTION larder_tracking.replicated_tables() RETURNS oid[]
LANGUAGE plpgsql {{settings}} AS $body$
-- Gives the tables of the publications and subscriptions that the command made or altered.
DECLARE
    command record;
    tables oid[] := '{}';
BEGIN
    FOR command IN SELECT object_type, objid FROM pg_event_trigger_ddl_commands() WHERE object_type ~ '^(publication|subscription)' LOOP
        tables := tables || CASE command.object_type
            WHEN 'subscription' THEN ARRAY(SELECT srrelid FROM pg_subscription_rel WHERE srsubid = command.objid)
            WHEN 'publication relation' THEN ARRAY(SELECT prrelid FROM pg_publication_rel WHERE oid = command.objid)
            WHEN 'publication namespace' THEN ARRAY(
                SELECT c.oid FROM pg_class c WHERE relkind IN ('r', 'p')
                   AND relnamespace = (SELECT pnnspid FROM pg_publication_namespace WHERE oid = command.objid))
            ELSE ARRAY(
                SELECT prrelid FROM pg_publication_rel WHERE prpubid = command.objid
                UNION SELECT c.oid FROM pg_class c WHERE relkind IN ('r', 'p')
                   AND relnamespace IN (SELECT pnnspid FROM pg_publication_namespace WHERE pnpubid = command.objid)
                UNION SELECT c.oid FROM pg_class c WHERE relkind = 'r' AND (SELECT puballtables FROM pg_publication WHERE oid = command.objid))
            END;
    END LOOP;
    RETURN larder_tracking.descendants(tables);
END
$body$;

CREATE OR REPLACE FUNCTION larder_tracking.yield_full() RETURNS void
LANGUAGE plpgsql {{settings}} AS $body$
-- Setting FULL where Larder already has changes no catalog, but from then on FULL is the user's, and stays.
DECLARE
    name text;
    target regclass;
BEGIN
    FOR name IN SELECT larder_tracking.altered('replica\s+identity\s+full'::text) LOOP
        FOR target IN
            SELECT DISTINCT objid FROM pg_event_trigger_ddl_commands(), parse_ident(name, false) part
             WHERE part[cardinality(part)]::name = (SELECT relname FROM pg_class WHERE oid = objid)
               AND (SELECT oid FROM pg_publication WHERE pubname = 'larder_tracking_full') = ANY (
                   ARRAY(SELECT prpubid FROM pg_publication_rel WHERE prrelid = objid))
        LOOP
            EXECUTE format('ALTER PUBLICATION larder_tracking_full DROP TABLE ONLY %s', target);
        END LOOP;
    END LOOP;
EXCEPTION WHEN lock_not_available OR invalid_parameter_value THEN
    RAISE WARNING 'Larder could not note that REPLICA IDENTITY FULL is now the user''s own: %', SQLERRM;
END
$body$;

CREATE OR REPLACE FUNCTION larder_tracking.keep(touched oid[], at_risk oid[]) RETURNS void
LANGUAGE plpgsql {{settings}} AS $body$
-- Follows the record for the touched tables. It changes those at risk only if their writes would fail, since the
-- command has not locked them. Only in that case does it wait for a lock, for a minute at most. It leaves the rest to
-- the leader: ALTER PUBLICATION locks the publication until the commit, so a migration beside this one may have it.
DECLARE
    deadline timestamptz := clock_timestamp() + '1 minute';
    wait_ms int;
    outcome text;
    t record;
BEGIN
    FOR t IN SELECT oid, name
               FROM larder_tracking.survey(ARRAY(SELECT DISTINCT unnest(touched || at_risk)), larder_tracking.record(), '{}', '{}', current_user)
              WHERE needs_work AND (failure IS NOT NULL OR oid = ANY (touched)) LOOP
        wait_ms := CASE WHEN current_setting('larder.waited', true) = 'on' THEN 1 ELSE {{stall_ms}} END;
        BEGIN
            LOOP
                outcome := larder_tracking.attempt(t.oid, 'upkeep'::text, wait_ms);
                -- The lock never comes if its holder is itself waiting for this transaction.
                EXIT WHEN outcome <> 'failing' OR clock_timestamp() > deadline OR EXISTS (
                    SELECT FROM pg_locks WHERE (relation = t.oid OR classid = 'pg_publication'::regclass) AND granted
                       AND pg_backend_pid() = ANY (pg_blocking_pids(pid)));
                wait_ms := {{stall_ms}};
                PERFORM pg_sleep_for('{{pause}}');
            END LOOP;
            IF outcome <> 'done' THEN
                PERFORM set_config('larder.waited', 'on', true);
            END IF;
            IF outcome = 'failing' THEN
                RAISE WARNING 'UPDATE and DELETE on % will fail until Larder''s leader or `larder postgres install` can lock it', t.name;
            END IF;
        EXCEPTION WHEN OTHERS THEN
            RAISE WARNING 'Larder could not look after %: %', t.name, SQLERRM;
        END;
    END LOOP;
END
$body$;

CREATE OR REPLACE FUNCTION larder_tracking.after_ddl() RETURNS event_trigger
LANGUAGE plpgsql SECURITY DEFINER {{settings}} SET lock_timeout = '{{stall}}' AS $body$
-- Looks after the tables that a command touched, and tells the leader that the schema has changed.
-- It turns its own errors into warnings, so that the command goes through.
DECLARE
    touched oid[] := '{}';
    at_risk oid[] := '{}';
BEGIN
    BEGIN
        IF TG_EVENT = 'sql_drop' THEN
            IF NOT EXISTS (SELECT FROM pg_event_trigger_dropped_objects() WHERE (original OR normal) AND NOT is_temporary
                              AND address_names[1] IS DISTINCT FROM 'pg_temp') THEN
                RETURN;
            END IF;
        ELSIF NOT EXISTS (SELECT FROM pg_event_trigger_ddl_commands() WHERE schema_name IS DISTINCT FROM 'pg_temp')
                AND coalesce(current_setting('larder.released', true), '') = '' THEN
            RETURN;
        END IF;

        IF current_setting('larder.working', true) = 'on' THEN
            NULL; -- the command is Larder's own
        ELSIF TG_EVENT = 'ddl_command_end' THEN
            touched := larder_tracking.touched_tables();
            IF TG_TAG ~ 'PUBLICATION|SUBSCRIPTION' THEN
                at_risk := larder_tracking.replicated_tables();
            END IF;
        ELSIF EXISTS (SELECT FROM pg_event_trigger_dropped_objects()
                       WHERE (original OR normal) AND object_type IN ('index', 'table constraint', 'table column')) THEN
            -- A key may be gone. The catalogs no longer say whose it was, but the command has locked that table.
            at_risk := ARRAY(
                SELECT relation FROM pg_locks
                 WHERE pid = pg_backend_pid() AND mode IN ('AccessExclusiveLock', 'ShareUpdateExclusiveLock')
                   AND (SELECT relkind = 'r' AND relreplident <> 'f' FROM pg_class WHERE oid = relation));
        END IF;

        IF TG_TAG = 'ALTER TABLE' AND touched <> '{}' THEN
            PERFORM larder_tracking.yield_full();
        END IF;
        IF touched || at_risk <> '{}' THEN
            PERFORM larder_tracking.keep(touched, at_risk);
        END IF;
    EXCEPTION WHEN OTHERS THEN
        RAISE WARNING 'Larder could not look after its publication: %', SQLERRM USING HINT = 'Run `larder doctor`.';
    END;
    BEGIN
        PERFORM pg_logical_emit_message(true, '{{message}}', ''::text);
    EXCEPTION WHEN insufficient_privilege THEN
        RAISE WARNING 'Larder could not announce a change of schema: %', SQLERRM;
    END;
END
$body$;

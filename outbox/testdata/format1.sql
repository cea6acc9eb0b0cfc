-- pg_dump of a database with an outbox of format 1: two triggers, waiting rows and a row set aside.

SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

CREATE SCHEMA larder_outbox;

CREATE FUNCTION larder_outbox.format_version() RETURNS integer
    LANGUAGE sql IMMUTABLE
    AS $$SELECT 1$$;

CREATE FUNCTION larder_outbox.record_8ec624f99152() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
DECLARE
  found_refs text[];
BEGIN
  -- This block only reads, so its subtransaction takes no transaction id.
  BEGIN
    IF TG_OP = 'UPDATE' THEN
      found_refs := ARRAY[concat('event:', replace(replace(left(NEW."tenant"::text COLLATE "C", 4096), '%', '%25'), ':', '%3A'), ':', replace(replace(left(NEW."name"::text COLLATE "C", 4096), '%', '%25'), ':', '%3A'))];
      IF found_refs <> ARRAY[concat('event:', replace(replace(left(OLD."tenant"::text COLLATE "C", 4096), '%', '%25'), ':', '%3A'), ':', replace(replace(left(OLD."name"::text COLLATE "C", 4096), '%', '%25'), ':', '%3A'))] THEN
        found_refs := found_refs || ARRAY[concat('event:', replace(replace(left(OLD."tenant"::text COLLATE "C", 4096), '%', '%25'), ':', '%3A'), ':', replace(replace(left(OLD."name"::text COLLATE "C", 4096), '%', '%25'), ':', '%3A'))];
      END IF;
    ELSIF TG_OP = 'INSERT' THEN
      found_refs := ARRAY[concat('event:', replace(replace(left(NEW."tenant"::text COLLATE "C", 4096), '%', '%25'), ':', '%3A'), ':', replace(replace(left(NEW."name"::text COLLATE "C", 4096), '%', '%25'), ':', '%3A'))];
    ELSIF TG_OP = 'DELETE' THEN
      found_refs := ARRAY[concat('event:', replace(replace(left(OLD."tenant"::text COLLATE "C", 4096), '%', '%25'), ':', '%3A'), ':', replace(replace(left(OLD."name"::text COLLATE "C", 4096), '%', '%25'), ':', '%3A'))];
    ELSE
      found_refs := ARRAY['*event'];
    END IF;
  EXCEPTION WHEN undefined_column OR datatype_mismatch THEN
    RAISE WARNING 'larder: trigger % on % invalidates whole caches: %', TG_NAME, TG_TABLE_NAME, SQLERRM
      USING HINT = 'A column has changed. See "larder outbox status".';
    found_refs := ARRAY['*event'];
  END;

  INSERT INTO larder_outbox.pending (namespace, refs) VALUES ('shop', found_refs);
  PERFORM pg_notify('larder_outbox', 'shop');
  RETURN NULL;
END
$$;

CREATE FUNCTION larder_outbox.record_9f404e34f1a7() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
DECLARE
  found_refs text[];
  many boolean := false;
  same_refs boolean;
BEGIN
  -- This block only reads, so its subtransaction takes no transaction id.
  BEGIN
    IF TG_OP = 'UPDATE' THEN
      many := EXISTS (SELECT ROW(r."category_id", r."id", r."price")::text FROM new_rows r OFFSET 1000);
      IF NOT many THEN
        found_refs := ARRAY(SELECT unnest(ARRAY[concat('product:', left(c1::text COLLATE "C", 4096)), concat('#category:', left(c0::text COLLATE "C", 4096))]) FROM (SELECT v.* FROM (SELECT row_number() OVER () AS place, ROW(r."category_id", r."id", r."price")::text AS image, r."category_id" AS c0, r."id" AS c1 FROM old_rows r) o FULL JOIN (SELECT row_number() OVER () AS place, ROW(r."category_id", r."id", r."price")::text AS image, r."category_id" AS c0, r."id" AS c1 FROM new_rows r) n USING (place), LATERAL (VALUES (o.place, o.c0, o.c1), (n.place, n.c0, n.c1)) v (place, c0, c1) WHERE o.image IS DISTINCT FROM n.image) changed LIMIT 1000 + 1);
      END IF;
    ELSIF TG_OP = 'INSERT' THEN
      found_refs := ARRAY(SELECT unnest(ARRAY[concat('product:', left(c1::text COLLATE "C", 4096)), concat('#category:', left(c0::text COLLATE "C", 4096))]) FROM (SELECT r."category_id" AS c0, r."id" AS c1 FROM new_rows r) changed LIMIT 1000 + 1);
    ELSIF TG_OP = 'DELETE' THEN
      found_refs := ARRAY(SELECT unnest(ARRAY[concat('product:', left(c1::text COLLATE "C", 4096)), concat('#category:', left(c0::text COLLATE "C", 4096))]) FROM (SELECT r."category_id" AS c0, r."id" AS c1 FROM old_rows r) changed LIMIT 1000 + 1);
    ELSE
      found_refs := ARRAY['*'];
    END IF;
  EXCEPTION WHEN undefined_column OR datatype_mismatch THEN
    RAISE WARNING 'larder: trigger % on % invalidates whole caches: %', TG_NAME, TG_TABLE_NAME, SQLERRM
      USING HINT = 'A column has changed. See "larder outbox status".';
    found_refs := ARRAY['*'];
  END;

  IF many OR cardinality(found_refs) > 1000 THEN
    IF TG_OP = 'INSERT' OR same_refs THEN
      INSERT INTO larder_outbox.pending (namespace, refs)
      SELECT 'shop', array_agg(ref) FROM (
        SELECT ref, (row_number() OVER () - 1) / 1000 AS chunk
        FROM (WITH changed AS (SELECT r."category_id" AS c0, r."id" AS c1 FROM new_rows r) SELECT concat('product:', left(c1::text COLLATE "C", 4096)) FROM changed UNION ALL SELECT concat('#category:', left(c0::text COLLATE "C", 4096)) FROM (SELECT DISTINCT c0 FROM changed) d) named (ref)
      ) numbered GROUP BY chunk;
    ELSIF TG_OP = 'UPDATE' THEN
      INSERT INTO larder_outbox.pending (namespace, refs)
      SELECT 'shop', array_agg(ref) FROM (
        SELECT ref, (row_number() OVER () - 1) / 1000 AS chunk
        FROM (WITH changed AS (SELECT v.* FROM (SELECT row_number() OVER () AS place, ROW(r."category_id", r."id", r."price")::text AS image, r."category_id" AS c0, r."id" AS c1 FROM old_rows r) o FULL JOIN (SELECT row_number() OVER () AS place, ROW(r."category_id", r."id", r."price")::text AS image, r."category_id" AS c0, r."id" AS c1 FROM new_rows r) n USING (place), LATERAL (VALUES (o.place, o.c0, o.c1), (n.place, n.c0, n.c1)) v (place, c0, c1) WHERE o.image IS DISTINCT FROM n.image) SELECT concat('product:', left(c1::text COLLATE "C", 4096)) FROM (SELECT DISTINCT c1 FROM changed) d UNION ALL SELECT concat('#category:', left(c0::text COLLATE "C", 4096)) FROM (SELECT DISTINCT c0 FROM changed) d) named (ref)
      ) numbered GROUP BY chunk;
    ELSE
      INSERT INTO larder_outbox.pending (namespace, refs)
      SELECT 'shop', array_agg(ref) FROM (
        SELECT ref, (row_number() OVER () - 1) / 1000 AS chunk
        FROM (WITH changed AS (SELECT r."category_id" AS c0, r."id" AS c1 FROM old_rows r) SELECT concat('product:', left(c1::text COLLATE "C", 4096)) FROM changed UNION ALL SELECT concat('#category:', left(c0::text COLLATE "C", 4096)) FROM (SELECT DISTINCT c0 FROM changed) d) named (ref)
      ) numbered GROUP BY chunk;
    END IF;
  ELSIF cardinality(found_refs) > 0 THEN
    INSERT INTO larder_outbox.pending (namespace, refs) VALUES ('shop', found_refs);
  ELSE
    RETURN NULL;
  END IF;
  RETURN NULL;
END
$$;

SET default_tablespace = '';

SET default_table_access_method = heap;

CREATE TABLE larder_outbox.pending (
    id bigint NOT NULL,
    created_at timestamp with time zone DEFAULT statement_timestamp() NOT NULL,
    namespace text NOT NULL COLLATE pg_catalog."C",
    refs text[] NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='10000', vacuum_truncate='false');
ALTER TABLE ONLY larder_outbox.pending ALTER COLUMN refs SET STORAGE EXTERNAL;

ALTER TABLE larder_outbox.pending ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME larder_outbox.pending_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

CREATE TABLE larder_outbox.set_aside (
    id bigint NOT NULL,
    pending_id bigint NOT NULL,
    set_aside_at timestamp with time zone DEFAULT statement_timestamp() NOT NULL,
    namespace text NOT NULL COLLATE pg_catalog."C",
    refs text[] NOT NULL,
    reason text NOT NULL
);

ALTER TABLE larder_outbox.set_aside ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME larder_outbox.set_aside_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

CREATE TABLE public.events (
    tenant integer,
    name text
)
PARTITION BY LIST (tenant);

CREATE TABLE public.events_rest (
    tenant integer,
    name text
);

CREATE TABLE public.products (
    id bigint NOT NULL,
    price integer DEFAULT 0 NOT NULL,
    category_id integer,
    views integer
);

ALTER TABLE ONLY public.events ATTACH PARTITION public.events_rest DEFAULT;

INSERT INTO larder_outbox.pending OVERRIDING SYSTEM VALUE VALUES (1, '2026-12-26 06:57:50.449323+00', 'shop', '{product:1,#category:7}');
INSERT INTO larder_outbox.pending OVERRIDING SYSTEM VALUE VALUES (2, '2026-12-26 06:57:50.449323+00', 'shop', '{event:1:a%3Ab}');
INSERT INTO larder_outbox.pending OVERRIDING SYSTEM VALUE VALUES (3, '2026-12-26 06:57:50.449323+00', 'shop', '{~6e616d653aff}');
INSERT INTO larder_outbox.pending OVERRIDING SYSTEM VALUE VALUES (4, '2026-12-26 06:57:50.449323+00', 'shop', '{*page}');

INSERT INTO larder_outbox.set_aside OVERRIDING SYSTEM VALUE VALUES (1, 0, '2026-12-26 06:57:50.449323+00', 'shop', '{NULL}', 'the Ref is NULL');

INSERT INTO public.events_rest VALUES (1, 'a:b');

INSERT INTO public.products VALUES (1, 0, 7, NULL);

SELECT pg_catalog.setval('larder_outbox.pending_id_seq', 4, true);

SELECT pg_catalog.setval('larder_outbox.set_aside_id_seq', 1, true);

ALTER TABLE ONLY larder_outbox.pending
    ADD CONSTRAINT pending_pkey PRIMARY KEY (namespace, id);

ALTER TABLE ONLY larder_outbox.set_aside
    ADD CONSTRAINT set_aside_pkey PRIMARY KEY (namespace, id);

ALTER TABLE ONLY public.products
    ADD CONSTRAINT products_pkey PRIMARY KEY (id);

CREATE TRIGGER larder_8ec624f99152_row AFTER INSERT OR DELETE OR UPDATE ON public.events FOR EACH ROW EXECUTE FUNCTION larder_outbox.record_8ec624f99152('{"format":1,"namespace":"shop","cache":"event","key":["tenant","name"],"notify":true,"per_row":true}');

ALTER TABLE public.events ENABLE ALWAYS TRIGGER larder_8ec624f99152_row;

CREATE TRIGGER larder_8ec624f99152_truncate AFTER TRUNCATE ON public.events FOR EACH STATEMENT EXECUTE FUNCTION larder_outbox.record_8ec624f99152('{"format":1,"namespace":"shop","cache":"event","key":["tenant","name"],"notify":true,"per_row":true}');

ALTER TABLE public.events ENABLE ALWAYS TRIGGER larder_8ec624f99152_truncate;

CREATE TRIGGER larder_8ec624f99152_truncate AFTER TRUNCATE ON public.events_rest FOR EACH STATEMENT EXECUTE FUNCTION larder_outbox.record_8ec624f99152();

ALTER TABLE public.events_rest ENABLE ALWAYS TRIGGER larder_8ec624f99152_truncate;

CREATE TRIGGER larder_9f404e34f1a7_delete AFTER DELETE ON public.products REFERENCING OLD TABLE AS old_rows FOR EACH STATEMENT EXECUTE FUNCTION larder_outbox.record_9f404e34f1a7('{"format":1,"namespace":"shop","cache":"product","key":["id"],"tags":[{"name":"category","columns":["category_id"]}],"watch":["price"]}');

ALTER TABLE public.products ENABLE ALWAYS TRIGGER larder_9f404e34f1a7_delete;

CREATE TRIGGER larder_9f404e34f1a7_insert AFTER INSERT ON public.products REFERENCING NEW TABLE AS new_rows FOR EACH STATEMENT EXECUTE FUNCTION larder_outbox.record_9f404e34f1a7('{"format":1,"namespace":"shop","cache":"product","key":["id"],"tags":[{"name":"category","columns":["category_id"]}],"watch":["price"]}');

ALTER TABLE public.products ENABLE ALWAYS TRIGGER larder_9f404e34f1a7_insert;

CREATE TRIGGER larder_9f404e34f1a7_truncate AFTER TRUNCATE ON public.products FOR EACH STATEMENT EXECUTE FUNCTION larder_outbox.record_9f404e34f1a7('{"format":1,"namespace":"shop","cache":"product","key":["id"],"tags":[{"name":"category","columns":["category_id"]}],"watch":["price"]}');

ALTER TABLE public.products ENABLE ALWAYS TRIGGER larder_9f404e34f1a7_truncate;

CREATE TRIGGER larder_9f404e34f1a7_update AFTER UPDATE ON public.products REFERENCING OLD TABLE AS old_rows NEW TABLE AS new_rows FOR EACH STATEMENT EXECUTE FUNCTION larder_outbox.record_9f404e34f1a7('{"format":1,"namespace":"shop","cache":"product","key":["id"],"tags":[{"name":"category","columns":["category_id"]}],"watch":["price"]}');

ALTER TABLE public.products ENABLE ALWAYS TRIGGER larder_9f404e34f1a7_update;

REVOKE ALL ON FUNCTION larder_outbox.record_8ec624f99152() FROM PUBLIC;

REVOKE ALL ON FUNCTION larder_outbox.record_9f404e34f1a7() FROM PUBLIC;


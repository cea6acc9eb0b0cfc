{{- /* The body of a DO block. IF NOT EXISTS would ask for rights even where there is nothing to create. */}}
BEGIN
  IF to_regnamespace('larder_outbox') IS NULL THEN
    CREATE SCHEMA larder_outbox;
  END IF;

  IF to_regprocedure('larder_outbox.format_version()') IS NULL THEN
    CREATE FUNCTION larder_outbox.format_version() RETURNS integer LANGUAGE sql IMMUTABLE AS 'SELECT {{format}}';
  END IF;
  IF larder_outbox.format_version() <> {{format}} THEN
    RAISE 'the outbox has format %, and this script is for format {{format}}', larder_outbox.format_version();
  END IF;

  IF to_regclass('larder_outbox.pending') IS NULL THEN
    -- Vacuum runs by the number of dead rows, and never takes the lock that shrinking the file needs.
    CREATE TABLE larder_outbox.pending (
      id bigint GENERATED ALWAYS AS IDENTITY,
      created_at timestamptz NOT NULL DEFAULT statement_timestamp(),
      namespace text COLLATE "C" NOT NULL,
      refs text[] NOT NULL,
      PRIMARY KEY (namespace, id)
    ) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000, vacuum_truncate = false);
    -- Rows live for milliseconds, so compressing them would only slow the writer.
    ALTER TABLE larder_outbox.pending ALTER refs SET STORAGE EXTERNAL;
  END IF;

  IF to_regclass('larder_outbox.set_aside') IS NULL THEN
    CREATE TABLE larder_outbox.set_aside (
      id bigint GENERATED ALWAYS AS IDENTITY,
      pending_id bigint NOT NULL,
      set_aside_at timestamptz NOT NULL DEFAULT statement_timestamp(),
      namespace text COLLATE "C" NOT NULL,
      refs text[] NOT NULL,
      reason text NOT NULL,
      PRIMARY KEY (namespace, id)
    );
  END IF;

  -- Triggers write with this role's rights. Without this one, every write to their tables would fail.
  IF NOT has_table_privilege('larder_outbox.pending', 'INSERT') THEN
    RAISE insufficient_privilege USING MESSAGE = format('role %I needs INSERT on larder_outbox.pending', current_user);
  END IF;
END

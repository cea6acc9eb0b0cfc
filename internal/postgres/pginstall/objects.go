package pginstall

import (
	"context"
	_ "embed" // for the SQL
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"
)

var (
	//go:embed sql/record.sql
	recordSQL string
	//go:embed sql/survey.sql
	surveySQL string
	//go:embed sql/measure.sql
	measureSQL string
	//go:embed sql/functions.sql
	upkeepTemplate string
	//go:embed sql/triggers.sql
	triggersTemplate string
)

// functionsSQL makes the functions. Their settings have each query planned once in a session, and
// use the catalogs' indexes, whose statistics are out of date in the middle of a large migration.
var functionsSQL = strings.NewReplacer(
	"{{settings}}", "SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on\n"+
		"    SET jit = off SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET max_parallel_workers_per_gather = 0",
	"{{record}}", strings.TrimSpace(recordSQL),
	"{{survey}}", strings.TrimSpace(surveySQL),
	"{{measure}}", strings.TrimSpace(measureSQL),
	"{{format}}", strconv.Itoa(format),
	"{{lock}}", strconv.FormatInt(recordLock, 10),
	"{{message}}", SchemaMessage,
	"{{stall}}", stall.String(),
	"{{stall_ms}}", strconv.FormatInt(stall.Milliseconds(), 10),
	"{{vacuum_ms}}", strconv.FormatInt(vacuumWait.Milliseconds(), 10),
	"{{pause}}", pause.String(),
	"{{patience}}", patience.String(),
).Replace(upkeepTemplate + "\n" + strings.TrimSuffix(triggersTemplate, ";\n"))

// functionBody finds the text that PostgreSQL keeps of each function in functionsSQL.
var functionBody = regexp.MustCompile(`(?s)\$body\$(.*?)\$body\$`)

// HasTriggerSQL selects one boolean: whether the event triggers exist, and fire in every session.
const HasTriggerSQL = `SELECT pg_catalog.count(*) = 3 FROM pg_catalog.pg_event_trigger
	WHERE evtname IN ('larder_tracking_start', 'larder_tracking_drop', 'larder_tracking_end') AND evtenabled = 'A'
	  AND pg_catalog.current_setting('event_triggers', true) IS DISTINCT FROM 'off'`

// dropFunctionsSQL removes the event triggers, the functions and their schema. It fails if the schema holds anything else.
const dropFunctionsSQL = `
    SELECT pg_catalog.string_agg(p.oid::pg_catalog.regprocedure::pg_catalog.text, ', ') INTO functions FROM pg_catalog.pg_proc p
     WHERE pronamespace = pg_catalog.to_regnamespace('larder_tracking');
    IF functions IS NOT NULL THEN
        EXECUTE 'DROP FUNCTION ' || functions || ' CASCADE';
    END IF;
    DROP SCHEMA IF EXISTS larder_tracking;`

// ownSQL makes the publications and the schema, all owned by the role that runs it. The functions act with
// that role's rights, so no other role may be able to replace them, or to write the record that they follow.
const ownSQL = `DO $$
DECLARE
  me pg_catalog.oid := (SELECT oid FROM pg_catalog.pg_roles WHERE rolname = current_user);
  functions pg_catalog.text;
  publication pg_catalog.name;
BEGIN
  IF NOT EXISTS (SELECT FROM pg_catalog.pg_namespace n WHERE nspname = 'larder_tracking' AND nspowner = me
                    AND NOT EXISTS (SELECT FROM pg_catalog.pg_proc WHERE pronamespace = n.oid AND proowner <> me)) THEN` + dropFunctionsSQL + `
    CREATE SCHEMA larder_tracking;
  END IF;
  IF NOT EXISTS (SELECT FROM pg_catalog.pg_publication WHERE pubname = 'larder_tracking') THEN
    CREATE PUBLICATION larder_tracking;
  END IF;
  IF NOT EXISTS (SELECT FROM pg_catalog.pg_publication WHERE pubname = 'larder_tracking_full') THEN
    CREATE PUBLICATION larder_tracking_full WITH (publish = '');
    COMMENT ON PUBLICATION larder_tracking_full IS 'Publishes nothing. Lists the tables that Larder set to REPLICA IDENTITY FULL.';
  END IF;
  FOR publication IN SELECT pubname FROM pg_catalog.pg_publication
                      WHERE pubname IN ('larder_tracking', 'larder_tracking_full') AND pubowner <> me LOOP
    EXECUTE 'ALTER PUBLICATION ' || publication || ' OWNER TO CURRENT_USER';
  END LOOP;
  ALTER PUBLICATION larder_tracking SET (publish = 'insert, update, delete, truncate', publish_via_partition_root = false);
  IF pg_catalog.current_setting('server_version_num')::int >= 180000 THEN
    ALTER PUBLICATION larder_tracking SET (publish_generated_columns = stored);
  END IF;
END
$$`

// grantsSQL opens to every role the two functions that check their caller, and one that before_alter calls as the caller.
const grantsSQL = `GRANT USAGE ON SCHEMA larder_tracking TO PUBLIC;
REVOKE ALL ON ALL FUNCTIONS IN SCHEMA larder_tracking FROM PUBLIC;
GRANT EXECUTE ON FUNCTION larder_tracking.maintain, larder_tracking.release, larder_tracking.altered TO PUBLIC`

// triggersSQL makes the event triggers if the role may. ALWAYS has them fire under any session_replication_role.
const triggersSQL = `DO $$
BEGIN
  DROP EVENT TRIGGER IF EXISTS larder_tracking_start;
  DROP EVENT TRIGGER IF EXISTS larder_tracking_drop;
  DROP EVENT TRIGGER IF EXISTS larder_tracking_end;
  CREATE EVENT TRIGGER larder_tracking_start ON ddl_command_start WHEN TAG IN ('ALTER TABLE') EXECUTE FUNCTION larder_tracking.before_alter();
  CREATE EVENT TRIGGER larder_tracking_drop ON sql_drop EXECUTE FUNCTION larder_tracking.after_ddl();
  CREATE EVENT TRIGGER larder_tracking_end ON ddl_command_end EXECUTE FUNCTION larder_tracking.after_ddl();
  ALTER EVENT TRIGGER larder_tracking_start ENABLE ALWAYS;
  ALTER EVENT TRIGGER larder_tracking_drop ENABLE ALWAYS;
  ALTER EVENT TRIGGER larder_tracking_end ENABLE ALWAYS;
EXCEPTION WHEN insufficient_privilege THEN
  RAISE NOTICE 'This role may not make event triggers, so the leader will look after Larder''s publication.';
END
$$`

var lockRecordSQL = fmt.Sprintf("SELECT pg_catalog.pg_advisory_xact_lock(%d)", int64(recordLock))

// setUpSQL makes or mends everything but the record. The server decides what applies, so that a printed script suits any.
func setUpSQL() []string {
	return []string{lockRecordSQL, ownSQL, functionsSQL, grantsSQL, triggersSQL}
}

// hasFunctions reports whether the database has the functions of this release, and the publication that they write to.
func hasFunctions(ctx context.Context, tx pgx.Tx) (bool, error) {
	const sql = `SELECT prosrc FROM pg_proc WHERE pronamespace = to_regnamespace('larder_tracking')
		AND EXISTS (SELECT FROM pg_publication WHERE pubname = '` + fullPublication + `')`
	rows, _ := tx.Query(ctx, sql, unprepared) // ForEachRow returns the error
	bodies := map[string]bool{}
	var body string
	_, err := pgx.ForEachRow(rows, []any{&body}, func() error {
		bodies[body] = true
		return nil
	})
	for _, match := range functionBody.FindAllStringSubmatch(functionsSQL, -1) {
		if !bodies[match[1]] {
			return false, err
		}
	}
	return true, err
}

// mayMakeTrigger asks the server, since managed services give the right to roles that are not superusers. PostgreSQL
// checks the right before it finds that now() is no trigger function, so nothing is made.
func mayMakeTrigger(ctx context.Context, tx pgx.Tx) (may bool, err error) {
	const probe = `DO $$ BEGIN
		CREATE EVENT TRIGGER larder_tracking_probe ON sql_drop EXECUTE FUNCTION now();
	EXCEPTION WHEN OTHERS THEN
		PERFORM set_config('larder.probe', SQLSTATE, true);
	END $$`
	if _, err := tx.Exec(ctx, probe); err != nil {
		return false, err
	}
	err = tx.QueryRow(ctx, "SELECT current_setting('larder.probe') = '42P17'", unprepared).Scan(&may) // invalid_object_definition
	return may, err
}

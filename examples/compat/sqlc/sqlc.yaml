# Run `sqlc generate` in this folder after changing the SQL.
version: "2"
sql:
  - engine: postgresql
    schema: schema.sql
    queries: query.sql
    gen:
      go: { package: onpgx, out: onpgx, sql_package: pgx/v5 }
  - engine: postgresql
    schema: schema.sql
    queries: query.sql
    gen:
      go: { package: onsql, out: onsql, emit_prepared_queries: true }

{{- /* The body of a trigger function. Its data is a function, from function.go. */}}
DECLARE
  found_refs text[];
  {{- if not .PerRow}}
  many boolean := false;
  same_refs boolean;
  {{- end}}
BEGIN
  -- This block only reads, so its subtransaction takes no transaction id.
  BEGIN
  {{- if .PerRow}}
    IF TG_OP = 'UPDATE' THEN
      {{- if .Watch}}
      IF {{.Image "OLD"}} = {{.Image "NEW"}} THEN
        RETURN NULL;
      END IF;
      {{- end}}
      found_refs := {{.RefsOf "NEW"}};
      IF found_refs <> {{.RefsOf "OLD"}} THEN
        found_refs := found_refs || {{.RefsOf "OLD"}};
      END IF;
    ELSIF TG_OP = 'INSERT' THEN
      found_refs := {{.RefsOf "NEW"}};
    ELSIF TG_OP = 'DELETE' THEN
      found_refs := {{.RefsOf "OLD"}};
  {{- else}}
    IF TG_OP = 'UPDATE' THEN
      {{- if .Watch}}
      many := EXISTS (SELECT {{.Image "r"}} FROM new_rows r OFFSET {{refsPerRow}});
      IF NOT many THEN
        {{template "few" .FewRefs .UpdatedRows}}
      END IF;
      {{- else}}
      {{template "few" .FewRefs .UpdatedRows}}
      {{- end}}
    ELSIF TG_OP = 'INSERT' THEN
      {{template "few" .FewRefs (.Rows "new_rows")}}
    ELSIF TG_OP = 'DELETE' THEN
      {{template "few" .FewRefs (.Rows "old_rows")}}
  {{- end}}
    ELSE
      found_refs := ARRAY[{{text .WideRef}}];
    END IF;
  EXCEPTION WHEN undefined_column OR datatype_mismatch THEN
    RAISE WARNING 'larder: trigger % on % invalidates whole caches: %', TG_NAME, TG_TABLE_NAME, SQLERRM
      USING HINT = 'A column has changed. See "larder outbox status".';
    found_refs := ARRAY[{{text .WideRef}}];
  END;
{{if .PerRow}}
  {{template "insert" .}}
{{- else}}
  IF many OR cardinality(found_refs) > {{refsPerRow}} THEN
    {{- if not .Watch}}
    -- Most updates change no key, and seeing that costs far less than merging old keys with new.
    IF TG_OP = 'UPDATE' THEN
      BEGIN
        same_refs := {{.SameRefs}};
      EXCEPTION WHEN program_limit_exceeded THEN
        same_refs := false;
      END;
    END IF;
    {{- end}}
    IF TG_OP = 'INSERT' OR same_refs THEN
      {{template "insertMany" .}} FROM ({{.ManyRefs (.Rows "new_rows") false}}) {{template "chunks"}}
    ELSIF TG_OP = 'UPDATE' THEN
      {{template "insertMany" .}} FROM ({{.ManyRefs .UpdatedRows true}}) {{template "chunks"}}
    ELSE
      {{template "insertMany" .}} FROM ({{.ManyRefs (.Rows "old_rows") false}}) {{template "chunks"}}
    END IF;
  ELSIF cardinality(found_refs) > 0 THEN
    {{template "insert" .}}
  ELSE
    RETURN NULL;
  END IF;
{{- end}}
  {{- if .Notify}}
  PERFORM pg_notify({{text channel}}, {{text .Namespace}});
  {{- end}}
  RETURN NULL;
END
{{define "few"}}found_refs := ARRAY({{.}} LIMIT {{refsPerRow}} + 1);{{end -}}

{{define "insert"}}INSERT INTO larder_outbox.pending (namespace, refs) VALUES ({{text .Namespace}}, found_refs);{{end -}}

{{define "insertMany" -}}
      INSERT INTO larder_outbox.pending (namespace, refs)
      SELECT {{text .Namespace}}, array_agg(ref) FROM (
        SELECT ref, (row_number() OVER () - 1) / {{refsPerRow}} AS chunk
       {{end -}}

{{define "chunks"}}named (ref)
      ) numbered GROUP BY chunk;{{end -}}

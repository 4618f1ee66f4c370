-- One JSON array with an element for each table ($1 schemas, $2 names), given the publication $3.
-- It takes no lock, so a migration in progress cannot hold it up.
WITH RECURSIVE wanted AS (
    SELECT n, (
        SELECT c.oid FROM pg_class c JOIN pg_namespace s ON s.oid = c.relnamespace
        WHERE c.relname IN (w.name::name, lower(w.name)::name) AND CASE
            WHEN w.schema IS NULL THEN pg_table_is_visible(c.oid)
            ELSE s.nspname IN (w.schema::name, lower(w.schema)::name) END
        ORDER BY c.relname = w.name::name DESC, s.nspname = w.schema::name DESC LIMIT 1
    ) AS oid
    FROM unnest($1::text[], $2::text[]) WITH ORDINALITY w(schema, name, n)
), published AS (
    SELECT r.prrelid, r.oid FROM pg_publication_rel r JOIN pg_publication p ON p.oid = r.prpubid
    WHERE p.pubname = $3::name AND to_jsonb(r) ->> 'prqual' IS NULL
), family AS (
    SELECT n, w.oid, 0 AS depth, p.oid AS published_as
    FROM wanted w LEFT JOIN published p ON p.prrelid = w.oid WHERE w.oid IS NOT NULL
    UNION ALL
    SELECT n, c.oid, depth + 1, coalesce(p.oid, CASE WHEN c.relispartition THEN published_as END)
    FROM family f JOIN pg_inherits i ON i.inhparent = f.oid JOIN pg_class c ON c.oid = i.inhrelid
    LEFT JOIN published p ON p.prrelid = c.oid
), typed AS (
    SELECT n, a.attnum, a.attname, a.attgenerated, format_type(a.atttypid, a.atttypmod) AS shown,
        a.atttypid AS type, a.atttypmod AS modifier
    FROM wanted w JOIN pg_attribute a ON a.attrelid = w.oid AND a.attnum > 0 AND NOT a.attisdropped
    UNION ALL
    SELECT n, attnum, attname, attgenerated, shown, t.typbasetype, t.typtypmod
    FROM typed JOIN pg_type t ON t.oid = type AND t.typtype = 'd'
)
SELECT coalesce(json_agg(json_build_object(
    'publication_version', p.xmin::text,
    'is_narrowed', coalesce(pubviaroot OR NOT (pubinsert AND pubupdate AND pubdelete AND pubtruncate), false),
    'members', (
        SELECT coalesce(json_agg(json_build_object(
            'oid', c.oid::int8,
            'name', format('%I.%I', s.nspname, c.relname),
            'kind', c.relkind,
            'is_logged', c.relpersistence = 'p',
            'is_partition', c.relispartition AND depth > 0,
            'file', c.relfilenode::int8,
            'published_as', published_as::int8,
            'has_primary_key', EXISTS (
                SELECT FROM pg_index x WHERE x.indrelid = c.oid AND x.indisprimary AND x.indimmediate),
            'identity', CASE c.relreplident WHEN 'f' THEN 'FULL' WHEN 'n' THEN 'NOTHING' ELSE coalesce((
                SELECT format('USING INDEX %I', i.relname)
                FROM pg_index x JOIN pg_class i ON i.oid = x.indexrelid
                WHERE x.indrelid = c.oid AND x.indisreplident AND c.relreplident = 'i'), 'DEFAULT') END,
            'identity_columns', ARRAY(
                SELECT a.attname FROM pg_index x JOIN pg_attribute a ON a.attrelid = c.oid
                    AND a.attnum = ANY ((x.indkey::int2[])[0:x.indnkeyatts - 1])
                WHERE x.indrelid = c.oid AND x.indimmediate AND x.indisvalid AND CASE c.relreplident
                    WHEN 'd' THEN x.indisprimary WHEN 'i' THEN x.indisreplident ELSE false END)
        ) ORDER BY depth, c.oid), '[]')
        FROM family f JOIN pg_class c ON c.oid = f.oid JOIN pg_namespace s ON s.oid = c.relnamespace
        WHERE f.n = w.n),
    'columns', (
        SELECT coalesce(json_agg(json_build_object(
            'number', attnum,
            'name', attname,
            'shown', shown,
            'base', CASE t.typtype WHEN 'e' THEN 'enum' ELSE t.typname::text END,
            'modifier', modifier,
            'is_generated', attgenerated <> '',
            'labels', ARRAY(SELECT enumlabel FROM pg_enum WHERE enumtypid = t.oid ORDER BY oid)
        ) ORDER BY attnum), '[]')
        FROM typed JOIN pg_type t ON t.oid = type AND t.typtype <> 'd' WHERE typed.n = w.n)
) ORDER BY n), '[]')::text
FROM wanted w LEFT JOIN pg_publication p ON p.pubname = $3::name

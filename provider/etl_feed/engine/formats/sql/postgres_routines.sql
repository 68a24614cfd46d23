-- Only this database knows its tables' types, indexes and generated columns, so it builds the statements itself.
-- In all of them, t is a row of the table and s a row of this file.
CREATE OR REPLACE FUNCTION pg_temp.etl_feed_landing(target regclass, staging regclass) RETURNS regclass
LANGUAGE plpgsql AS $$
DECLARE has_rows boolean;
BEGIN
  EXECUTE format('SELECT EXISTS (SELECT FROM %s)', target) INTO has_rows;
  RETURN CASE WHEN has_rows OR row_security_active(target)
    OR EXISTS (SELECT FROM pg_class WHERE oid = target AND relhasrules)
    OR EXISTS (SELECT FROM pg_attribute WHERE attrelid = target AND attgenerated <> '') THEN staging ELSE target END;
END $$;
-- Whether equal values may be spelled differently, as in citext, jsonb or an interval. The sender takes them for two keys.
CREATE OR REPLACE FUNCTION pg_temp.etl_feed_has_spellings(of_type oid, of_collation oid) RETURNS boolean
LANGUAGE sql AS $$
  SELECT typcategory IN ('S', 'T', 'A', 'U', 'R', 'C') AND typname NOT IN ('text', 'varchar', 'bpchar', 'uuid', 'bytea')
    OR EXISTS (SELECT FROM pg_collation WHERE oid = of_collation AND NOT collisdeterministic)
  FROM pg_type WHERE oid = of_type
$$;
-- An extension's = may be off the search path.
CREATE OR REPLACE FUNCTION pg_temp.etl_feed_same_key(target regclass, key name[], exactly boolean) RETURNS text
LANGUAGE sql AS $$
  SELECT string_agg(format('t.%1$I OPERATOR(%2$s.=) s.%1$I', attname, coalesce(
      (SELECT min(oprnamespace::regnamespace::text) FROM pg_operator
       WHERE oprname = '=' AND oprleft = oprright AND oprleft IN (atttypid, typbasetype)), 'pg_catalog'))
    || CASE WHEN exactly AND pg_temp.etl_feed_has_spellings(atttypid, attcollation)
      THEN format(' AND t.%1$I::text = s.%1$I::text COLLATE "C"', attname) ELSE '' END, ' AND ')
  FROM pg_attribute JOIN pg_type y ON y.oid = atttypid WHERE attrelid = target AND attname = ANY (key)
$$;
CREATE OR REPLACE FUNCTION pg_temp.etl_feed_unreferenced(target regclass) RETURNS text
LANGUAGE sql AS $$
  SELECT coalesce(string_agg(format(' AND NOT EXISTS (SELECT FROM %s c WHERE %s)', conrelid::regclass, (
    SELECT string_agg(format('t.%I OPERATOR(%s.%s) c.%I', p.attname, oprnamespace::regnamespace, oprname, c.attname), ' AND ')
    FROM unnest(confkey, conpfeqop, conkey) AS pair (parent, operator, child)
    JOIN pg_attribute p ON p.attrelid = confrelid AND p.attnum = parent
    JOIN pg_attribute c ON c.attrelid = conrelid AND c.attnum = child
    JOIN pg_operator o ON o.oid = operator)), ''), '')
  FROM pg_constraint
  WHERE contype = 'f' AND conparentid = 0 AND target IN (confrelid, pg_partition_root(confrelid))
    AND has_table_privilege(conrelid, 'SELECT') AND has_schema_privilege(connamespace, 'USAGE')
$$;
-- A unique index is checked row by row, so values that pass from one row to another can clash on the way.
-- Each step here may fail. What none of them frees, the upsert that follows reports.
CREATE OR REPLACE PROCEDURE pg_temp.etl_feed_free_values(
  target regclass, staging regclass, leaving regclass, key name[], changes text)
LANGUAGE plpgsql AS $$
DECLARE
  same_key text := pg_temp.etl_feed_same_key(target, key, false);
  a record; differs text; any_differs text := 'false'; rows_of text; spare text;
  waiting tid[]; stuck tid[]; columns text; kept text;
BEGIN
  -- 1. Values that are about to change or go make way for a spare one, which no commit ever sees.
  FOR a IN
    SELECT attname, atttypmod, EXISTS (SELECT FROM pg_constraint WHERE confrelid = target AND attnum = ANY (confkey)) AS pointed_to
    FROM pg_attribute
    WHERE attrelid = target AND attname <> ALL (key)
      AND attname IN (SELECT attname FROM pg_attribute WHERE attrelid = staging AND attnum > 0)
      AND EXISTS (SELECT FROM pg_index WHERE indrelid = target AND (indisunique OR indisexclusion) AND (attnum = ANY (indkey)
        OR (indexrelid, target, attnum) IN (SELECT objid, refobjid, refobjsubid FROM pg_depend)))
  LOOP
    differs := format('t.%1$I::text IS DISTINCT FROM s.%1$I::text COLLATE "C"', a.attname);
    any_differs := any_differs || ' OR ' || differs;
    CONTINUE WHEN a.pointed_to;
    FOREACH rows_of IN ARRAY array_remove(ARRAY[
      format('%s s WHERE %s AND %s', staging, same_key, differs),
      leaving || ' s WHERE ' || pg_temp.etl_feed_same_key(target, key, true)], NULL)
    LOOP
      FOREACH spare IN ARRAY ARRAY['NULL', 't.%1$I + (SELECT max(%1$I) - min(%1$I) + 1 FROM %2$s)',
        'gen_random_uuid() || t.%1$I::text', 'gen_random_uuid()', 'left(gen_random_uuid()::text, %3$s - 4)']
      LOOP
        BEGIN
          EXECUTE format('UPDATE %2$s t SET %1$I = ' || spare || ' FROM %4$s', a.attname, target, a.atttypmod, rows_of);
          EXIT;
        EXCEPTION WHEN integrity_constraint_violation OR data_exception OR syntax_error_or_access_rule_violation
          OR raise_exception THEN NULL;
        END;
      END LOOP;
    END LOOP;
  END LOOP;
  -- 2. Rows change one at a time, back and forth, for as long as that frees another.
  EXECUTE format('SELECT array_agg(s.ctid ORDER BY s.%I) FROM %s s JOIN %s t ON %s WHERE %s',
    key[1], staging, target, same_key, any_differs) INTO waiting;
  LOOP
    stuck := '{}';
    FOR i IN REVERSE coalesce(cardinality(waiting), 0)..1 LOOP
      BEGIN
        EXECUTE format('UPDATE %s t SET %s FROM %s s WHERE s.ctid = $1 AND %s', target, changes, staging, same_key)
        USING waiting[i];
      EXCEPTION WHEN unique_violation OR exclusion_violation THEN stuck := stuck || waiting[i];
        WHEN foreign_key_violation THEN NULL;
      END;
    END LOOP;
    EXIT WHEN cardinality(stuck) IN (0, cardinality(waiting));
    waiting := stuck;
  END LOOP;
  -- 3. The rest go out and come back in one statement, if nothing here acts on a delete.
  IF stuck <> '{}' AND NOT EXISTS (SELECT FROM pg_constraint WHERE confrelid = target AND confdeltype <> 'a')
    AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = target AND NOT tgisinternal AND tgtype & 8 > 0)
    AND NOT EXISTS (SELECT FROM pg_class WHERE oid = target AND (relhasrules OR relhassubclass AND relkind = 'r'))
  THEN
    SELECT string_agg(quote_ident(attname), ', '), string_agg(CASE WHEN s.attnum > 0 THEN 's.' ELSE 't.' END || quote_ident(attname), ', ')
    INTO columns, kept
    FROM pg_attribute t LEFT JOIN (SELECT attname, attnum FROM pg_attribute WHERE attrelid = staging) s USING (attname)
    WHERE attrelid = target AND t.attnum > 0 AND NOT attisdropped AND attgenerated = '';
    EXECUTE format('WITH etl_feed_rows_out AS (DELETE FROM %1$s t USING %2$s s WHERE s.ctid = ANY ($1) AND %3$s RETURNING %4$s) '
      'INSERT INTO %1$s (%5$s) OVERRIDING SYSTEM VALUE SELECT * FROM etl_feed_rows_out WHERE (SELECT count(*) FROM etl_feed_rows_out) > 0',
      target, staging, same_key, kept, columns) USING stuck;
  END IF;
END $$;
-- ON CONFLICT would need a unique index that is not deferrable. One statement lets rows refer to each other, and
-- count(*) makes its updates go first, which frees the unique values that new rows take over.
CREATE OR REPLACE PROCEDURE pg_temp.etl_feed_upsert(target regclass, staging regclass, leaving regclass, key name[])
LANGUAGE plpgsql AS $$
DECLARE same_key text := pg_temp.etl_feed_same_key(target, key, false); columns text; changes text; upsert text; change text;
BEGIN
  -- A key is written too where equal ones may be spelled differently.
  SELECT string_agg(quote_ident(attname), ', '),
    string_agg(format('%1$I = s.%1$I', attname), ', ') FILTER (WHERE t.attidentity <> 'a' AND (attname <> ALL (key)
      OR pg_temp.etl_feed_has_spellings(t.atttypid, t.attcollation)))
  INTO columns, changes
  FROM pg_attribute s JOIN pg_attribute t USING (attname)
  WHERE s.attrelid = staging AND t.attrelid = target AND s.attnum > 0 AND (t.attgenerated = '' OR attname = ANY (key));
  upsert := format('INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE SELECT %2$s FROM %s s', target, columns, staging);
  IF same_key IS NOT NULL THEN
    EXECUTE format('ANALYZE %s (%I)', staging, key[1]);
    upsert := format('%s WHERE NOT EXISTS (SELECT FROM %s t WHERE %s)', upsert, target, same_key);
    change := format('UPDATE %s t SET %s FROM %s s WHERE %s', target, changes, staging, same_key);
    IF changes IS NOT NULL AND EXISTS (SELECT FROM pg_class WHERE oid = target AND relhasrules AND relkind <> 'v') THEN
      upsert := change || '; ' || upsert;  -- rules do not work with WITH
    ELSIF changes IS NOT NULL THEN
      upsert := format('WITH etl_feed_rows_updated AS (%s RETURNING 1) %s AND (SELECT count(*) FROM etl_feed_rows_updated) >= 0',
        change, upsert);
    END IF;
  END IF;
  BEGIN
    EXECUTE upsert;
  EXCEPTION WHEN unique_violation OR exclusion_violation THEN
    IF same_key IS NULL OR changes IS NULL THEN RAISE; END IF;
    CALL pg_temp.etl_feed_free_values(target, staging, leaving, key, changes);
    EXECUTE upsert;
  END;
  -- A row that has moved to a table which inherits from this one is now here twice.
  IF same_key IS NOT NULL AND EXISTS (SELECT FROM pg_class WHERE oid = target AND relhassubclass AND relkind = 'r') THEN
    EXECUTE format('DELETE FROM ONLY %1$s t USING %2$s s WHERE %3$s '
      'AND EXISTS (SELECT FROM %1$s s WHERE %3$s AND s.tableoid <> t.tableoid)', target, staging, same_key);
  END IF;
  EXECUTE format('TRUNCATE %s', staging);
END $$;

-- Object ids below 16384 are PostgreSQL's own: 10 is the owner, 1259 is pg_class, and 2200 is the schema public.

CREATE OR REPLACE VIEW pg_catalog.pg_namespace AS
SELECT oid::int AS oid, nspname, 10::int AS nspowner, NULL::text[] AS nspacl
FROM (VALUES (11, 'pg_catalog'), (2200, 'public'), (13000, 'information_schema')) AS schemas (oid, nspname);

CREATE OR REPLACE VIEW pg_catalog.pg_class AS
SELECT relation_oid AS oid, relation_name AS relname, 2200::int AS relnamespace, 0::int AS reltype, 0::int AS reloftype,
    10::int AS relowner, 0::int AS relam, 0::int AS relfilenode, 0::int AS reltablespace, 0::int AS relpages,
    -1::real AS reltuples, 0::int AS relallvisible, 0::int AS reltoastrelid, false AS relhasindex, false AS relisshared,
    'p' AS relpersistence, CASE WHEN is_table THEN 'r' ELSE 'v' END AS relkind, max(number) AS relnatts,
    0::smallint AS relchecks, false AS relhasrules, false AS relhastriggers, false AS relhassubclass,
    false AS relrowsecurity, false AS relforcerowsecurity, true AS relispopulated, 'd' AS relreplident,
    false AS relispartition, NULL::text[] AS relacl, NULL::text[] AS reloptions, NULL::text AS relpartbound
FROM pg_catalog.stagger_columns GROUP BY relation_oid, relation_name, is_table;

CREATE OR REPLACE VIEW pg_catalog.pg_attribute AS
SELECT relation_oid AS attrelid, name AS attname, type_oid AS atttypid, -1::int AS attstattarget, typlen AS attlen,
    number AS attnum, 0::int AS attndims, -1::int AS atttypmod, typbyval AS attbyval, typalign AS attalign,
    typstorage AS attstorage, '' AS attcompression, false AS attnotnull, false AS atthasdef, false AS atthasmissing,
    '' AS attidentity, '' AS attgenerated, false AS attisdropped, true AS attislocal, 0::int AS attinhcount,
    0::int AS attcollation, NULL::text[] AS attacl, NULL::text[] AS attoptions, NULL::text[] AS attfdwoptions
FROM pg_catalog.stagger_columns JOIN pg_catalog.pg_type ON type_oid = oid;

CREATE OR REPLACE VIEW pg_catalog.pg_description AS
SELECT relation_oid AS objoid, 1259::int AS classoid, number::int AS objsubid, comment AS description
FROM pg_catalog.stagger_columns
UNION ALL
SELECT relation_oid, 1259::int, 0::int, relation_comment FROM pg_catalog.stagger_columns WHERE number = 1;

CREATE VIEW information_schema.schemata AS
SELECT current_database() AS catalog_name, nspname AS schema_name FROM pg_catalog.pg_namespace;

CREATE VIEW information_schema.tables AS
SELECT current_database() AS table_catalog, 'public' AS table_schema, relation_name AS table_name,
    CASE WHEN is_table THEN 'BASE TABLE' ELSE 'VIEW' END AS table_type
FROM pg_catalog.stagger_columns WHERE number = 1;

CREATE VIEW information_schema.views AS
SELECT table_catalog, table_schema, table_name, NULL::text AS view_definition
FROM information_schema.tables WHERE table_type = 'VIEW';

CREATE VIEW information_schema.columns AS
SELECT current_database() AS table_catalog, 'public' AS table_schema, relation_name AS table_name, name AS column_name,
    number::int AS ordinal_position, NULL::text AS column_default, 'YES' AS is_nullable,
    format_type(type_oid, -1::int) AS data_type, NULL::int AS character_maximum_length,
    CASE typname WHEN 'int8' THEN 64 WHEN 'float8' THEN 53 END::int AS numeric_precision,
    CASE WHEN typname IN ('int8', 'float8') THEN 2 END::int AS numeric_precision_radix,
    CASE typname WHEN 'int8' THEN 0 END::int AS numeric_scale,
    CASE typname WHEN 'timestamptz' THEN 6 END::int AS datetime_precision,
    'pg_catalog' AS udt_schema, typname AS udt_name, 'NO' AS is_identity, 'NEVER' AS is_generated
FROM pg_catalog.stagger_columns JOIN pg_catalog.pg_type ON type_oid = oid;

CREATE VIEW information_schema.table_constraints AS
SELECT '' AS constraint_catalog, '' AS constraint_schema, '' AS constraint_name, table_catalog, table_schema, table_name,
    '' AS constraint_type
FROM information_schema.tables WHERE false;

CREATE VIEW information_schema.key_column_usage AS
SELECT '' AS constraint_catalog, '' AS constraint_schema, '' AS constraint_name, table_catalog, table_schema, table_name,
    column_name, ordinal_position
FROM information_schema.columns WHERE false;

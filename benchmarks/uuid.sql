-- The benchmark's table, with keys in no order.
\set key_type uuid
\set key 'md5(i::text)::uuid'
\ir bench.sql

-- A small tenant: 20 tables of so many rows.
SELECT format(
    'CREATE TABLE table_%1$s (id bigint PRIMARY KEY, tenant_id int NOT NULL, amount numeric(12, 2), email text);
     INSERT INTO table_%1$s SELECT i, 1, i / 100.0, i || ''@example.com'' FROM generate_series(1, %2$s) AS i',
    n, :rows)
FROM generate_series(1, 20) AS n \gexec
VACUUM ANALYZE;

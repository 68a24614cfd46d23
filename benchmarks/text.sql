-- One row, whose text has so many lines of 50 bytes, with quotes and accents.
CREATE TABLE expense (id bigint PRIMARY KEY, tenant_id int NOT NULL, employee text NOT NULL, note text);
INSERT INTO expense
SELECT 1, 1, 'employee@example.com', string_agg(md5(i::text) || E' O''Hare, Café 12\n', '') FROM generate_series(1, :rows) AS i;
VACUUM ANALYZE expense;

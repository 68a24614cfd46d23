-- Each row points to the one before it.
CREATE TABLE expense (id bigint PRIMARY KEY, tenant_id int NOT NULL, employee text NOT NULL, previous_id bigint);
INSERT INTO expense SELECT i, 1, 'employee' || i || '@example.com', nullif(i - 1, 0) FROM generate_series(1, :rows) AS i;
ALTER TABLE expense ADD FOREIGN KEY (previous_id) REFERENCES expense;
VACUUM ANALYZE expense;

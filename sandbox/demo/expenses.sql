-- The expense system that the examples in dags/ export: three tenants, with reports from the last 30 days.
CREATE TABLE customer (
    id integer PRIMARY KEY,
    slug text NOT NULL UNIQUE,
    email text,
    db_type text, -- without one, it gets a script for SQL Server. These get scripts that `make demo` can load
    zip boolean,
    active boolean NOT NULL DEFAULT true
);

CREATE TABLE currency (
    code char(3) PRIMARY KEY,
    name text NOT NULL
);

CREATE TABLE report (
    id bigint PRIMARY KEY,
    tenant_id integer NOT NULL,
    title text NOT NULL,
    status text NOT NULL,
    updated_at timestamptz NOT NULL DEFAULT now()
);

CREATE TABLE expense (
    id bigint PRIMARY KEY,
    tenant_id integer NOT NULL,
    report_id bigint NOT NULL REFERENCES report,
    description text,
    amount numeric(12, 2) NOT NULL,
    currency char(3) NOT NULL REFERENCES currency,
    spent_on date NOT NULL,
    card_number text,
    updated_at timestamptz NOT NULL DEFAULT now()
);

-- Has no tenant column: a receipt belongs to its report's tenant.
CREATE TABLE receipt (
    id bigint PRIMARY KEY,
    report_id bigint NOT NULL REFERENCES report,
    file_name text NOT NULL,
    thumbnail bytea
);

INSERT INTO customer VALUES
    (1, 'acme', 'data@acme.example', 'postgres', NULL),
    (2, 'globex', 'data@globex.example', 'sqlite', NULL),
    (3, 'initech', 'data@initech.example', 'postgres', false);

INSERT INTO currency VALUES ('EUR', 'Euro'), ('JPY', 'Yen'), ('USD', 'US dollar');

-- Half of the reports are tenant 1's, a third tenant 2's, and a sixth tenant 3's.
INSERT INTO report
SELECT n, (ARRAY[1, 2, 3, 1, 2, 1])[1 + (n - 1) % 6], 'Trip ' || n, (ARRAY['draft', 'submitted'])[1 + n % 5 / 3],
       now() - n * interval '6 hours'
FROM generate_series(1, 120) AS n;

-- Ten expenses a report, with the kinds of text that break careless SQL scripts.
INSERT INTO expense
SELECT report.id * 100 + n, tenant_id, report.id,
       (ARRAY['Taxi', 'Hotel', 'Chef''s menu', 'Café crème', '新幹線', E'Board game:\nGO\n', 'C:\scans', '', NULL])[n],
       (report.id * 7919 + n * 104729) % 50000 / 100.0, (ARRAY['EUR', 'JPY', 'USD'])[1 + n % 3], updated_at::date,
       '0000 0000 0000 ' || to_char(report.id, 'FM0000'), updated_at
FROM report, generate_series(1, 10) AS n;

INSERT INTO receipt SELECT id, id, 'scan-' || id || '.png', sha256(int8send(id)) FROM report;

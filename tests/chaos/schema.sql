-- The source's tables, and each receiver's. The foreign keys are checked at every statement.
CREATE TABLE currency (
    id         integer PRIMARY KEY,
    rate       numeric(12, 4) NOT NULL,
    updated_at timestamptz    NOT NULL DEFAULT now()
);
CREATE TABLE report (
    id          serial PRIMARY KEY,
    tenant_id   integer     NOT NULL,
    writer      integer     NOT NULL,
    currency_id integer     NOT NULL REFERENCES currency,
    total       bigint      NOT NULL DEFAULT 0,  -- of its expenses
    updated_at  timestamptz NOT NULL DEFAULT now()
);
-- No tenant column: these rows change tenant with their report, without being written.
CREATE TABLE expense (
    id         serial PRIMARY KEY,
    report_id  integer     NOT NULL REFERENCES report,
    amount     integer     NOT NULL DEFAULT 1 + random() * 1e6,
    note       text        NOT NULL DEFAULT md5(random()::text) || E'\n''\\.',
    updated_at timestamptz NOT NULL DEFAULT now()
);
-- A row for each commit and tenant. It never changes again, so no later file can hide its loss.
CREATE TABLE journal (
    id         serial PRIMARY KEY,
    tenant_id  integer     NOT NULL,
    writer     integer     NOT NULL,
    updated_at timestamptz NOT NULL DEFAULT now()
);
CREATE TABLE tally (
    tenant_id  integer,
    writer     integer,
    commits    integer     NOT NULL DEFAULT 0,  -- the writer's rows in journal
    total      bigint      NOT NULL DEFAULT 0,  -- of the writer's reports
    chips      integer     NOT NULL DEFAULT 0,  -- the worth of the writer's chips
    updated_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (tenant_id, writer)
);
-- No key, and exact copies. Rows come, change and go.
CREATE TABLE chip (
    tenant_id  integer     NOT NULL,
    writer     integer     NOT NULL,
    worth      integer     NOT NULL,
    updated_at timestamptz NOT NULL DEFAULT now()
);
-- No key, and append_only: a row for each row of journal.
CREATE TABLE receipt (
    tenant_id  integer     NOT NULL,
    writer     integer     NOT NULL,
    code       text        NOT NULL DEFAULT 'receipt-' || md5(random()::text),
    updated_at timestamptz NOT NULL DEFAULT now()
);

-- Empty after each commit, and so in each snapshot. A missing, stale or undeleted row shows here.
-- A backfill deletes nothing, and leaves rows without a key that are in doubt to the next live run.
CREATE VIEW imbalance AS
SELECT 'the expenses of report ' || id AS what, true AS needs_live_run FROM report r
WHERE total <> (SELECT coalesce(sum(amount), 0) FROM expense WHERE report_id = r.id)
UNION ALL
SELECT 'the reports of writer ' || writer, true FROM tally t
WHERE total <> (SELECT coalesce(sum(total), 0) FROM report WHERE (tenant_id, writer) = (t.tenant_id, t.writer))
UNION ALL
SELECT 'the chips of writer ' || writer, true FROM tally t
WHERE chips <> (SELECT coalesce(sum(worth), 0) FROM chip WHERE (tenant_id, writer) = (t.tenant_id, t.writer))
UNION ALL
SELECT 'the receipts of writer ' || writer, true FROM tally t
WHERE commits <> (SELECT count(DISTINCT code) FROM receipt WHERE (tenant_id, writer) = (t.tenant_id, t.writer))
UNION ALL
SELECT 'the journal of writer ' || writer, false FROM tally t
WHERE commits <> (SELECT count(*) FROM journal WHERE (tenant_id, writer) = (t.tenant_id, t.writer));

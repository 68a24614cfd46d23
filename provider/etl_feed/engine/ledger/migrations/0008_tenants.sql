-- When a feed's tenants were last listed, for feeds whose DAG does not tell them.
CREATE TABLE etl_feed.listing (
    feed    text        PRIMARY KEY,
    read_at timestamptz NOT NULL,
    rows    jsonb       NOT NULL DEFAULT '[]',  -- of its query
    tenants jsonb       NOT NULL DEFAULT '[]',  -- what the monitoring page expects of each
    problem text                                -- why the newest reading failed. The rest is then of the one before
);

-- Whom a task of a DAG run serves. A mapped task is known only by its position, so this must not change.
CREATE TABLE etl_feed.roster (
    feed       text        NOT NULL,
    dag_id     text        NOT NULL,
    dag_run_id text        NOT NULL,
    task_id    text        NOT NULL,
    position   integer     NOT NULL,
    tenants    text[]      NOT NULL,
    selection  text[]      NOT NULL DEFAULT '{}',  -- the tenants that the DAG run named
    began_at   timestamptz NOT NULL DEFAULT clock_timestamp(),  -- anew once the whole DAG run is cleared
    PRIMARY KEY (feed, dag_id, dag_run_id, task_id, position)
);

ALTER TABLE etl_feed.run
    ADD due_at       timestamptz,  -- of its DAG run, if nobody started that by hand
    ADD given_up_by  text,         -- the attempt, or series of attempts, of a shard that does not try it again
    ADD announced_by text;         -- the series of the task that emits the asset event of a shard's delivery
CREATE INDEX run_by_due ON etl_feed.run (stream_id, due_at) WHERE due_at IS NOT NULL;

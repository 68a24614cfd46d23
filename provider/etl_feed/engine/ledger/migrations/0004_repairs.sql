-- What a run was asked for and why it failed, so that its repair can be named.
ALTER TABLE etl_feed.run
    ADD options    jsonb   NOT NULL DEFAULT '{}',   -- its one-run overrides, as a DAG run's conf would give them
    ADD one_off    boolean NOT NULL DEFAULT false,  -- they give it another window or dialect than the feed's
    ADD error_code text,
    ADD remedy     jsonb;                           -- none: run it again

-- Until now, only the message told that a run called for a rewind.
UPDATE etl_feed.run SET remedy = '{"action": "rewind"}'
WHERE step_failed AND message LIKE '%airflow etl-feed rewind%' AND message LIKE '%--all%';

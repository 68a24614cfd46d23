ALTER TABLE etl_feed.run
    ADD request text,     -- the DAG run that asked for a repair, or for `accept`
    ADD resent  bigint[]; -- the sequences of a resend

-- The requests that have taken effect. They outlive their runs, since a DAG run of any age can be cleared.
CREATE TABLE etl_feed.granted (
    stream_id integer NOT NULL REFERENCES etl_feed.stream ON DELETE CASCADE,
    request   text    NOT NULL,
    purpose   text    NOT NULL,
    PRIMARY KEY (stream_id, request, purpose)
);

-- For `status`: the run that ended last, and failed backfills of any age.
CREATE INDEX run_by_end ON etl_feed.run (stream_id, finished_at) WHERE finished_at IS NOT NULL;
CREATE INDEX run_failed_backfill ON etl_feed.run (stream_id) WHERE backfill_start IS NOT NULL AND status = 'ERROR';

-- Whose rows and which columns a file holds. Most runs share their row with the run before.
CREATE TABLE etl_feed.contents (
    id        integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    stream_id integer NOT NULL REFERENCES etl_feed.stream ON DELETE CASCADE,
    contents  jsonb   NOT NULL
);
CREATE INDEX contents_by_stream ON etl_feed.contents (stream_id);
ALTER TABLE etl_feed.run ADD contents_id integer;

-- Where its present sending goes.
ALTER TABLE etl_feed.delivery ADD places text[];

-- A stream's deliveries with the same contents to the same places, up to its next leg. A leg outlives its runs.
CREATE TABLE etl_feed.leg (
    id             integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    stream_id      integer NOT NULL REFERENCES etl_feed.stream ON DELETE CASCADE,
    run_id         integer NOT NULL,  -- that began it
    first_sequence bigint  NOT NULL,
    places         text[],
    contents_id    integer NOT NULL
);
CREATE INDEX leg_by_stream ON etl_feed.leg (stream_id);

-- Where each connection of a feed led when it was last looked up, so that no run has to look up all.
CREATE TABLE etl_feed.address (
    feed    text        NOT NULL,
    conn_id text        NOT NULL,
    address text        NOT NULL,  -- empty if the connection could not be used
    seen_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    PRIMARY KEY (feed, conn_id)
);

-- What is known of earlier files. A watermark has the tenant's value, and for each table a fingerprint of its filter,
-- columns and expressions. Where that is not the newest, the file is taken to hold every column ever sent.
CREATE UNLOGGED TABLE etl_feed.old_state AS
SELECT DISTINCT ON (1) (state ->> 'run_id')::integer AS run_id, state ->> 'tenant_value' AS value,
       (SELECT jsonb_object_agg(key, value -> 'fingerprint') FROM jsonb_each(state -> 'tables')) AS fingerprints
FROM (SELECT state FROM etl_feed.watermark UNION ALL SELECT export -> 'state' FROM etl_feed.run) states
WHERE state ->> 'run_id' IS NOT NULL;
ANALYZE etl_feed.old_state;

CREATE UNLOGGED TABLE etl_feed.old_contents AS
WITH exported AS (
    SELECT r.*, s.fingerprints, s.value, count(s.value) OVER (PARTITION BY stream_id ORDER BY id) AS live_runs,
           id = max(id) FILTER (WHERE delivered_at IS NOT NULL) OVER (PARTITION BY stream_id) AS is_last,
           first_value(s.fingerprints) OVER (PARTITION BY stream_id ORDER BY s.run_id DESC NULLS LAST) AS newest
    FROM etl_feed.run r LEFT JOIN etl_feed.old_state s ON s.run_id = r.id
    WHERE export IS NOT NULL OR job_file IS NOT NULL
)
SELECT id AS run_id, stream_id, jsonb_build_object(
    'value', max(value) OVER (PARTITION BY stream_id, live_runs),
    'source', source_url,
    'job', CASE WHEN job_file IS NULL THEN '' END,
    'tables', (
        SELECT coalesce(jsonb_object_agg(t.name, jsonb_build_object('columns', coalesce(
            export -> 'shapes' -> t.name -> 'sent',
            CASE WHEN is_last OR (fingerprints -> t.name = newest -> t.name AND shape -> 'key' <> '[]')
                 THEN shape -> 'sent' END,
            (SELECT jsonb_agg(DISTINCT ever) FROM jsonb_each(shape -> 'types'), jsonb_object_keys(value) ever),
            '[]'
        ), 'fingerprint', fingerprints -> t.name)), '{}')
        FROM jsonb_to_recordset(export -> 'tables') t (name text)
        LEFT JOIN etl_feed.shape ON shape.stream_id = exported.stream_id AND target = t.name
    )
) AS contents
FROM exported;

INSERT INTO etl_feed.contents (stream_id, contents)
SELECT stream_id, contents FROM etl_feed.old_contents GROUP BY 1, 2 ORDER BY min(run_id);

UPDATE etl_feed.run SET contents_id = c.id
FROM etl_feed.old_contents JOIN etl_feed.contents c USING (stream_id, contents) WHERE run.id = run_id;

INSERT INTO etl_feed.leg (stream_id, run_id, first_sequence, places, contents_id)
SELECT stream_id, run_id, sequence, places, contents_id FROM (
    SELECT d.stream_id, run_id, sequence, places.*, contents_id,
           (places.places, contents_id) IS DISTINCT FROM (lag(places.places) OVER w, lag(contents_id) OVER w) AS begins
    FROM etl_feed.delivery d JOIN etl_feed.run r ON r.id = run_id, LATERAL (
        SELECT CASE WHEN r.message LIKE '%/etl in export_location as sequence %' THEN ARRAY['local'] END
    ) places (places)
    WHERE contents_id IS NOT NULL
    WINDOW w AS (PARTITION BY d.stream_id ORDER BY sequence)
) deliveries
WHERE begins ORDER BY stream_id, sequence;

DROP TABLE etl_feed.old_state, etl_feed.old_contents;

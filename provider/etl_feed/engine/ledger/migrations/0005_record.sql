-- The record: what each receiver holds of each table. The worker packs the entries; see sync/record.py.
CREATE TABLE etl_feed.record (
    stream_id integer NOT NULL REFERENCES etl_feed.stream ON DELETE CASCADE,
    target    text    NOT NULL,
    head      jsonb   NOT NULL,
    PRIMARY KEY (stream_id, target)
);

-- A bucket of a record has a base, and may have a patch whose entries replace those of the base.
CREATE TABLE etl_feed.chunk (
    stream_id integer NOT NULL REFERENCES etl_feed.stream ON DELETE CASCADE,
    target    text    NOT NULL,
    bucket    integer NOT NULL,
    is_patch  boolean NOT NULL,
    run_id    integer,  -- set while it is in that run's journal, and not yet in the record
    size      integer NOT NULL,  -- in entries
    entries   bytea   NOT NULL
);
ALTER TABLE etl_feed.chunk ALTER entries SET STORAGE EXTERNAL;  -- they come compressed
CREATE INDEX chunk_by_bucket ON etl_feed.chunk (stream_id, target, bucket);

-- Sequences that the receiver may or may not have loaded. What they brought counts as maybe held.
CREATE TABLE etl_feed.doubt (
    id        integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    stream_id integer NOT NULL REFERENCES etl_feed.stream ON DELETE CASCADE,
    target    text,
    after     bigint  NOT NULL,
    until     bigint  NOT NULL,
    replace   boolean NOT NULL
);
CREATE INDEX doubt_by_stream ON etl_feed.doubt (stream_id);

-- Up to when each sequence reaches, for a rewind to a date. It outlives the delivery.
CREATE TABLE etl_feed.milestone (
    stream_id integer     NOT NULL REFERENCES etl_feed.stream ON DELETE CASCADE,
    sequence  bigint      NOT NULL,
    reaches   timestamptz NOT NULL,
    horizon   bigint,  -- of a live run of release 0.1.0: the transactions below it were in this file or an earlier one
    noted_at  timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (stream_id, sequence)
);

-- Where the source stood at the last delivery.
ALTER TABLE etl_feed.stream ADD position jsonb;
UPDATE etl_feed.stream SET checkpoint = NULL, position = (
    SELECT jsonb_build_object('cluster', part[1], 'database', part[2], 'timeline', part[3], 'next_xid', state -> 'next_xid')
    FROM etl_feed.watermark, regexp_match(state ->> 'identity', 'cluster (.+), database (.+), timeline (.+)') part
    WHERE stream_id = stream.id AND active AND part IS NOT NULL AND NOT (state -> 'rewound')::boolean
);

-- A reject now has one row for as long as it is open, where it had one for each run.
ALTER TABLE etl_feed.reject DROP receiver_has, DROP place, ADD closed_by integer;
UPDATE etl_feed.reject SET closed_by = (
    SELECT max(id) FROM etl_feed.run
    WHERE stream_id = reject.stream_id AND delivered_at IS NULL AND (export -> 'settles_rejects')::boolean
) WHERE open;

-- The rest keeps what release 0.1.0 knew of each receiver, until its first run makes a record of it.

-- A delivery that was pruned has left only its watermark. Such ones are numbered backwards from the oldest that is known.
INSERT INTO etl_feed.milestone
WITH live AS (
    SELECT stream_id, (state ->> 'run_id')::integer AS run_id, start_at AS reaches,
           (SELECT min((value -> 'horizon')::bigint) FROM jsonb_each(state -> 'tables')) AS horizon
    FROM etl_feed.watermark WHERE NOT (state -> 'rewound')::boolean AND state ->> 'run_id' IS NOT NULL
), known AS (
    SELECT d.stream_id, sequence, d.run_id, coalesce(reaches, (export ->> 'next_start')::timestamptz, announced_at) AS reaches,
           coalesce(horizon, (export -> 'state' -> 'next_xid')::bigint) AS horizon, moves_watermark
    FROM etl_feed.delivery d JOIN etl_feed.run r ON r.id = d.run_id LEFT JOIN live ON live.run_id = d.run_id
), oldest AS (
    SELECT stream_id, min(sequence) AS sequence, min(run_id) AS run_id FROM known GROUP BY 1
)
SELECT stream_id, sequence, CASE WHEN moves_watermark THEN reaches ELSE greatest(reaches, started_at) END, nullif(horizon, 0)
FROM known JOIN (SELECT id AS run_id, started_at FROM etl_feed.run) run USING (run_id)
UNION ALL
SELECT stream_id, sequence - row_number() OVER (PARTITION BY stream_id ORDER BY live.run_id DESC), reaches, horizon
FROM live JOIN oldest USING (stream_id) WHERE live.run_id < oldest.run_id;

ALTER TABLE etl_feed.span RENAME TO old_span;
ALTER TABLE etl_feed.old_span ADD run_id integer;  -- set if it had not been delivered yet
INSERT INTO etl_feed.old_span (stream_id, start_at, end_at, horizon, lost, run_id)
SELECT stream_id, span.start, span."end", span.horizon, false, id
FROM etl_feed.run, jsonb_to_record(export -> 'span') span (start timestamptz, "end" timestamptz, horizon bigint)
WHERE delivered_at IS NULL AND jsonb_typeof(export -> 'span') = 'object';

-- The keys of mirrored tables. A run that is named here had not been delivered yet.
CREATE TABLE etl_feed.old_key AS
WITH pending AS (SELECT id FROM etl_feed.run WHERE delivered_at IS NULL)
SELECT stream_id, target, key_columns, key, sent_by IS NOT NULL AND sent_by NOT IN (TABLE pending) AS is_held,
       had_before IS TRUE OR sent_by IS NULL AS may_be_held, repeated IS TRUE AS is_repeated,
       CASE WHEN sent_by IN (TABLE pending) THEN sent_by END AS sent_by, deleted_by, NULL::timestamptz AS deleted_at
FROM etl_feed.mirror_key JOIN etl_feed.mirror ON id = mirror_id
UNION ALL
SELECT stream_id, target, key_columns, key, false, false, false, NULL, NULL, max(deleted_at)
FROM etl_feed.deleted_key d JOIN etl_feed.mirror ON id = mirror_id
WHERE NOT EXISTS (SELECT FROM etl_feed.mirror_key m WHERE (m.mirror_id, m.key) = (d.mirror_id, d.key))
GROUP BY 1, 2, 3, 4;
CREATE INDEX old_key_by_table ON etl_feed.old_key (stream_id, target);
DROP TABLE etl_feed.mirror_key, etl_feed.deleted_key, etl_feed.mirror;

-- The time in the newest script, delivered or not. It only ever rises.
ALTER TABLE etl_feed.stream ADD script_time timestamptz;

-- The deliveries that a tenant is to load. The next follows the last of them, and a rewind removes those that it repeats.
CREATE TABLE etl_feed.base (
    stream_id integer NOT NULL REFERENCES etl_feed.stream ON DELETE CASCADE,
    sequence  bigint  NOT NULL,
    time      timestamptz,
    -- Only of a script that moves the receiver's position.
    dialect   text,
    first     bigint,
    PRIMARY KEY (stream_id, sequence)
);
INSERT INTO etl_feed.base SELECT stream_id, max(sequence) FROM etl_feed.delivery WHERE state = 'delivered' GROUP BY 1;

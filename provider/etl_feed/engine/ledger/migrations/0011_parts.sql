-- A delivery may be several files: `file` is the first, and lists the others under `rest`.
-- This counts those that its present sending has finished, so that a retry can go on where a login may not look.
ALTER TABLE etl_feed.delivery ADD COLUMN files_sent integer NOT NULL DEFAULT 0;

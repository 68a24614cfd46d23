"""What a stream's files have held, and where they have gone."""

from collections.abc import Sequence
from dataclasses import dataclass

from etl_feed.engine.database import Database
from etl_feed.engine.model.contents import Contents

# An export stores its contents before it checks the place and sends. So of two that overlap, one sees the other.
_PLACES_IN_USE = """
    SELECT feed, tenant, places, contents_id FROM etl_feed.stream s JOIN (
        (SELECT DISTINCT ON (stream_id) stream_id, places, contents_id FROM etl_feed.leg ORDER BY stream_id, id DESC)
        UNION ALL
        SELECT r.stream_id, ARRAY(SELECT jsonb_array_elements_text(nullif(contents -> 'made_for', 'null'))), c.id
        FROM etl_feed.run r JOIN etl_feed.contents c ON c.id = contents_id WHERE holds_claim
    ) sent ON s.id = stream_id
"""


@dataclass(frozen=True)
class Leg:
    """Deliveries with the same contents to the same places, up to the next leg."""

    first_sequence: int
    places: list[str] | None  # release 0.1.0 did not record them
    contents: Contents


def store_contents(ledger: Database, stream_id: int, run_id: int, contents: Contents) -> None:
    row = [stream_id, contents.model_dump_json()]
    contents_id = ledger.value(
        "SELECT id FROM etl_feed.contents WHERE stream_id = %s AND contents = %s", row
    ) or ledger.value("INSERT INTO etl_feed.contents (stream_id, contents) VALUES (%s, %s) RETURNING id", row)
    ledger.execute("UPDATE etl_feed.run SET contents_id = %s WHERE id = %s", [contents_id, run_id])


def contents_of_run(ledger: Database, run_id: int) -> Contents | None:
    stored = ledger.value(
        "SELECT contents FROM etl_feed.contents c JOIN etl_feed.run r ON c.id = contents_id WHERE r.id = %s", [run_id]
    )
    return Contents.model_validate(stored) if stored else None


def legs_of(ledger: Database, stream_id: int | None) -> list[Leg]:
    """The oldest first."""
    rows = ledger.rows(
        """SELECT first_sequence, places, contents FROM etl_feed.leg JOIN etl_feed.contents c ON c.id = contents_id
           WHERE leg.stream_id = %s ORDER BY leg.id""",
        [stream_id],
    )
    return [Leg(sequence, places, Contents.model_validate(contents)) for sequence, places, contents in rows]


def has_other_feeds(ledger: Database, feed: str) -> bool:
    return bool(
        ledger.value("SELECT min(feed) <> %(feed)s OR max(feed) <> %(feed)s FROM etl_feed.stream", {"feed": feed})
    )


def places_of_other_feeds(ledger: Database, feed: str) -> list[str]:
    rows = ledger.rows(f"SELECT DISTINCT unnest(places) FROM ({_PLACES_IN_USE}) used WHERE feed <> %s", [feed])
    return [place for (place,) in rows]


def sending_to(ledger: Database, place: str) -> list[tuple[str, str, Contents]]:
    """The feed, tenant and contents of each stream whose last file went there, or whose next is being made for it."""
    rows = ledger.rows(
        f"""SELECT DISTINCT feed, tenant, contents
            FROM ({_PLACES_IN_USE}) used JOIN etl_feed.contents c ON c.id = contents_id
            WHERE %s = ANY(places) ORDER BY feed, tenant""",
        [place],
    )
    return [(feed, tenant, Contents.model_validate(contents)) for feed, tenant, contents in rows]


def extend(ledger: Database, run_id: int, sequence: int, places: Sequence[str] | None = None) -> None:
    """The run's file goes out, by default to where it was made for: begin a leg, unless it continues the last.

    Unrecorded places are taken to be today's, if the tenant's value is the same.
    """
    ledger.execute(
        """WITH today AS (
               SELECT r.stream_id, c.id, contents -> 'value' AS value,
                      coalesce(%(places)s, nullif(ARRAY(SELECT jsonb_array_elements_text(contents -> 'made_for')),
                                                  '{}')) AS places
               FROM etl_feed.run r JOIN etl_feed.contents c ON c.id = contents_id WHERE r.id = %(run)s
           ), last AS (
               SELECT places, contents_id, contents -> 'value' AS value
               FROM etl_feed.leg JOIN etl_feed.contents c ON c.id = contents_id
               WHERE leg.stream_id = (SELECT stream_id FROM today) ORDER BY leg.id DESC LIMIT 1
           ), assumed AS (
               UPDATE etl_feed.leg SET places = today.places FROM today, last
               WHERE leg.stream_id = today.stream_id AND leg.places IS NULL
               AND last.places IS NULL AND last.value IN (today.value, 'null')
           )
           INSERT INTO etl_feed.leg (stream_id, run_id, first_sequence, places, contents_id)
           SELECT stream_id, %(run)s, %(sequence)s, places, id FROM today
           WHERE NOT EXISTS (SELECT FROM last WHERE (places, contents_id) = (today.places, today.id))""",
        {"run": run_id, "sequence": sequence, "places": places},
    )


def take_back(ledger: Database, stream_id: int, run_id: int, sequence: int) -> None:
    """The run's file never got there."""
    ledger.execute(
        "DELETE FROM etl_feed.leg WHERE (stream_id, run_id, first_sequence) = (%s, %s, %s)",
        [stream_id, run_id, sequence],
    )


def redirect(ledger: Database, stream_id: int, from_sequence: int, places: Sequence[str]) -> None:
    """The deliveries from that sequence on are sent again, to these places."""
    ledger.execute(
        "UPDATE etl_feed.leg SET places = %s WHERE stream_id = %s AND first_sequence >= %s",
        [list(places), stream_id, from_sequence],
    )

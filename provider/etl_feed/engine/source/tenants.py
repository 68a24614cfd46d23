"""The rows of `tenants_from`."""

import json
from typing import Any

from etl_feed.engine.database import Database, DatabaseError
from etl_feed.engine.feed import Feed
from etl_feed.engine.feed.queried import MAX_TENANTS, check_columns
from etl_feed.engine.model.errors import PermanentError


def tenant_rows(database: Database, feed: Feed) -> list[dict[str, Any]]:
    """As JSON would hold them, but that a fraction stays the text that Postgres gave."""
    assert feed.tenants_from
    subject = f"The query in `tenants_from` of {feed.name}"
    query = f"SELECT row_to_json(etl_feed_row.*)::text FROM (\n{feed.tenants_from.query}\n) etl_feed_row"
    try:
        with database.transaction():
            texts = [text for (text,) in database.rows(f"{query} LIMIT {MAX_TENANTS + 1}")]
    except DatabaseError as error:
        kind = PermanentError if isinstance(error, PermanentError) else type(error)
        raise kind(f"{subject} failed, so no tenant runs. {error}", code="tenants_unknown") from None
    if not texts:  # more likely a wrong database or a lost right than the last customer's leaving
        raise PermanentError(
            f"{subject} gave no row, so no tenant runs. Check it, and {database.label}.", code="tenants_unknown"
        )
    if len(texts) > MAX_TENANTS:
        raise PermanentError(f"{subject} gives more than {MAX_TENANTS:,} rows. Is there one for each tenant?")
    check_columns([name for name, _ in json.loads(texts[0], object_pairs_hook=list)], feed.name)
    return [json.loads(text, parse_float=str) for text in texts]

"""Talking to Postgres, as the source and as the ledger."""

from etl_feed.engine.database.blocks import BLOCK_SIZE
from etl_feed.engine.database.connection import TYPMOD_HEADER, Database, as_json
from etl_feed.engine.database.errors import DatabaseError, PermanentDatabaseError

__all__ = ["BLOCK_SIZE", "TYPMOD_HEADER", "Database", "DatabaseError", "PermanentDatabaseError", "as_json"]

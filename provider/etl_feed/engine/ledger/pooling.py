"""Finding a pooler that hands one server session to several clients. Behind it, a run's locks would mean nothing."""

import secrets
from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta
from typing import Any

from etl_feed.engine.database import Database, DatabaseError
from etl_feed.engine.model.errors import PermanentError

# A setting that means nothing to the server, and so does no harm in a session that others get.
_SET_MARK = "SELECT set_config('etl_feed.session', %s, false)"
_HAS_MARK = "SELECT current_setting('etl_feed.session', true) = %s"
_WAIT_FOR_A_FREE_SESSION = timedelta(seconds=2)


def require_own_session(ledger: Database, keywords: Mapping[str, Any]) -> None:
    """Such a pooler gives us another session next, or gives ours to the next client."""
    if not ledger.is_behind_pooler():
        return
    mark = secrets.token_hex(8)
    ledger.execute(_SET_MARK, [mark])
    if (
        not ledger.value(_HAS_MARK, [mark])
        or _another_client_sees(mark, keywords)
        or not ledger.value(_HAS_MARK, [mark])
    ):
        raise PermanentError(
            f"A pooler in transaction mode stands before {ledger.label}, and a run's locks need a session of their "
            "own. Connect to the server itself, or set `pool_mode = session` for this database.",
            code="ledger_pooled",
        )


def _another_client_sees(mark: str, keywords: Mapping[str, Any]) -> bool:
    with suppress(DatabaseError), Database("the ledger", keywords) as other:  # a full pool keeps our session for us
        other.limit_waiting(_WAIT_FOR_A_FREE_SESSION)
        return bool(other.value(_HAS_MARK, [mark]))
    return False

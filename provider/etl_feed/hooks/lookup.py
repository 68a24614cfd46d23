"""Fetching a connection from Airflow."""

import json
import os
from dataclasses import dataclass, field
from typing import Any

from etl_feed.engine.model.errors import EtlFeedError, PermanentError

_TRIES = 2  # commands and the page have no retry of their own


@dataclass(frozen=True, kw_only=True)
class ConnectionFields:
    """A connection's fields, under Airflow's names.

    Airflow's own object talks to the task's supervisor whenever its extras are read. This copy is safe in any thread.
    """

    conn_id: str
    conn_type: str | None
    host: str | None
    port: int | None
    schema: str | None
    login: str | None
    password: str | None = field(repr=False)
    extra_dejson: dict[str, Any] = field(repr=False)

    def flag(self, name: str, default: bool = False) -> bool:
        """An extra that is true or false. In a URI it is text."""
        value = self.extra_dejson.get(name)
        if value is None or value == "":
            return default
        if str(value).lower() not in ("true", "false"):
            raise self.unusable(f"its `{name}` extra must be true or false")
        return str(value).lower() == "true"

    def text(self, name: str) -> str | None:
        value = self.extra_dejson.get(name)
        if value is not None and not isinstance(value, str):
            raise self.unusable(f"its `{name}` extra must be text")
        return value or None

    def unusable(self, reason: str) -> PermanentError:
        return PermanentError(f"Connection {self.conn_id!r} cannot be used: {reason}.")


def _not_found(conn_id: str) -> EtlFeedError:
    """Airflow says the same of a connection that it cannot read, and when a secrets backend or its API fails."""
    variable = f"AIRFLOW_CONN_{conn_id.upper()}"
    if value := os.environ.get(variable):
        fault = (
            "JSON" if value.lstrip().startswith("{") else "as a URI. Percent-encode its password, or write it as JSON"
        )
        return PermanentError(f"Connection {conn_id!r} cannot be used: {variable} is not valid {fault}.")
    return EtlFeedError(
        f"Airflow has no connection {conn_id!r}, or could not fetch it. Add it under Admin > Connections, or in the "
        f"environment variable {variable}. If it is there, this host got no answer from the secrets backend or from "
        "Airflow's database, or lacks the Fernet key.",
        code="connection_not_found",
    )


def _fetch(conn_id: str, team: str | None) -> Any:
    """Masks the password. A task's team is known to Airflow; the API server has to name it."""
    from airflow.sdk import Connection
    from airflow.sdk.exceptions import AirflowNotFoundException

    for _ in range(_TRIES):
        try:
            if team is None:
                return Connection.get(conn_id)
            from airflow.models import Connection as StoredConnection

            return StoredConnection.get_connection_from_secrets(conn_id, team_name=team)
        except AirflowNotFoundException:
            continue
        except PermissionError:
            raise PermanentError(
                f"Airflow denies access to connection {conn_id!r}. Ask its administrator to allow it for this DAG."
            ) from None
    raise _not_found(conn_id)


def look_up(conn_id: str, team: str | None = None) -> ConnectionFields:
    from airflow.sdk.log import mask_secret

    found = _fetch(conn_id, team)
    # Airflow reads broken extras as none, which would drop settings such as `sslmode` without a word.
    try:
        extras = json.loads(found.extra or "{}")
    except ValueError:
        extras = None
    if not isinstance(extras, dict):
        raise PermanentError(f"Connection {conn_id!r} cannot be used: its extra is not a JSON object.")
    if extras:
        mask_secret(extras)
    return ConnectionFields(
        conn_id=conn_id,
        conn_type=found.conn_type,
        host=found.host or None,
        port=found.port or None,
        schema=found.schema or None,
        login=found.login or None,
        password=found.password or None,
        extra_dejson=extras,
    )

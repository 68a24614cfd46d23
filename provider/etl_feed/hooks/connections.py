"""The engine's `Connections`, from Airflow."""

from typing import Any

from etl_feed.engine.model.buckets import ObjectStore
from etl_feed.engine.model.connections import Mailer, Server, SigningKey
from etl_feed.engine.model.errors import PermanentError
from etl_feed.hooks.buckets import STORES
from etl_feed.hooks.lookup import ConnectionFields, look_up
from etl_feed.hooks.postgres import libpq_keywords
from etl_feed.hooks.ssh import ssh_server

# Any other type may be a cloud's name for the right one.
_EASILY_SWAPPED = frozenset({"postgres", "sftp", "ssh", "smtp"})


class AirflowConnections:
    """Looks each connection up once. What it returns may be used from any thread."""

    def __init__(self, team: str | None = None) -> None:
        self._team = team
        self._found: dict[str, ConnectionFields] = {}
        self._stores: dict[tuple[str, str], ObjectStore] = {}

    def postgres(self, conn_id: str) -> dict[str, Any]:
        return libpq_keywords(self._get(conn_id, "postgres"))

    def server(self, conn_id: str) -> Server:
        return ssh_server(self._get(conn_id, "sftp", "ssh"))

    def store(self, conn_id: str, scheme: str) -> ObjectStore:
        if (conn_id, scheme) not in self._stores:
            kind = STORES[scheme]
            fields = self._get(conn_id, *kind.conn_types)
            if fields.conn_type not in kind.conn_types:  # the hook would find no keys in it, and use the worker's
                raise fields.unusable(f"for {scheme}://, it must be of type {kind.conn_types[0]}")
            self._stores[conn_id, scheme] = kind(fields)
        return self._stores[conn_id, scheme]

    def mailer(self, conn_id: str) -> Mailer:
        from etl_feed.hooks.smtp import SmtpMailer

        return SmtpMailer(self._get(conn_id, "smtp"))

    def signing_key(self, conn_id: str) -> SigningKey:
        fields = self._get(conn_id, "generic")
        private_key = fields.text("private_key")
        if not private_key:
            raise fields.unusable("to sign, its `private_key` extra must hold an armoured PGP private key")
        return SigningKey(private_key, fields.password)

    def _get(self, conn_id: str, *types: str) -> ConnectionFields:
        if conn_id not in self._found:
            self._found[conn_id] = look_up(conn_id, self._team)
        fields = self._found[conn_id]
        if fields.conn_type in _EASILY_SWAPPED.difference(types):
            wanted = " or ".join(types)
            raise PermanentError(
                f"Connection {conn_id!r} is of type {fields.conn_type}. Name one of type {wanted} here."
            )
        return fields

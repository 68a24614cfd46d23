"""A Postgres connection, read as `PostgresHook` reads it. That hook is slow to import, so only IAM logins load it."""

from typing import Any, cast

from etl_feed.engine.model.errors import EtlFeedError
from etl_feed.hooks.lookup import ConnectionFields

# The extras that are meant for `PostgresHook` itself, not for libpq.
HOOK_EXTRAS = frozenset(
    {
        "aws_conn_id",
        "azure_conn_id",
        "cluster-identifier",
        "cursor",
        "iam",
        "redshift",
        "redshift-serverless",
        "sqlalchemy_query",
        "sqlalchemy_scheme",
        "workgroup-name",
    }
)


def libpq_keywords(fields: ConnectionFields) -> dict[str, Any]:
    from psycopg2 import ProgrammingError
    from psycopg2.extensions import make_dsn

    extras = {name: value for name, value in fields.extra_dejson.items() if name not in HOOK_EXTRAS}
    for name in extras:
        try:
            make_dsn(**{name: ""})
        except ProgrammingError:
            raise fields.unusable(f"its `{name}` extra is not a Postgres connection setting; remove it") from None
    user, password, port = _iam_login(fields) if fields.flag("iam") else (fields.login, fields.password, fields.port)
    keywords = {"host": fields.host, "port": port, "dbname": fields.schema, "user": user, "password": password}
    return {name: value for name, value in (keywords | extras).items() if value is not None}


def _iam_login(fields: ConnectionFields) -> tuple[str, str, int]:
    """A new token each time, since one lasts only minutes."""
    from airflow.providers.postgres.hooks.postgres import PostgresHook
    from airflow.sdk.log import mask_secret

    try:
        user, token, port = PostgresHook(postgres_conn_id=fields.conn_id).get_iam_token(cast("Any", fields))
    except Exception as error:  # each cloud's SDK has its own
        raise EtlFeedError(f"Cannot get an IAM token for connection {fields.conn_id!r}: {error}") from error
    mask_secret(token)
    return user, token, port

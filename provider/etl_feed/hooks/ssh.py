"""An SSH or SFTP connection, with the extras of Airflow's synchronous and asynchronous hooks."""

from etl_feed.engine.destinations.sftp import SshServer
from etl_feed.hooks.lookup import ConnectionFields

ALGORITHM_KINDS = ("ciphers", "compression", "kex", "keys", "macs", "pubkeys")


def ssh_server(fields: ConnectionFields) -> SshServer:
    if not fields.host:
        raise fields.unusable("it has no host")
    if fields.conn_type in ("ftp", "ftps"):
        raise fields.unusable("FTP is not supported; it must be of type sftp or ssh")
    if fields.text("private_key") and fields.text("key_file"):
        raise fields.unusable("it has both the `private_key` and the `key_file` extra; remove one")
    unchecked = _skips_host_key_check(fields)
    return SshServer(
        conn_id=fields.conn_id,
        host=fields.host,
        port=int(fields.port or 22),
        username=fields.login,
        password=fields.password and fields.password.strip(),  # as SSHHook does
        private_key=fields.text("private_key"),
        key_file=fields.text("key_file"),
        passphrase=fields.text("private_key_passphrase") or fields.text("passphrase"),
        look_for_keys=fields.flag("look_for_keys", default=True),
        host_key=fields.text("host_key"),
        known_hosts=None if unchecked else fields.text("known_hosts"),
        no_host_key_check=unchecked,
        legacy_algorithms=fields.flag("legacy_algorithms"),
        ciphers=_names(fields, "ciphers", fields.extra_dejson.get("ciphers")),
        disabled_algorithms=_disabled_algorithms(fields),
        conn_timeout=_conn_timeout(fields),
    )


def _skips_host_key_check(fields: ConnectionFields) -> bool:
    unchecked = fields.flag("no_host_key_check", default=fields.flag("ignore_hostkey_verification"))
    if unchecked and fields.text("host_key"):
        raise fields.unusable("it has both the `host_key` and the `no_host_key_check` extra; remove the second")
    if not unchecked and not fields.text("host_key"):
        if fields.flag("allow_host_key_change"):
            raise fields.unusable("`allow_host_key_change` is not supported; list every valid key in `host_key`")
        if (fields.text("known_hosts") or "").lower() == "none":
            raise fields.unusable("`known_hosts` is none; set `host_key`, or `no_host_key_check` to go without")
    return unchecked


def _disabled_algorithms(fields: ConnectionFields) -> dict[str, list[str]]:
    disabled = fields.extra_dejson.get("disabled_algorithms") or {}
    if not isinstance(disabled, dict) or set(disabled) - set(ALGORITHM_KINDS):
        raise fields.unusable(f"its `disabled_algorithms` extra must map any of {', '.join(ALGORITHM_KINDS)} to a list")
    return {kind: _names(fields, "disabled_algorithms", names) for kind, names in disabled.items()}


def _names(fields: ConnectionFields, extra: str, names: object) -> list[str]:
    if not names:
        return []
    if not isinstance(names, list):
        raise fields.unusable(f"the algorithms in its `{extra}` extra must be a JSON list")
    return [str(name) for name in names]


def _conn_timeout(fields: ConnectionFields) -> float | None:
    try:
        return float(fields.extra_dejson.get("conn_timeout") or 0) or None
    except (TypeError, ValueError):
        raise fields.unusable("its `conn_timeout` extra must be a number of seconds") from None

"""Text that ends up in paths, task ids, mail headers and connection look-ups."""

import re
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator

from etl_feed.engine.feed.problems import quoted, suggestion
from etl_feed.engine.feed.values import CONTROL_CHARACTER, Line, Text, matching

ARMOUR = "-----BEGIN PGP "
PLACEHOLDERS = ("{feed}", "{tenant}", "{timestamp}", "{sequence}")
MAX_ID_LENGTH = 100
MAX_FILE_NAME_BYTES = 180  # of 255: temporary names, archives and manifests add to it

_PLACEHOLDER = re.compile(r"\{[^{}]*\}")
_ATOM = r"[A-Za-z0-9!#$%&'*+/=?^_`{|}~-]+"
_LABEL = r"[A-Za-z0-9](?:[A-Za-z0-9-]{0,61}[A-Za-z0-9])?"


def _not_roll_up(tenant: str) -> str:
    if tenant.lower() == "roll_up":
        raise ValueError("roll_up is the name of the feed's last task; choose another id, and keep this one as `value`")
    return tenant


def _connection_id(text: str) -> str:
    # The value is not quoted back, since it may be a URL with a password.
    if "://" in text or not re.fullmatch(r"[\w#!()./:\\-]{1,250}", text):
        raise ValueError("must be the id of an Airflow connection, such as acme_sftp, and not a URL or a login")
    return text


def _file_name(name: str) -> str:
    for placeholder in _PLACEHOLDER.findall(name):
        if placeholder not in PLACEHOLDERS:
            hint = suggestion(placeholder, PLACEHOLDERS, otherwise=f"use {', '.join(PLACEHOLDERS)}")
            raise ValueError(f"{quoted(placeholder)} is not a placeholder; {hint}")
    if re.search(r"[/\\]", name):
        raise ValueError(
            f"{quoted(name)} must be a bare file name; `export_location` and `remote_dir` name the folders"
        )
    if found := re.search(r'[{}<>:"|?*]', _PLACEHOLDER.sub("", name)):
        raise ValueError(f"{quoted(name)} must not hold {found[0]!r}")
    if name.startswith((".", "-", " ")) or name.endswith((".", " ")):
        raise ValueError(f"{quoted(name)} must not start with a dot, a dash or a space, or end with a dot or a space")
    if name.lower().endswith(".manifest.json"):
        raise ValueError("must not end in .manifest.json, by which tenants know a manifest")
    return name


def _schema_name(name: str) -> str:
    if found := re.search(r"\{[^{}]*\}|[{}.]", re.sub(r"\{(?:feed|tenant)\}", "", name)):
        raise ValueError(
            f"{quoted(name)} must not hold {quoted(found[0])}; give one name, which may hold {{feed}} and {{tenant}}"
        )
    return name


def longest_file_name(to_file: str, feed: str, tenant: str) -> int:
    """The most bytes that `to_file` can come to."""
    return len(to_file.format(feed=feed, tenant=tenant, timestamp="20261225T020000123456Z", sequence=10**9).encode())


def _folder(value: object) -> str:
    if not isinstance(value, str | Path) or CONTROL_CHARACTER.search(str(value)):
        raise ValueError("must be the path of a folder, on one line")
    if not Path(value).is_absolute():
        raise ValueError(f"{quoted(value)} must be an absolute path, so that every worker finds the same folder")
    return str(value)


def _public_key(text: str) -> str:
    if "PRIVATE KEY BLOCK" in text:
        raise ValueError("holds a private key; give the tenant's public key")
    if ARMOUR in text:
        if not re.search(r"^[ \t]*-----END PGP PUBLIC KEY BLOCK-----", text, re.MULTILINE):
            raise ValueError("is not a whole public key block with its line breaks; in YAML, start it with `|`")
        return text.strip() + "\n"
    if CONTROL_CHARACTER.search(text) or not Path(text).is_absolute():
        raise ValueError("must be an armoured public key block, or the absolute path of a key file")
    return text


TenantId = Annotated[
    Text,
    matching(
        rf"(?!-)[A-Za-z0-9_-]{{1,{MAX_ID_LENGTH}}}",
        f"a tenant id: use up to {MAX_ID_LENGTH} ASCII letters, digits, _ and inner -, and put other text in `value`",
    ),
    AfterValidator(_not_roll_up),
]
FeedName = Annotated[
    Text,
    matching(
        rf"(?![.-])(?!.*\.\.)[A-Za-z0-9_.-]{{1,{MAX_ID_LENGTH}}}",
        f"a feed name: use up to {MAX_ID_LENGTH} ASCII letters, digits and _, with - and single dots between them",
    ),
]
Address = Annotated[
    str,
    # Mail libraries decode =?charset?...?= words, which could hide a line break or a second address.
    matching(
        rf"(?!.{{255}})(?!.*=\?){_ATOM}(?:\.{_ATOM})*@{_LABEL}(?:\.{_LABEL})*",
        "a plain ASCII mail address, such as data@acme.example",
    ),
]
ConnectionId = Annotated[Text, AfterValidator(_connection_id)]
FileName = Annotated[Line, AfterValidator(_file_name)]
Folder = Annotated[Path, BeforeValidator(_folder)]
PublicKey = Annotated[
    Text, BeforeValidator(lambda key: str(key) if isinstance(key, Path) else key), AfterValidator(_public_key)
]
SchemaName = Annotated[Line, AfterValidator(_schema_name)]

"""The other customers of a feed that a tenant could be mixed up with, as far as the settings alone tell."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from etl_feed.engine.model.places import folder_path

_WHOLE_NUMBER = re.compile(r"\+?0*(\d+)(?:\.0*)?")
_UUID = re.compile(r"\{?((?:[0-9a-fA-F]{4}-?){8})\}?")


class Entry(NamedTuple):
    """What of a tenant's settings says whose rows it gets, and where."""

    tenant: str
    customer: str
    value: str
    source_conn_id: str
    sftp_conn_id: str | None
    remote_dir: str | None
    mailboxes: list[str]  # that get its files
    shared_destination: bool


@dataclass
class Neighbours:
    """The first two hold connection ids by tenant: only the connections tell whether these are the same."""

    same_value: dict[str, str] = field(default_factory=dict)
    same_path: dict[str, str] = field(default_factory=dict)
    same_mailbox: dict[str, str] = field(default_factory=dict)  # the address, by tenant
    respelled: set[str] = field(default_factory=set)  # whose `value` is ours only as a number or a UUID


def neighbours_of(own: Entry, entries: Iterable[Entry]) -> Neighbours:
    found = Neighbours()
    value, path, mailboxes = _as_read(own.value), _path(own), {address.lower() for address in own.mailboxes}
    for other in entries:
        if other.customer == own.customer:
            continue
        if _as_read(other.value) == value:
            found.same_value[other.tenant] = other.source_conn_id
            if other.value != own.value:
                found.respelled.add(other.tenant)
        if own.shared_destination and other.shared_destination:
            continue
        if other.sftp_conn_id and path is not None and _path(other) == path:
            found.same_path[other.tenant] = other.sftp_conn_id
        for address in other.mailboxes:
            if address.lower() in mailboxes:
                found.same_mailbox[other.tenant] = address
    return found


@lru_cache(maxsize=1 << 16)
def _as_read(value: str) -> str:
    """Postgres takes several spellings for one number or UUID."""
    if uuid := _UUID.fullmatch(value.strip()):
        return uuid[1].replace("-", "").lower()
    return number[1] if (number := _WHOLE_NUMBER.fullmatch(value.strip())) else value


def _path(entry: Entry) -> str | None:
    """Many servers ignore letter case, and start a login in their root."""
    if not (entry.sftp_conn_id and entry.remote_dir):
        return None
    return folder_path(entry.remote_dir).lstrip("/").casefold() or "."

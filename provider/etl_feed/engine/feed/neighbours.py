"""The other customers of a feed that a tenant could be mixed up with, as far as the settings alone tell."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from etl_feed.engine.model.places import folder_path

_WHOLE_NUMBER = re.compile(r"\+?0*(\d+)(?:\.0*)?")
_UUID = re.compile(r"\{?((?:[0-9a-fA-F]{4}-?){8})\}?")

Divider = Literal["value", "value in schema", "schema", "source"]  # what picks a tenant's rows of a table
_IN_WORDS = {"source": "tables", "schema": "`source_schema`", "value": "`value`", "value in schema": "`value`"}


class Entry(NamedTuple):
    """What of a tenant's settings says whose rows it gets, and where."""

    tenant: str
    customer: str
    value: str
    source_conn_id: str
    source_schema: str | None
    dividers: frozenset[Divider]
    sftp_conn_id: str | None
    remote_dir: str | None
    destination: str | None
    destination_conn_id: str | None
    mailboxes: list[str]  # that get its files
    shared_destination: bool


@dataclass
class Neighbours:
    """`same_rows`, `same_path` and `same_prefix` hold connection ids by tenant: only these tell whether it is so."""

    alike_in: str  # the settings in which those of `same_rows` do not differ, in words
    same_rows: dict[str, str] = field(default_factory=dict)
    same_path: dict[str, str] = field(default_factory=dict)
    same_prefix: dict[str, str] = field(default_factory=dict)  # or one above or below ours
    same_mailbox: dict[str, str] = field(default_factory=dict)  # the address, by tenant
    respelled: set[str] = field(default_factory=set)  # whose `value` is ours only as a number or a UUID

    @property
    def to_correct(self) -> str:
        return "`source_conn_id`" if self.alike_in == _IN_WORDS["source"] else self.alike_in


class Neighbourhood:
    """A feed's entries, filed under all that two of them may have in common."""

    def __init__(self, entries: Iterable[Entry]) -> None:
        self._by_tenant = {entry.tenant: entry for entry in entries}
        self._filed: defaultdict[Hashable, list[Entry]] = defaultdict(list)
        for entry in self._by_tenant.values():
            for trait in (*_row_traits(entry).values(), ("path", _path(entry)), *_mail_traits(entry)):
                self._filed[trait].append(entry)
            for depth, prefix in enumerate(_prefixes(entry)):
                self._filed["below" if depth else "at", prefix].append(entry)

    def neighbours(self, tenant: str) -> Neighbours:
        own = self._by_tenant[tenant]
        found = Neighbours(next(words for divider, words in _IN_WORDS.items() if divider in own.dividers))
        alike = {divider: list(self._with(own, _row_traits(own)[divider])) for divider in sorted(own.dividers)}
        found.same_rows = {other.tenant: other.source_conn_id for others in alike.values() for other in others}
        surely = {other.tenant for other in (*alike.get("schema", ()), *alike.get("source", ()))}
        found.respelled = {tenant for tenant in found.same_rows if self._by_tenant[tenant].value != own.value} - surely
        for other in self._sharing(own, ("path", _path(own))) if _path(own) else ():
            found.same_path[other.tenant] = other.sftp_conn_id or ""
        prefixes = _prefixes(own)
        for overlap in [("at", prefix) for prefix in prefixes] + [("below", prefix) for prefix in prefixes[:1]]:
            found.same_prefix |= {
                other.tenant: other.destination_conn_id or "" for other in self._sharing(own, overlap)
            }
        for trait in _mail_traits(own):
            found.same_mailbox |= {other.tenant: trait[1] for other in self._sharing(own, trait)}
        return found

    def is_alone_in_schema(self, tenant: str) -> bool:
        own = self._by_tenant[tenant]
        return not any(self._with(own, _row_traits(own)["schema"]))

    def _with(self, own: Entry, trait: Hashable) -> Iterator[Entry]:
        return (other for other in self._filed[trait] if other.customer != own.customer)

    def _sharing(self, own: Entry, trait: Hashable) -> Iterator[Entry]:
        return (other for other in self._with(own, trait) if not (own.shared_destination and other.shared_destination))


def _row_traits(entry: Entry) -> dict[Divider, Hashable]:
    value, schema = _as_read(entry.value), entry.source_schema and entry.source_schema.casefold()
    return {
        "value": ("value", value),
        "value in schema": ("value in schema", value, schema),
        "schema": ("schema", schema),
        "source": "all",
    }


def _mail_traits(entry: Entry) -> list[tuple[str, str]]:
    return [("mailbox", address.lower()) for address in entry.mailboxes]


def _as_read(value: str) -> str:
    """Postgres takes several spellings for one number or UUID."""
    if uuid := _UUID.fullmatch(value.strip()):
        return uuid[1].replace("-", "").lower()
    return number[1] if (number := _WHOLE_NUMBER.fullmatch(value.strip())) else value


def _prefixes(entry: Entry) -> list[str]:
    """Its own, then each one above it up to the bucket. The right to read a prefix covers all below it."""
    if not (entry.destination and entry.destination_conn_id):
        return []
    scheme, _, path = entry.destination.casefold().partition("://")
    parts = path.split("/")
    return [f"{scheme}://{'/'.join(parts[:depth])}" for depth in range(len(parts), 0, -1)]


def _path(entry: Entry) -> str | None:
    """Many servers ignore letter case, and start a login in their root."""
    if not (entry.sftp_conn_id and entry.remote_dir):
        return None
    return folder_path(entry.remote_dir).lstrip("/").casefold() or "."

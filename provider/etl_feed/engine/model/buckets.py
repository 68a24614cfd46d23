"""Buckets in object stores: how they are addressed, and what the engine needs of each store."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from enum import Enum, auto
from typing import BinaryIO, NamedTuple, Protocol

SCHEMES = ("s3", "gs", "abfs")


class BucketUrl(NamedTuple):
    scheme: str
    bucket: str
    prefix: str  # with no slash at either end

    @classmethod
    def parse(cls, url: str) -> "BucketUrl":
        scheme, _, rest = url.partition("://")
        bucket, _, prefix = rest.partition("/")
        return cls(scheme.lower(), bucket, "/".join(filter(None, prefix.split("/"))))

    def key(self, name: str) -> str:
        return f"{self.prefix}/{name}" if self.prefix else name

    def __str__(self) -> str:
        return f"{self.scheme}://{self.bucket}/{self.prefix}".rstrip("/")


def place_of(url: BucketUrl, service: str) -> str:
    return f"{url} at {service}"


def overlap(place: str, other: str) -> bool:
    """Whether they are one, or prefixes of which one is inside the other: the right to read covers all below."""
    if not bucket_among([place]):
        return place == other
    (url, _, service), (other_url, _, other_service) = place.rpartition(" at "), other.rpartition(" at ")
    outer, inner = sorted([f"{url}/", f"{other_url}/"], key=len)
    return service == other_service and inner.startswith(outer)


def bucket_among(places: Sequence[str] | None) -> str | None:
    """The URL of the one that is in a bucket."""
    return next((place.rpartition(" at ")[0] for place in places or () if place.partition("://")[0] in SCHEMES), None)


class Trouble(Enum):
    """Why a request failed."""

    EXISTS = auto()
    NOT_FOUND = auto()
    BAD_LOGIN = auto()
    DENIED = auto()
    REFUSED = auto()  # for another reason
    # After these two, the request may or may not have been carried out.
    SILENT = auto()
    BROKEN = auto()

    @classmethod
    def of_status(cls, status: int) -> "Trouble":
        known = {401: cls.BAD_LOGIN, 403: cls.DENIED, 404: cls.NOT_FOUND, 412: cls.EXISTS}
        return known.get(status, cls.BROKEN if status >= 500 or status in (408, 429) else cls.REFUSED)


@dataclass(frozen=True)
class StoredObject:
    size: int
    sha256: str | None  # as its uploader noted it


class Upload(Protocol):
    """An object in the making. Nothing of it shows before `finish`."""

    handle: str | None  # with which another process can cancel it
    blocks_at_once: int

    def add(self, number: int, block: bytes) -> str:
        """Blocks are numbered from 1. Returns a receipt."""

    def finish(self, receipts: Sequence[str]) -> None:
        """Create the object, unless there is one of its name."""


class Bucket(Protocol):
    """No request is repeated, and each fails with the errors of the store's own library."""

    def look(self, key: str) -> StoredObject: ...

    def keys(self, start: str) -> list[str]:
        """Those that begin so. It may leave out those with a further slash."""

    def read(self, key: str, into: BinaryIO) -> None: ...

    def begin(self, key: str, size: int, sha256: str) -> Upload: ...

    def cancel(self, key: str, handle: str) -> None: ...

    def remove(self, key: str) -> None: ...

    def explain(self, error: Exception) -> tuple[Trouble, str] | None:
        """An error of the library, with the store's word for it. Never its text, which may hold a signed URL."""


class ObjectStore(Protocol):
    """A store and the login for it."""

    @property
    def service(self) -> str:
        """Within which a bucket's name is unique, whatever the login."""

    def namespace(self, bucket: str) -> str:
        """In OpenLineage."""

    def bucket(self, name: str, timeout: timedelta) -> Bucket:
        """`timeout` is how long the store may stay silent."""

"""A tenant's prefix in a bucket. Names are bare, and every failure is an `EtlFeedError`."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Protocol

from etl_feed.engine.destinations.bucket.requests import Refusal, Requests
from etl_feed.engine.model.buckets import StoredObject, Trouble, Upload
from etl_feed.engine.model.errors import EtlFeedError


class Memory(Protocol):
    """Of the uploads that a later run has to cancel."""

    def remember_temporary(self, name: str) -> None: ...

    def forget_temporary(self, name: str) -> None: ...


@dataclass
class Prefix:
    requests: Requests

    def look(self, name: str) -> StoredObject | None:
        """None also if the login may not read."""
        try:
            return self.requests.call(lambda: self.requests.bucket.look(self.requests.url.key(name)))
        except Refusal as refusal:
            if refusal.trouble in (Trouble.NOT_FOUND, Trouble.DENIED):
                return None
            raise

    def lacks(self, name: str) -> bool:
        """False also if the login may not read."""
        try:
            return self.requests.call(lambda: self.requests.bucket.look(self.requests.url.key(name))) is None
        except Refusal as refusal:
            if refusal.trouble in (Trouble.NOT_FOUND, Trouble.DENIED):
                return refusal.trouble == Trouble.NOT_FOUND
            raise

    @contextmanager
    def upload(self, name: str, size: int, sha256: str, memory: Memory | None = None) -> Iterator[Upload]:
        """Finish it inside the block. It is cancelled if the block fails."""
        key = self.requests.url.key(name)
        upload = self.requests.call(lambda: self.requests.bucket.begin(key, size, sha256))
        if upload.handle is None:
            yield upload
            return
        temporary = f"{self._root}{key}?{upload.handle}"
        try:
            if memory:
                memory.remember_temporary(temporary)
            yield upload
        except Exception as failure:
            with suppress(EtlFeedError):  # it stays recorded, for the next run to cancel
                # A store that is down or silent would only make us wait again.
                if type(failure) is not EtlFeedError and self.cancel(temporary) and memory:
                    memory.forget_temporary(temporary)
            raise
        if memory:
            memory.forget_temporary(temporary)

    def cancel(self, temporary: str) -> bool:
        """Whether that upload can now never be finished."""
        if not temporary.startswith(self._root):
            return False
        key, _, handle = temporary.removeprefix(self._root).partition("?")
        try:
            self.requests.call(lambda: self.requests.bucket.cancel(key, handle))
        except Refusal:
            return False
        return True

    def remove(self, name: str) -> bool:
        try:
            self.requests.call(lambda: self.requests.bucket.remove(self.requests.url.key(name)))
        except Refusal:
            return False
        return True

    @property
    def _root(self) -> str:
        return f"{self.requests.url.scheme}://{self.requests.url.bucket}/"

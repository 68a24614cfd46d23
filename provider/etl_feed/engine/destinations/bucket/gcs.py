"""Google Cloud Storage, by resumable uploads. Their URL lets anyone write, so it is no handle for the ledger."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO

import requests
from google.api_core.exceptions import GoogleAPICallError
from google.auth.exceptions import GoogleAuthError, TransportError
from google.cloud.storage.exceptions import InvalidResponse

from etl_feed.engine.model.buckets import StoredObject, Trouble


@dataclass
class GcsUpload:
    url: str
    size: int
    timeout: float
    handle: str | None = None
    blocks_at_once: int = 1
    _sent: int = 0
    _last: bytes = b""

    def add(self, number: int, block: bytes) -> str:
        """The last block makes the object, so it waits for `finish`."""
        if self._sent + len(block) == self.size:
            self._last = block
            return ""
        if self._put(block).headers.get("Range") != f"bytes=0-{self._sent + len(block) - 1}":
            raise requests.ConnectionError("It kept only a part of the block.")
        self._sent += len(block)
        return ""

    def finish(self, receipts: Sequence[str]) -> None:
        if self._put(self._last).status_code not in (200, 201):
            raise requests.ConnectionError("It kept only a part of the block.")

    def _put(self, block: bytes) -> requests.Response:
        span = f"{self._sent}-{self._sent + len(block) - 1}" if block else "*"
        headers = {"Content-Range": f"bytes {span}/{self.size}"}
        answer = requests.put(self.url, block, headers=headers, timeout=self.timeout, allow_redirects=False)
        answer.raise_for_status()
        return answer


@dataclass
class GcsBucket:
    bucket: Any  # of google.cloud.storage
    timeout: float

    def look(self, key: str) -> StoredObject:
        blob = self.bucket.blob(key)
        blob.reload(timeout=self.timeout, retry=None)
        return StoredObject(blob.size, (blob.metadata or {}).get("sha256"))

    def keys(self, start: str) -> list[str]:
        blobs = self.bucket.list_blobs(prefix=start, delimiter="/", timeout=self.timeout, retry=None)
        return [blob.name for blob in blobs]

    def read(self, key: str, into: BinaryIO) -> None:
        self.bucket.blob(key).download_to_file(into, timeout=self.timeout, retry=None)

    def begin(self, key: str, size: int, sha256: str) -> GcsUpload:
        blob = self.bucket.blob(key)
        blob.metadata = {"sha256": sha256}
        url = blob.create_resumable_upload_session(size=size, if_generation_match=0, timeout=self.timeout, retry=None)
        return GcsUpload(url, size, self.timeout)

    def cancel(self, key: str, handle: str) -> None:
        """Its uploads have no handle."""

    def remove(self, key: str) -> None:
        self.bucket.blob(key).delete(timeout=self.timeout, retry=None)

    def explain(self, error: Exception) -> tuple[Trouble, str] | None:
        if isinstance(error, GoogleAPICallError) and error.code:
            return Trouble.of_status(int(error.code)), str(int(error.code))
        if isinstance(error, requests.HTTPError | InvalidResponse) and error.response is not None:
            return Trouble.of_status(error.response.status_code), str(error.response.status_code)
        for kinds, trouble in (
            (requests.Timeout, Trouble.SILENT),
            ((requests.RequestException, TransportError), Trouble.BROKEN),
            (GoogleAuthError, Trouble.BAD_LOGIN),
        ):
            if isinstance(error, kinds):
                return trouble, type(error).__name__
        return None

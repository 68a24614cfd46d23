"""Azure Blob Storage. Making a blob discards all other blocks staged for its name, which cancels a stalled upload."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import BinaryIO

from azure.core import MatchConditions, exceptions
from azure.storage.blob import BlobBlock, BlobClient, ContainerClient

from etl_feed.engine.model.buckets import StoredObject, Trouble

_BY_CODE = {
    "AuthenticationFailed": Trouble.BAD_LOGIN,
    "BlobAlreadyExists": Trouble.EXISTS,
    "InvalidBlockList": Trouble.BROKEN,  # another upload has discarded ours
    "Md5Mismatch": Trouble.BROKEN,
}


@dataclass
class AzureUpload:
    blob: BlobClient
    sha256: str
    handle: str | None = None
    blocks_at_once: int = 4
    _own: str = field(default_factory=lambda: secrets.token_hex(8))  # keeps two uploads' blocks apart

    def add(self, number: int, block: bytes) -> str:
        if not block:  # an empty blob has no blocks
            return ""
        self.blob.stage_block(block_id := f"{self._own}-{number:05}", block, validate_content=True)
        return block_id

    def finish(self, receipts: Sequence[str]) -> None:
        blocks = [BlobBlock(block_id) for block_id in receipts if block_id]
        self.blob.commit_block_list(blocks, metadata={"sha256": self.sha256}, match_condition=MatchConditions.IfMissing)


@dataclass
class AzureBucket:
    container: ContainerClient

    def look(self, key: str) -> StoredObject:
        found = self.container.get_blob_client(key).get_blob_properties()
        return StoredObject(found.size, found.metadata.get("sha256"))

    def keys(self, start: str) -> list[str]:
        return [blob.name for blob in self.container.walk_blobs(start)]

    def read(self, key: str, into: BinaryIO) -> None:
        self.container.download_blob(key).readinto(into)

    def begin(self, key: str, size: int, sha256: str) -> AzureUpload:
        return AzureUpload(self.container.get_blob_client(key), sha256)

    def cancel(self, key: str, handle: str) -> None:
        """Its uploads have no handle."""

    def remove(self, key: str) -> None:
        self.container.delete_blob(key)

    def explain(self, error: Exception) -> tuple[Trouble, str] | None:
        if isinstance(error, exceptions.HttpResponseError) and error.status_code:
            given = getattr(error, "error_code", None) or error.status_code
            code = str(getattr(given, "value", given))
            return _BY_CODE.get(code, Trouble.of_status(error.status_code)), code
        for kinds, trouble in (
            ((exceptions.ServiceRequestTimeoutError, exceptions.ServiceResponseTimeoutError), Trouble.SILENT),
            (exceptions.ClientAuthenticationError, Trouble.BAD_LOGIN),
            (exceptions.AzureError, Trouble.BROKEN),
        ):
            if isinstance(error, kinds):
                return trouble, type(error).__name__
        return None

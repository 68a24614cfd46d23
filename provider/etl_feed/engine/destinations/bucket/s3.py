"""S3 and its kin. Even a small file is a multipart upload, since only that can be cancelled by a later run."""

import base64
import hashlib
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO

from botocore import exceptions

from etl_feed.engine.model.buckets import StoredObject, Trouble

_BY_CODE = {
    **dict.fromkeys(("InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken", "InvalidToken"), Trouble.BAD_LOGIN),
    # NoSuchUpload: it was cancelled, or a request whose answer was lost has finished it.
    **dict.fromkeys(("NoSuchUpload", "ConditionalRequestConflict", "RequestTimeout", "BadDigest"), Trouble.BROKEN),
    "InternalError": Trouble.BROKEN,  # which the end of an upload may bring with status 200
}


@dataclass
class S3Upload:
    client: Any
    address: dict[str, str]
    handle: str | None
    blocks_at_once: int = 4

    def add(self, number: int, block: bytes) -> str:
        md5 = base64.b64encode(hashlib.md5(block, usedforsecurity=False).digest()).decode()
        return str(self.client.upload_part(**self.address, PartNumber=number, Body=block, ContentMD5=md5)["ETag"])

    def finish(self, receipts: Sequence[str]) -> None:
        parts = [{"PartNumber": number, "ETag": tag} for number, tag in enumerate(receipts, 1)]
        self.client.complete_multipart_upload(**self.address, MultipartUpload={"Parts": parts}, IfNoneMatch="*")


@dataclass
class S3Bucket:
    client: Any  # boto3's
    name: str

    def look(self, key: str) -> StoredObject:
        found = self.client.head_object(Bucket=self.name, Key=key)
        metadata = {name.lower(): value for name, value in found["Metadata"].items()}
        return StoredObject(found["ContentLength"], metadata.get("sha256"))

    def keys(self, start: str) -> list[str]:
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=self.name, Prefix=start, Delimiter="/")
        return [entry["Key"] for page in pages for entry in page.get("Contents", [])]

    def read(self, key: str, into: BinaryIO) -> None:
        shutil.copyfileobj(self.client.get_object(Bucket=self.name, Key=key)["Body"], into)

    def begin(self, key: str, size: int, sha256: str) -> S3Upload:
        begun = self.client.create_multipart_upload(Bucket=self.name, Key=key, Metadata={"sha256": sha256})
        handle = begun["UploadId"]
        return S3Upload(self.client, {"Bucket": self.name, "Key": key, "UploadId": handle}, handle)

    def cancel(self, key: str, handle: str) -> None:
        try:
            self.client.abort_multipart_upload(Bucket=self.name, Key=key, UploadId=handle)
        except self.client.exceptions.NoSuchUpload:
            return

    def remove(self, key: str) -> None:
        self.client.delete_object(Bucket=self.name, Key=key)

    def explain(self, error: Exception) -> tuple[Trouble, str] | None:
        if isinstance(error, exceptions.ClientError):
            status = error.response["ResponseMetadata"]["HTTPStatusCode"]
            code = error.response["Error"].get("Code", "")
            return _BY_CODE.get(code, Trouble.of_status(status)), code or str(status)
        for kinds, trouble in (
            ((exceptions.ReadTimeoutError, exceptions.ConnectTimeoutError), Trouble.SILENT),
            ((exceptions.NoCredentialsError, exceptions.PartialCredentialsError), Trouble.BAD_LOGIN),
            (exceptions.ParamValidationError, Trouble.REFUSED),
            (exceptions.BotoCoreError, Trouble.BROKEN),
        ):
            if isinstance(error, kinds):
                return trouble, type(error).__name__
        return None

"""A bucket in place of a tenant's SFTP folder."""

import functools
from dataclasses import dataclass, field
from types import SimpleNamespace

import boto3
from botocore.config import Config

from etl_feed.engine.destinations.bucket.destination import TRIAL
from etl_feed.engine.destinations.bucket.s3 import S3Bucket
from sandbox.s3 import S3Server


@functools.cache
def session():
    """Made before the workers are forked, since its first client reads megabytes of definitions."""
    made = boto3.Session("none", "none", region_name="us-east-1")
    made.client("s3", endpoint_url="http://127.0.0.1:1")
    return made


@dataclass(frozen=True)
class Store:
    """The engine's `ObjectStore`, without Airflow."""

    port: int
    login: str
    secret: str
    service = "sandbox"

    def bucket(self, name, timeout):
        keys = {"aws_access_key_id": self.login, "aws_secret_access_key": self.secret}
        config = Config(retries={"total_max_attempts": 1}, request_checksum_calculation="when_required")
        client = session().client("s3", endpoint_url=f"http://127.0.0.1:{self.port}", config=config, **keys)
        return S3Bucket(client, name)


@dataclass(frozen=True)
class Inbox:
    """Has what a `Receiver` uses of a folder's path."""

    server: S3Server
    bucket: str

    def iterdir(self):
        listed = self.server.client.list_objects_v2(Bucket=self.bucket).get("Contents", [])
        return [Object(self, each["Key"], each) for each in listed]

    def glob(self, temporaries):
        """A store's temporary files are its unfinished uploads, as far as they hold any of a delivery."""
        client = self.server.client
        return [
            Object(self, each["Key"], each)
            for each in client.list_multipart_uploads(Bucket=self.bucket).get("Uploads", [])
            if each["Key"] != TRIAL
            and client.list_parts(Bucket=self.bucket, Key=each["Key"], UploadId=each["UploadId"]).get("Parts")
        ]


@dataclass(frozen=True)
class Object:
    inbox: Inbox
    name: str
    listed: dict = field(compare=False)
    suffix = ""

    def stat(self):
        made, tag, size = (self.listed[key] for key in ("LastModified", "ETag", "Size"))
        return SimpleNamespace(st_mtime_ns=made, st_ctime_ns=made, st_ino=tag, st_size=size)

    def read_bytes(self):
        return self.inbox.server.client.get_object(Bucket=self.inbox.bucket, Key=self.name)["Body"].read()

    def unlink(self):
        self.inbox.server.remove(self.inbox.bucket, self.name)

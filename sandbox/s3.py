"""A real S3 server: SeaweedFS."""

import json
import os
import secrets
import signal
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from sandbox import folders, tools
from sandbox.processes import LOOPBACK, Daemon, Server, free_port, is_listening

Login = Literal["owner", "writer", "reader"]

_ACTIONS = {"owner": ["Admin", "Read", "List", "Write"], "writer": ["Write"], "reader": ["Read", "List"]}
_REGION = "us-east-1"

# Every client here is given its keys. Should one lack them, it must not ask a cloud's metadata address.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


class S3Server(Server):
    """Has three logins: `owner` may do all, `writer` can neither read nor list, and `reader` cannot write."""

    scheme = "s3"

    def __init__(self) -> None:
        self.port = free_port()
        self.secret = secrets.token_hex(16)
        self._folder = folders.scratch("s3")
        self._ports = {"s3.port": self.port, "s3.port.grpc": free_port()}
        for part in "master", "volume", "filer":
            self._ports |= {f"{part}.port": free_port(), f"{part}.port.grpc": free_port()}
        identities = [
            {"name": login, "credentials": [{"accessKey": login, "secretKey": self.secret}], "actions": actions}
            for login, actions in _ACTIONS.items()
        ]
        (self._folder / "logins.json").write_text(json.dumps({"identities": identities}))
        self._daemon: Daemon | None = None

    @property
    def endpoint(self) -> str:
        return f"http://{LOOPBACK}:{self.port}"

    def airflow_connection(self, login: Login = "owner", port: int | None = None) -> str:
        """:param port: of a proxy in front of the server."""
        extra = {"endpoint_url": f"http://{LOOPBACK}:{port or self.port}", "region_name": _REGION}
        return json.dumps({"conn_type": "aws", "login": login, "password": self.secret, "extra": extra})

    @cached_property
    def client(self) -> Any:
        """boto3's, as `owner`."""
        import boto3

        return boto3.Session("owner", self.secret, region_name=_REGION).client("s3", endpoint_url=self.endpoint)

    def new_bucket(self) -> str:
        name = f"bucket-{secrets.token_hex(4)}"
        self.client.create_bucket(Bucket=name)
        return name

    def files(self, bucket: str, prefix: str = "") -> dict[str, bytes]:
        """By their names after the prefix."""
        keys = self._keys(bucket, prefix)
        return {key[len(prefix) :]: self.client.get_object(Bucket=bucket, Key=key)["Body"].read() for key in keys}

    def download(self, bucket: str, prefix: str, folder: Path) -> None:
        """The same into a folder, for files of any size."""
        for key in self._keys(bucket, prefix):
            self.client.download_file(bucket, key, str(folder / key[len(prefix) :]))

    def _keys(self, bucket: str, prefix: str) -> list[str]:
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
        return [entry["Key"] for page in pages for entry in page.get("Contents", []) if not entry["Key"].endswith("/")]

    def put(self, bucket: str, key: str, content: bytes) -> None:
        self.client.put_object(Bucket=bucket, Key=key, Body=content)

    def remove(self, bucket: str, key: str) -> None:
        self.client.delete_object(Bucket=bucket, Key=key)

    def start(self) -> None:
        options = {
            **self._ports,
            "dir": self._folder,
            "ip": LOOPBACK,
            "ip.bind": LOOPBACK,
            "master.telemetry": "false",
            "master.peers": "none",
            "master.volumeSizeLimitMB": 1024,
            "volume.max": 10_000,  # each bucket takes some
            "volume.minFreeSpace": "100MiB",
            "filer.localSocket": self._folder / "filer.sock",
            "s3": "true",
            "s3.config": self._folder / "logins.json",
            "s3.localSocket": self._folder / "s3.sock",
            "s3.port.iceberg": 0,
        }
        command = [tools.program("seaweedfs", "weed"), "server", *(f"-{name}={to}" for name, to in options.items())]
        env = {"HOME": str(self._folder), "WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}
        self._daemon = Daemon(command, self._folder / "s3.log", stop_signal=signal.SIGKILL, env=env, cwd=self._folder)
        self._daemon.wait_until_ready(lambda: is_listening(self.port))

    def stop(self) -> None:
        if self._daemon:
            self._daemon.stop()
            self._daemon = None

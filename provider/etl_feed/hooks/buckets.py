"""Connections to object stores, through the hooks of Airflow's own providers.

The hooks are handed the connection that we have fetched. Left to fetch it themselves, as Airflow's file systems leave
them, they can go on with the worker's own credentials when that fails.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import cached_property
from typing import Any, ClassVar
from urllib.parse import urlsplit

from etl_feed.engine.model.buckets import Bucket
from etl_feed.engine.model.errors import EtlFeedError, PermanentError
from etl_feed.hooks.lookup import ConnectionFields


@dataclass
class _Store:
    fields: ConnectionFields
    _buckets: dict[tuple[str, timedelta], Bucket] = field(default_factory=dict)

    extra: ClassVar[str]
    conn_types: ClassVar[tuple[str, ...]]

    def bucket(self, name: str, timeout: timedelta) -> Bucket:
        if (name, timeout) not in self._buckets:
            with self._loading():
                self._buckets[name, timeout] = self._open(name, timeout.total_seconds())
        return self._buckets[name, timeout]

    def _open(self, name: str, timeout: float) -> Bucket:
        raise NotImplementedError

    def _hook(self, hook_class: type, extras: dict[str, Any] | None = None, **arguments: Any) -> Any:
        fields = replace(self.fields, extra_dejson=deepcopy(self.fields.extra_dejson) | (extras or {}))
        handed = type(hook_class.__name__, (hook_class,), {"get_connection": staticmethod(lambda conn_id: fields)})
        return handed(fields.conn_id, **arguments)

    @contextmanager
    def _loading(self) -> Iterator[None]:
        try:
            yield
        except ImportError as error:
            raise PermanentError(
                f"This bucket needs {error.name}, which is not installed here. On every worker, run "
                f"`pip install 'airflow-provider-etl-feed[{self.extra}]'`, or the same with your checkout's path.",
                code="missing_extra",
            ) from None
        except EtlFeedError:
            raise
        except Exception as error:  # of any kind, and perhaps passing: a hook may ask a server for a role's keys
            raise EtlFeedError(
                f"Connection {self.fields.conn_id!r} cannot be used: Airflow's hook failed with "
                f"{type(error).__name__}. Check its keys, role and extras."
            ) from None


class S3Store(_Store):
    extra, conn_types = "s3", ("aws",)

    @cached_property
    def service(self) -> str:
        with self._loading():
            endpoint = urlsplit(self._aws.conn_config.get_service_endpoint_url("s3") or "")
            if endpoint.geturl() and not (endpoint.scheme in ("http", "https") and endpoint.hostname):
                raise self.fields.unusable("its `endpoint_url` must start with https:// or http://")
            host = (endpoint.hostname or "").rstrip(".")
            port = endpoint.port or (80 if endpoint.scheme == "http" else 443)
        return "AWS" if not host or host.endswith((".amazonaws.com", ".api.aws")) else f"{host}:{port}"

    def namespace(self, bucket: str) -> str:
        return f"s3://{bucket}"

    @cached_property
    def _aws(self) -> Any:
        from airflow.providers.amazon.aws.hooks.base_aws import AwsBaseHook

        fields = self.fields
        pairs = (
            (fields.login, fields.password),
            (fields.text("aws_access_key_id"), fields.text("aws_secret_access_key")),
        )
        if any(map(any, pairs)) and not any(map(all, pairs)):  # the hook would take it for one without keys
            raise fields.unusable("it needs both the access key, as its login, and the secret key, as its password")
        if fields.host and not (fields.text("endpoint_url") or fields.extra_dejson.get("service_config")):
            raise fields.unusable("Airflow ignores its host, and would turn to AWS; use the `endpoint_url` extra")
        return self._hook(AwsBaseHook, client_type="s3")

    def _open(self, name: str, timeout: float) -> Bucket:
        from botocore.config import Config

        from etl_feed.engine.destinations.bucket.s3 import S3Bucket

        ours = Config(
            connect_timeout=timeout,
            read_timeout=timeout,
            retries={"total_max_attempts": 1},
            request_checksum_calculation="when_required",  # we send an MD5, which every store knows
        )
        return S3Bucket(self._aws.get_client_type(config=self._aws.config.merge(ours)), name)


class AzureStore(_Store):
    extra, conn_types = "azure", ("wasb", "adls")

    @cached_property
    def service(self) -> str:
        with self._loading():
            client = self._client()
        return str(client.account_name or client.primary_hostname).lower()

    def namespace(self, bucket: str) -> str:
        return f"abfss://{bucket}@{self.service}.dfs.core.windows.net"

    def _client(self, **options: float) -> Any:
        from airflow.providers.microsoft.azure.hooks.wasb import WasbHook

        return self._hook(WasbHook, options).get_conn()  # which passes the extras on to the client

    def _open(self, name: str, timeout: float) -> Bucket:
        from etl_feed.engine.destinations.bucket.azure import AzureBucket

        client = self._client(connection_timeout=timeout, read_timeout=timeout, retry_total=0)
        return AzureBucket(client.get_container_client(name))


class GcsStore(_Store):
    extra, conn_types = "gcs", ("google_cloud_platform",)
    service = "Google"

    def namespace(self, bucket: str) -> str:
        return f"gs://{bucket}"

    def _open(self, name: str, timeout: float) -> Bucket:
        from airflow.providers.google.cloud.hooks.gcs import GCSHook

        from etl_feed.engine.destinations.bucket.gcs import GcsBucket

        return GcsBucket(self._hook(GCSHook).get_conn().bucket(name), timeout)


STORES: dict[str, type[S3Store | AzureStore | GcsStore]] = {"s3": S3Store, "abfs": AzureStore, "gs": GcsStore}

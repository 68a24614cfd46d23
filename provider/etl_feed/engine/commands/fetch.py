"""Copying what lies under a prefix in a bucket, for `verify`."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from pathlib import Path

from etl_feed.engine.destinations.bucket.requests import Refusal, Requests
from etl_feed.engine.model.buckets import SCHEMES, BucketUrl, Trouble
from etl_feed.engine.model.cancellation import Cancellation
from etl_feed.engine.model.connections import Connections
from etl_feed.engine.model.errors import EtlFeedError, FeedError
from etl_feed.engine.model.manifest import SUFFIX

_TIMEOUT = timedelta(minutes=2)


@contextmanager
def fetched(address: str, conn_id: str | None, connections: Connections) -> Iterator[Path]:
    """A temporary folder with its objects, but for hidden ones and those under longer prefixes."""
    url = BucketUrl.parse(address)
    if url.scheme not in SCHEMES or not conn_id:
        raise FeedError("To verify a bucket, give its s3://, gs:// or abfs:// address together with --conn-id.")
    bucket = connections.store(conn_id, url.scheme).bucket(url.bucket, _TIMEOUT)
    requests, start = Requests(bucket, url, conn_id, Cancellation()), url.key("")

    def copy(name: str, folder: Path) -> None:
        with (folder / name).open("wb") as file:
            bucket.read(url.key(name), file)

    with tempfile.TemporaryDirectory(prefix="etl-feed-") as folder:
        try:
            found = [key.removeprefix(start) for key in requests.call(lambda: bucket.keys(start))]
            names = [name for name in found if name and "/" not in name and not name.startswith(".")]
            if not any(name.endswith(SUFFIX) for name in names):
                raise EtlFeedError(f"{url} holds no file whose name ends in {SUFFIX}.")
            for name in names:
                requests.call(partial(copy, name, Path(folder)))
        except Refusal as refusal:
            if refusal.trouble == Trouble.DENIED:
                raise FeedError(f"Connection {conn_id!r} may not list or read {url}. Use a login that may.") from None
            raise
        except OSError as error:
            raise EtlFeedError(f"Cannot copy {url} to {folder}: {error.strerror}. TMPDIR names the place.") from None
        yield Path(folder)

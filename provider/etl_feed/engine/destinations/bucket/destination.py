"""`destination` and `destination_conn_id`: a prefix in a bucket."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from etl_feed.engine.destinations.base import Attempt, Destination
from etl_feed.engine.destinations.bucket.prefix import Prefix
from etl_feed.engine.destinations.bucket.publishing import Publisher
from etl_feed.engine.destinations.bucket.requests import Refusal, Requests
from etl_feed.engine.destinations.bucket.uploading import add_blocks
from etl_feed.engine.model.buckets import BucketUrl, ObjectStore, Trouble, place_of
from etl_feed.engine.model.delivery import Delivery
from etl_feed.engine.model.errors import PermanentError

TRIAL = ".etl-feed-trial"  # always the same, so that a login that cannot remove it leaves only one
_TRIAL_CONTENT = b"\n"
_MOST_TENANTS_AT_ONCE = 32  # at one bucket


class _Abandon(Exception):
    """Ends an upload that is not to be finished."""


class BucketDestination(Destination):
    resumes = True

    def places(self) -> list[str]:
        return [place_of(self._url, self._store().service)]

    def dataset(self) -> tuple[str, str]:
        return self._store().namespace(self._url.bucket), self._url.prefix or "/"

    def check(self) -> list[str]:
        """An upload that is never finished shows nowhere, and needs the same login, bucket and right as any other."""
        with self._open() as prefix, suppress(_Abandon):
            _require_bucket(prefix.requests)
            _write_trial(prefix, finish=False)
        return []

    def rehearse(self) -> list[str]:
        with self._open() as prefix:
            _write_trial(prefix)
            overwrites = _write_trial(prefix)
            is_removed = prefix.remove(TRIAL)
        if overwrites:
            raise PermanentError(
                f"The store of {self._url} replaced an object although it was told not to, so a late or repeated "
                "upload could overwrite a delivery. Use a store, or a release of it, that has conditional writes."
            )
        return [] if is_removed else [f"The login may not remove the trial file {TRIAL} from {self._url}."]

    def holds(self, names: Sequence[str]) -> dict[str, int | None]:
        with self._open() as prefix:
            return {name: found.size for name in names if (found := prefix.look(name))}

    def clear_up(self, attempt: Attempt) -> None:
        if not (temporaries := [(name, is_old) for name, is_old in attempt.temporaries() if "://" in name]):
            return
        with self._open() as prefix:
            for name, is_old in temporaries:
                attempt.check_claim()  # a run that was taken over must not cancel its successor's upload
                if not (is_cancelled := prefix.cancel(name)):
                    attempt.note(f"The unfinished upload of {name.partition('?')[0]} could not be cancelled.")
                if is_cancelled or is_old:
                    attempt.forget_temporary(name)

    def send(self, delivery: Delivery, attempt: Attempt) -> None:
        if delivery.stage != "manifest_sent":
            with self._open() as prefix:
                Publisher(self.feed, prefix, delivery, attempt).publish()

    @property
    def _url(self) -> BucketUrl:
        assert self.feed.destination
        return BucketUrl.parse(self.feed.destination)

    @property
    def _conn_id(self) -> str:
        assert self.feed.destination_conn_id
        return self.feed.destination_conn_id

    def _store(self) -> ObjectStore:
        return self.connections.store(self._conn_id, self._url.scheme)

    @contextmanager
    def _open(self) -> Iterator[Prefix]:
        store, url = self._store(), self._url
        with self.slot(f"bucket {url.bucket} at {store.service}", _MOST_TENANTS_AT_ONCE):
            bucket = store.bucket(url.bucket, self.feed.sftp_timeout)
            yield Prefix(Requests(bucket, url, self._conn_id, self.cancellation))


def _require_bucket(requests: Requests) -> None:
    """Before any write, at which some stores would make a misspelt bucket."""
    try:
        requests.call(lambda: requests.bucket.keys(requests.url.key(TRIAL)))
    except Refusal as refusal:
        if refusal.trouble == Trouble.NOT_FOUND:
            raise


def _write_trial(prefix: Prefix, *, finish: bool = True) -> bool:
    """False if it is there already."""
    try:
        with prefix.upload(TRIAL, len(_TRIAL_CONTENT), hashlib.sha256(_TRIAL_CONTENT).hexdigest()) as upload:
            receipts = add_blocks(prefix.requests, upload, [_TRIAL_CONTENT])
            if not finish:
                raise _Abandon
            prefix.requests.call(lambda: upload.finish(receipts))
    except Refusal as refusal:
        if refusal.trouble != Trouble.EXISTS:
            raise
        return False
    return True

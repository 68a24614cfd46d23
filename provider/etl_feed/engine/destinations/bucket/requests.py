"""Requests to a bucket that can be cancelled, are tried again where that may help, and fail in plain words."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import dataclass
from typing import TypeVar

from etl_feed.engine.model.buckets import Bucket, BucketUrl, Trouble
from etl_feed.engine.model.cancellation import Cancellation
from etl_feed.engine.model.errors import EtlFeedError, PermanentError

T = TypeVar("T")

_PAUSES = (0.2, 1.0, 3.0)  # in seconds, before each further try
_CANCELLATION_CHECK_SECONDS = 0.1


class Refusal(PermanentError):
    """The store has answered, and has not carried out the last try."""

    def __init__(self, message: str, trouble: Trouble, *, is_first_try: bool) -> None:
        super().__init__(message, code="bucket_refuses")
        self.trouble = trouble
        self.is_first_try = is_first_try  # else an earlier one may have been carried out


@dataclass
class Requests:
    """The libraries' own retries are off: after one, "it exists" would not tell whether we had just made it."""

    bucket: Bucket
    url: BucketUrl
    conn_id: str
    cancellation: Cancellation

    def call(self, request: Callable[[], T]) -> T:
        return self.wait(self.start(request))

    def start(self, request: Callable[[], T]) -> Future[T]:
        """In a daemon thread, since a blocked request cannot be interrupted, and must not keep the process alive."""
        self.cancellation.check()
        future: Future[T] = Future()

        def work() -> None:
            try:
                future.set_result(self._try(request))
            except BaseException as error:
                future.set_exception(error)

        threading.Thread(target=work, name=f"etl-feed {self.url}", daemon=True).start()
        return future

    def wait(self, future: Future[T]) -> T:
        while not wait([future], _CANCELLATION_CHECK_SECONDS).done:
            self.cancellation.check()
        return future.result()

    def _try(self, request: Callable[[], T]) -> T:
        tries = 0
        while True:
            try:
                return request()
            except Exception as error:
                if not (explained := self.bucket.explain(error)):
                    raise
                if explained[0] != Trouble.BROKEN or tries == len(_PAUSES):
                    raise self._failure(*explained, is_first_try=not tries) from None
            self.cancellation.sleep(_PAUSES[tries])
            tries += 1

    def _failure(self, trouble: Trouble, word: str, *, is_first_try: bool) -> EtlFeedError:
        url, connection = self.url, f"connection {self.conn_id!r}"
        message = {
            Trouble.SILENT: f"{url} did not answer in time ({word}). If the store is only slow, raise `sftp_timeout`.",
            Trouble.BROKEN: f"Cannot reach {url} ({word}). If this lasts, check the network, "
            f"and the endpoint of {connection}.",
            Trouble.BAD_LOGIN: f"{url} does not accept the login ({word}). Correct or renew the keys of {connection}.",
            Trouble.DENIED: f"The login may not write to {url} ({word}). Check the bucket's name and the keys of "
            f"{connection}, and ask the bucket's owner for the right to create objects under that prefix.",
            Trouble.NOT_FOUND: f"There is no bucket {url.bucket} ({word}). Correct `destination`, "
            f"or the endpoint or account of {connection}.",
        }.get(trouble, f"{url} refused a request ({word}). Check {connection}, and ask the bucket's owner.")
        if trouble in (Trouble.SILENT, Trouble.BROKEN):
            return EtlFeedError(message)
        return Refusal(message, trouble, is_first_try=is_first_try)

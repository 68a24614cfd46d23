"""`destination`: the URL of a bucket and a prefix."""

import re
from collections.abc import Iterator
from typing import Annotated

from pydantic import AfterValidator

from etl_feed.engine.feed.problems import Problem, quoted
from etl_feed.engine.feed.values import Line
from etl_feed.engine.model.buckets import SCHEMES, BucketUrl

MAX_PREFIX_BYTES = 700  # of the 1,024 of a key

_PLACEHOLDER = re.compile(r"\{(feed|tenant)\}")
_BUCKET = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{1,220}[A-Za-z0-9]")


def _pattern(text: str) -> str:
    # Not quoted back before it is known to hold no keys or signature.
    url = BucketUrl.parse(text.strip())
    if url.scheme not in SCHEMES or not url.bucket:
        raise ValueError("must start with s3://, gs:// or abfs:// and a bucket, as in s3://acme-data/inbox")
    if re.search("[@:]", url.bucket) or "?" in text:
        raise ValueError(
            "must name only a bucket and a prefix; the account, endpoint and keys belong in its connection"
        )
    if re.search("[{}]", _PLACEHOLDER.sub("", text)):
        raise ValueError(f"{quoted(text)} may hold no placeholder but {{feed}} and {{tenant}}")
    if "\\" in text or any(part.endswith(".") for part in url.prefix.split("/")):
        raise ValueError(f"{quoted(text)} must hold no backslash, and no folder that ends in a dot")
    return str(url)


BucketPattern = Annotated[Line, AfterValidator(_pattern)]


def destination_for(pattern: str | None, feed: str, tenant: str) -> str | None:
    return pattern and _PLACEHOLDER.sub(lambda found: feed if found[1] == "feed" else tenant, pattern)


def url_problems(pattern: str, feed: str, tenant: str) -> Iterator[Problem]:
    url = BucketUrl.parse(destination_for(pattern, feed, tenant) or "")
    if not _BUCKET.fullmatch(url.bucket):
        yield Problem(("destination",), f"{quoted(url.bucket)} cannot be a bucket's name; correct it")
    if len(url.prefix.encode()) > MAX_PREFIX_BYTES:
        yield Problem(("destination",), f"has a prefix of more than {MAX_PREFIX_BYTES} bytes; shorten it")

"""Whom to tell that a feed file is broken, as far as the file still says."""

import codecs
import re
from contextlib import suppress
from pathlib import Path

from etl_feed.engine.feed.document import MAX_BYTES, Unreadable, parse
from etl_feed.engine.feed.settings import Settings
from etl_feed.engine.model.errors import FeedError

_KEYS = ("alert_email", "smtp_conn_id")
# One of them at the top, with the indented lines or list items that follow.
_ENTRY = re.compile(rb"^(?:%s) *:.*(?:\n[ -].*)*" % "|".join(_KEYS).encode(), re.MULTILINE)


def alert_settings(file: Path) -> Settings:
    """The feed's own `alert_email` and `smtp_conn_id`: from the whole file if it is YAML, else from their lines."""
    with suppress(OSError), file.open("rb") as stream:
        data = stream.read(MAX_BYTES).removeprefix(codecs.BOM_UTF8)
        for text in (data, b"\n".join(_ENTRY.findall(data))):
            with suppress(Unreadable, FeedError):
                pairs = parse(text)[0].pairs
                return Settings.model_validate({key: pairs[key].as_text() for key in _KEYS if key in pairs})
    return Settings()

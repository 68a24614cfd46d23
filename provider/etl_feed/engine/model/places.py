"""Where files go and rows come from, spelled so that two connections to one place compare equal."""

import posixpath
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

LOCAL = "local"  # the tenant's own folder in export_location


@lru_cache(maxsize=1 << 16)
def folder_path(remote_dir: str) -> str:
    """Absolute, or relative to the login's own folder."""
    in_home = remote_dir == "~" or remote_dir.startswith("~/")
    return posixpath.normpath(f".{remote_dir[1:]}" if in_home else remote_dir).replace("//", "/")


def mailbox(address: str) -> str:
    return f"mailto:{address.lower()}"


def database_url(keywords: Mapping[str, Any]) -> str:
    """From libpq's keywords, without the login. Of the options, only a search_path can lead to other tables."""
    host = keywords.get("host") or keywords.get("hostaddr") or keywords.get("service") or "localhost"
    database = keywords.get("dbname") or keywords.get("user") or ""
    options = f"?{keywords['options']}" if "search_path" in str(keywords.get("options")) else ""
    return f"postgresql://{str(host).lower().rstrip('.')}:{keywords.get('port') or 5432}/{database}{options}"

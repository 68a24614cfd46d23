"""A small valid feed, as values and as a file, for tests to vary."""

import pytest

from etl_feed.engine.feed import Feed
from etl_feed.engine.model.errors import FeedError

SFTP = {"sftp_conn_id": "acme_sftp", "remote_dir": "/inbox"}
VALUES = {
    "name": "expenses",
    "source_conn_id": "source",
    "ledger_conn_id": "ledger",
    "export_location": "/exports",
    "tenant_column": "tenant_id",
    "tables": [{"name": "public.report"}],
    "tenants": [{"id": "acme", **SFTP}],
}
FILE = """\
name: expenses
source_conn_id: source
ledger_conn_id: ledger
export_location: /exports
tenant_column: tenant_id
tables:
  - name: public.report
tenants:
  - id: acme
    local_only: true
"""


def feed(**changes):
    return Feed(**VALUES | changes)


def refusal(build, *args, **kwargs):
    with pytest.raises(FeedError) as caught:
        build(*args, **kwargs)
    return str(caught.value)

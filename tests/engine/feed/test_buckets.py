import pytest

from etl_feed.engine.feed import Feed
from etl_feed.engine.model.errors import FeedError

SFTP = {"sftp_conn_id": "sftp", "remote_dir": "in"}


def feed(*tenants, **settings):
    return Feed.model_validate(
        {
            "name": "expenses",
            "source_conn_id": "source",
            "ledger_conn_id": "ledger",
            "export_location": "/exports",
            "tenant_column": "tenant",
            "tables": [{"name": "note"}],
            "tenants": list(tenants) or [{"id": "acme"}],
            "destination_conn_id": "store",
            **settings,
        }
    )


@pytest.mark.parametrize("typed", ["s3://data/{feed}/{tenant}", " S3://data//expenses/acme/ "])
def test_spellings_of_one_prefix(typed):
    assert feed(destination=typed).for_tenant("acme").destination == "s3://data/expenses/acme"


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"destination": "data/in"}, "must start with s3://"),
        ({"destination": "file:///etc"}, "must start with s3://"),
        ({"destination": "s3://key:hunter2@data/in"}, "belong in its connection"),
        ({"destination": "abfs://data/in?sig=hunter2"}, "belong in its connection"),
        ({"destination": "s3://data/{value}"}, "no placeholder but"),
        ({"destination": "s3://data/acme/../globex"}, "ends in a dot"),
        ({"destination": "s3://my data/in"}, "cannot be a bucket's name"),
        ({"destination": f"s3://data/{'é' * 351}"}, "shorten it"),
        ({"destination": "s3://data", "destination_conn_id": None}, "needs `destination_conn_id`"),
        ({"destination": "s3://data", **SFTP}, "contradicts `sftp_conn_id`"),
        ({"destination": "s3://data", "local_only": True}, "contradicts `destination`"),
        ({"destination": "s3://data", "upload": "direct"}, "has no effect"),
        (SFTP, "has no effect without `destination`"),
    ],
)
def test_bad_settings(settings, words):
    with pytest.raises(FeedError, match=words) as raised:
        feed(**settings)
    assert "hunter2" not in str(raised.value)


def test_a_tenants_own_kind_replaces_the_feeds():
    mixed = feed({"id": "acme"}, {"id": "globex", **SFTP}, destination="s3://data")
    assert (mixed.for_tenant("globex").destination, mixed.for_tenant("acme").neighbours().same_prefix) == (None, {})
    mixed = feed({"id": "acme"}, {"id": "globex", "destination": "s3://data"}, **SFTP)
    assert (mixed.for_tenant("globex").sftp_conn_id, mixed.for_tenant("acme").neighbours().same_path) == (None, {})


@pytest.mark.parametrize(
    ("other", "overlaps"),
    [
        ("s3://data/acme", True),
        ("s3://data", True),
        ("s3://data/acme/eu", True),
        ("s3://data/acme2", False),
        ("s3://data/{tenant}", False),
        ("gs://data/acme", False),
    ],
)
def test_prefixes_that_overlap(other, overlaps):
    both = feed({"id": "acme"}, {"id": "globex", "destination": other}, destination="s3://data/{tenant}")
    assert [bool(both.for_tenant(tenant).neighbours().same_prefix) for tenant in ("acme", "globex")] == [overlaps] * 2


def test_a_row_with_a_bad_destination_does_not_inherit_anothers():
    queried = feed(destination="s3://data/in", tenants_from={"query": "SELECT 1"})
    queried = queried.with_rows([{"id": "globex", "destination": "data/globex"}])
    assert "must start with s3://" in queried.for_tenant("globex").problem
    assert queried.for_tenant("acme").neighbours().same_prefix == {}

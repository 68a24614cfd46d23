"""A tenant that was tried with `local_only`, and then gets its server."""

import re
from datetime import datetime

import pytest

from etl_feed.engine.commands import preview
from etl_feed.engine.model.errors import PermanentError


@pytest.fixture
def tried(rig):
    """Two runs have stayed local."""
    rig.source.execute("ALTER TABLE expense ADD at timestamptz DEFAULT now()")
    rig.configure({"name": "expense", "cursor": "at"})
    served, rig.settings["tenants"] = rig.settings["tenants"], [{"id": "acme", "value": 1, "local_only": True}]
    assert "to acme/etl in export_location as sequence 1" in rig.pipeline().run().message
    rig.source.execute("INSERT INTO expense VALUES (3, 'c')")
    rig.run()
    rig.give_server = lambda: rig.configure(tenants=served)
    return rig


def test_no_run_goes_on_from_files_that_were_never_sent(tried):
    tried.give_server()
    assert "from sequence 1 on were made with local_only" in tried.fail().message
    assert "local_only" in str(*preview.check(tried.access()).problems)
    with pytest.raises(PermanentError, match="local_only"):
        tried.tasks("without preflight", "window")


def test_a_resend_must_reach_back_to_the_first_of_them(tried):
    tried.give_server()
    tried.pipeline().resend(2)
    tried.fail()
    tried.pipeline().resend(1)
    assert tried.run() == {"expense": 0}
    tried.assert_equal("expense")


@pytest.mark.parametrize("while_local", [False, True])
def test_a_full_rewind_starts_afresh(tried, while_local):
    if not while_local:
        tried.give_server()
    tried.pipeline().rewind(None)
    tried.give_server()
    assert tried.run() == {"expense": 3}
    tried.assert_equal("expense")


def test_a_rewind_to_a_date_counts_only_once_the_tenant_has_its_server(tried):
    tried.pipeline().rewind(tried.watermark())
    tried.give_server()
    [date] = re.findall("--to ([^`]+)", tried.fail().message)
    tried.pipeline().rewind(datetime.fromisoformat(date))
    tried.source.execute("INSERT INTO expense VALUES (4, 'd')")
    assert tried.run() == {"expense": 1}


@pytest.mark.parametrize("rewound_first", [False, True])
def test_a_take_over_forgets_the_trial(tried, rewound_first):
    log = {"name": "expense", "target": "log", "cursor": "at", "append_only": True}
    tried.configure({"name": "expense", "cursor": "at"}, log)
    tried.run()
    tried.give_server()
    if rewound_first:
        assert "log (append_only) that the tenant still has may arrive twice" in tried.pipeline().rewind(None)
    [(handed_over,)] = tried.source.query("SELECT now()")
    tried.pipeline().rewind(handed_over, take_over=True)
    tried.source.execute("INSERT INTO expense VALUES (4, 'd')")
    assert tried.run() == {"expense": 1, "log": 1}
    assert tried.received("SELECT id FROM log") == [4]

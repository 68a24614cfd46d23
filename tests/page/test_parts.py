from types import SimpleNamespace

from etl_feed.engine.ledger import deliveries, open_ledger
from etl_feed.engine.ledger.runs import get_run
from etl_feed.page.rendering import render


def test_a_runs_page_lists_each_part_once(rig):
    rig.source.execute("CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (id int PRIMARY KEY)")
    rig.configure("a", "b", format="parquet")
    outcome = rig.pipeline().run()
    with open_ledger(rig.access().connections, "ledger") as ledger:
        run = get_run(ledger, outcome.run_id)
        details = SimpleNamespace(run=run, deliveries=deliveries.of_run(ledger, run))
    viewer = SimpleNamespace(may_repair=lambda watched: False)
    page = render("run_files", details=details, watched=None, rights=viewer)
    assert [page.count(f"{file['name']}</code>") for file in outcome.manifest["files"]] == [1, 1]
    assert all(file["sha256"] in page for file in outcome.manifest["files"])
    assert "Part 2 of 2." in page

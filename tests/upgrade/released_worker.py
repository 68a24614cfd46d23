"""Runs under the last release's code. It answers each line of JSON on its input with one on its output."""

import json
import os
import sys
import traceback
from datetime import datetime
from unittest import mock

from etl_feed.engine.cancellation import Cancellation
from etl_feed.engine.errors import EtlFeedError
from etl_feed.engine.pipeline import Pipeline
from etl_feed.engine.transport.folder import SftpFolder

from etl_feed.engine.feed import Feed, parse_overrides
from etl_feed.engine.ledger.runs import Holder
from etl_feed.hooks import AirflowConnections


def pipeline(settings, holder=None, **overrides):
    feed = Feed.model_validate(settings).for_tenant("acme", parse_overrides(overrides))
    return Pipeline(feed, AirflowConnections(), holder or Holder(), Cancellation())


def run(settings, **overrides):
    outcome = pipeline(settings, **overrides).run()
    assert outcome.ok, outcome
    return {table.name: table.rows for table in outcome.tables}


def run_until_rename(settings, suffix, renamed):
    """The connection drops just before or after the file with this suffix gets its name."""
    original = SftpFolder.rename

    def rename(folder, old, new):
        if renamed or not new.endswith(suffix):
            original(folder, old, new)
        if new.endswith(suffix):
            raise EtlFeedError("The connection dropped.")

    with mock.patch.object(SftpFolder, "rename", rename):
        outcome = pipeline(settings).run()
    assert "The connection dropped." in outcome.message, outcome


def tasks(settings, dag_run_id, *steps):
    for step in steps:
        task = pipeline(settings, Holder(dag_id="expenses", dag_run_id=dag_run_id))
        getattr(task, step)() if step in ("preflight", "window", "report") else task.step(step)


def rewind(settings, to, **options):
    return pipeline(settings).rewind(to and datetime.fromisoformat(to), **options)


def serve():
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Airflow logs to standard output
    for line in sys.stdin:
        name, environment, arguments, options = json.loads(line)
        os.environ.update(environment)
        try:
            answer = {"result": globals()[name](*arguments, **options)}
        except Exception:
            answer = {"error": traceback.format_exc()}
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    serve()

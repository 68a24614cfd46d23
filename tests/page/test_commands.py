"""The page's command for a feed that is written in Python, which only a DAG run can repair."""

import json
import shlex
from datetime import UTC, datetime

import pytest
from airflow.sdk import DAG
from airflow.serialization.serialized_objects import DagSerialization

from etl_feed import feed_dag, feed_task_group
from etl_feed.engine.commands.repairs import Repair
from etl_feed.engine.commands.status import Health
from etl_feed.engine.feed import Overrides
from etl_feed.engine.model.errors import ACCEPT, REWIND_ALL, Remedy
from etl_feed.form import read_overrides
from etl_feed.page.discovery import read_dag
from etl_feed.page.tenants import Condition
from tests.test_builders import feed

OPTIONS = {"db_type": "mysql", "incremental": False, "sql_end_delimiter": "$'\""}


def command(dag, remedy=ACCEPT):
    found = read_dag(DagSerialization.to_dict(dag)["dag"])
    watched = next(one for one in found if (one.expected.feed, one.expected.tenant) == ("expenses", "acme"))
    repair = Repair(remedy, OPTIONS)
    health = Health(feed="expenses", tenant="acme", state="ERROR", message="", mend="run", repair=repair)
    return Condition(watched, health).mend


def test_it_triggers_the_dag_for_that_tenant_with_the_runs_options():
    dag = feed_dag(feed(), params={"own": 1})
    *words, conf = shlex.split(command(dag))
    assert words == ["airflow", "dags", "trigger", "expenses", "--conf"]
    assert read_overrides(dag, json.loads(conf)) == Overrides(tenants=["acme"], accept=True, **OPTIONS)


@pytest.mark.parametrize("name", ["tenants", "db_type"])
def test_there_is_none_if_the_dag_would_take_a_key_for_its_own(name):
    assert command(feed_dag(feed(), params={name: "x"})) is None


def test_among_several_feeds_it_names_its_own_unless_that_follows_another():
    with DAG("both") as dag:
        expenses, payroll = feed_task_group(feed()), feed_task_group(feed(name="payroll"))
    assert json.loads(shlex.split(command(dag))[-1])["only_feed"] == "expenses"
    payroll >> expenses
    assert command(dag) is None


@pytest.mark.parametrize(
    "remedy",
    [
        REWIND_ALL,
        Remedy("resend", from_sequence=3),
        Remedy("rewind", to=datetime(2026, 1, 1, tzinfo=UTC), tables=("a", "b")),
        Remedy("rewind", replace=True),
    ],
)
def test_a_resend_or_a_rewind_reaches_the_run_as_it_was_advised(remedy):
    dag = feed_dag(feed())
    conf = json.loads(shlex.split(command(dag, remedy))[-1])
    DagSerialization.from_dict(DagSerialization.to_dict(dag)).params.deep_merge(conf).validate()
    assert feed().for_tenant("acme", read_overrides(dag, conf)).repair == remedy

"""A tenant as its DAG declares it, and as its ledger finds it."""

import json
import shlex
from dataclasses import dataclass

from etl_feed.engine.commands.repairs import Repair
from etl_feed.engine.commands.status import Expected, Health, command_for, repair_of
from etl_feed.engine.ledger.summaries import RunSummary

PROBLEMS = ("ERROR", "HANGS", "LATE")
STATES = (*PROBLEMS, "RUNNING", "NEW", "OK", "PAUSED", "LEFT")  # in the order shown


@dataclass(frozen=True)
class Watched:
    ledger_conn_id: str
    expected: Expected
    dag_id: str
    has_feed_file: bool = False
    is_job: bool = False  # a job with no feed: its DAG stands for the feed, and its task for the tenant
    paused: bool = False
    stale: bool = False  # Airflow no longer finds the DAG in its file
    has_form: bool = False  # the DAG shows our one-run overrides
    own_params: frozenset[str] = frozenset()  # keys of a conf that belong to the DAG, and never reach the feed
    has_other_feeds: bool = False  # in this DAG
    is_listed: bool = False  # the DAG learns of it only as it runs
    follows_a_feed: bool = False  # so it cannot run without that one
    team: str | None = None  # in multi-team Airflow, where each team may have its own connection of one id

    @property
    def ledger(self) -> tuple[str, str | None]:
        return self.ledger_conn_id, self.team

    @property
    def gets_runs(self) -> bool:
        return not (self.expected.paused or self.expected.left or self.expected.is_list)

    @property
    def selection(self) -> dict[str, object]:
        """The part of a conf that keeps a DAG run to this tenant of this feed."""
        return {
            "tenants": [self.expected.tenant],
            **({"only_feed": self.expected.feed} if self.has_other_feeds else {}),
        }

    def conf_for(self, repair: Repair) -> dict[str, object] | None:
        """For a DAG run that does the repair and sends nothing else, if there can be one."""
        if self.is_job or self.follows_a_feed or not self.gets_runs:
            return None
        conf = {**self.selection, **repair.overrides}
        return conf if self.own_params.isdisjoint(conf) else None


@dataclass(frozen=True)
class Condition:
    watched: Watched
    health: Health
    dag_run: tuple[str, str] | None = None  # its DAG and id, where only Airflow knows of the failure

    @property
    def is_problem(self) -> bool:
        return self.health.state in PROBLEMS

    @property
    def message(self) -> str:
        if self.health.state == "HANGS":
            return f"Silent for longer than hang_after. Last heard: {self.health.message}"
        return self.health.message

    @property
    def needs_unpausing(self) -> bool:
        return self.health.state == "LATE" and self.watched.paused and not self.watched.stale

    @property
    def needs_a_run(self) -> bool:
        """A resend or a rewind is a matter for each tenant."""
        repair = self.health.repair
        return self.is_problem and not self.needs_unpausing and repair is not None and repair.is_run

    @property
    def mend(self) -> str | None:
        """The command that `status` gives, unless Airflow knows of a better one."""
        watched = self.watched
        if self.is_problem and (watched.stale or watched.expected.problem):
            check = shlex.join(["airflow", "etl-feed", "check", watched.expected.feed_file])
            return check if watched.has_feed_file else "airflow dags list-import-errors" if watched.stale else None
        if self.needs_unpausing:
            return shlex.join(["airflow", "dags", "unpause", watched.dag_id])
        return None if watched.is_job or not self.health.mend else self.command(self.health.repair)

    def repair_of(self, run: RunSummary) -> Repair | None:
        return repair_of(self.watched.expected, run)

    def has_made_up_for(self, run: RunSummary) -> bool:
        """Whether a later good run has had the window of `run`. None makes up for a backfill or a one-off run."""
        last_good_at = self.health.last_good_at
        is_later = last_good_at is not None and last_good_at > (run.finished_at or run.started_at)
        return is_later and not run.one_off and run.kind in (None, self.watched.expected.window)

    def mentions(self, words: str) -> bool:
        health = self.health
        text = f"{health.feed} {health.tenant} {self.message} {health.run.step if health.run else ''}".casefold()
        return all(word in text for word in words.casefold().split())

    def command(self, repair: Repair | None) -> str | None:
        """A feed that is written in Python has no file for our commands, but its DAG can do each repair."""
        watched = self.watched
        if watched.has_feed_file:
            return command_for(watched.expected, repair)
        if not (conf := repair and watched.conf_for(repair)):
            return None
        trigger = shlex.join(["airflow", "dags", "trigger", watched.dag_id, "--conf", json.dumps(conf)])
        return (
            f"{trigger} && {shlex.join(['airflow', 'dags', 'unpause', watched.dag_id])}" if watched.paused else trigger
        )

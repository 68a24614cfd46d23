"""What all our tasks share: the way from Airflow's context to the engine."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from airflow.sdk import BaseOperator, Context, TriggerRule

from etl_feed.assets import feed_alias
from etl_feed.engine.feed import Feed, Overrides, load_feed
from etl_feed.engine.model.cancellation import Cancellation
from etl_feed.engine.model.errors import EtlFeedError, FeedError
from etl_feed.form import read_overrides, read_tenants
from etl_feed.links import RunPageLink
from etl_feed.operators.context import holder_of
from etl_feed.operators.running import ProgressLog, as_task_failure, run_stoppably

if TYPE_CHECKING:
    from etl_feed.engine.ledger.rosters import Roster
    from etl_feed.engine.ledger.runs import Holder
    from etl_feed.engine.model.connections import Connections
    from etl_feed.engine.run.pipeline import Pipeline

FeedOrPath = Feed | str | os.PathLike[str]

# Template fields only so that they reach the serialised DAG, from which the monitoring page learns the feeds.
_LABELS = ("feed_name", "tenant", "ledger_conn_id", "monitoring")
_RUN_PAGE = RunPageLink()


@dataclass(frozen=True)
class LoadedFeed:
    """A feed and the file that it came from, so that many tasks can share one reading of it."""

    feed: Feed
    file: str | None = None

    @classmethod
    def of(cls, source: FeedOrPath | Self) -> "LoadedFeed":
        if isinstance(source, LoadedFeed):
            return source
        if isinstance(source, Feed):
            return cls(source)
        file = Path(source).absolute()
        return cls(load_feed(file), str(file))

    def monitoring(self, tenants: str) -> dict[str, Any]:
        """Has the page look in the ledger, for all tenants that are `listed` or those that the DAG has `served`."""
        return {"tenants": tenants, "feed_file": self.file}

    def __repr__(self) -> str:  # a mapped task's arguments are serialised so
        return f"<feed {self.feed.name}>"


class EtlOperator(BaseOperator):
    """Runs `_run` so that it can be stopped, and so that only errors that a retry may mend are retried."""

    ui_color = "#e3f2ec"
    operator_extra_links = (_RUN_PAGE,)

    _cancellation: Cancellation | None = None  # made late: tasks get copied, and its lock cannot be

    def execute(self, context: Context) -> Any:
        # Airflow stores links only when a task ends, and this one is most wanted while it runs.
        ti: Any = context["ti"]
        ti.xcom_push(_RUN_PAGE.xcom_key, _RUN_PAGE.get_link(self, ti_key=ti))
        with as_task_failure():
            return run_stoppably(lambda: self._run(context), self._stopper())

    def on_kill(self) -> None:
        self._stopper().cancel()

    def _run(self, context: Context) -> Any:
        raise NotImplementedError

    def _stopper(self) -> Cancellation:
        self._cancellation = self._cancellation or Cancellation()
        return self._cancellation

    def _holder(self, context: Context) -> "Holder":
        return holder_of(context, self.task_id)

    def _do_render_template_fields(
        self, parent: Any, template_fields: Iterable[str], *args: Any, **kwargs: Any
    ) -> None:
        fields = [name for name in template_fields if parent is not self or name not in _LABELS]
        super()._do_render_template_fields(parent, fields, *args, **kwargs)


class FeedTask(EtlOperator):
    """
    :param feed: a `Feed`, or the path of a feed file.
    """

    template_fields: Sequence[str] = ("feed_name", "ledger_conn_id")
    shallow_copy_attrs: Sequence[str] = ("feed", "_loaded")

    _default_task_id: ClassVar[str]
    _always_runs: ClassVar[bool] = False
    _announces: ClassVar[bool] = False
    _begins: ClassVar[bool] = False  # a tenant's work may start with it
    _lists_tenants: ClassVar[bool] = False
    _serves_shard: ClassVar[bool] = False
    _knows_tenants = False

    def __init__(self, *, feed: FeedOrPath | LoadedFeed, labels: str | None = None, **kwargs: Any) -> None:
        loaded = LoadedFeed.of(feed)
        super().__init__(**self._completed(loaded, kwargs))
        self._loaded = loaded
        self.feed = loaded.feed
        self.feed_file = loaded.file
        self.feed_name = loaded.feed.name
        self.ledger_conn_id = loaded.feed.ledger_conn_id
        self._was_mapped = labels is not None

    @classmethod
    def partial(cls, **kwargs: Any) -> Any:
        """Airflow makes a mapped task only on the worker. So what the scheduler and the page need is settled here."""
        loaded = LoadedFeed.of(kwargs.pop("feed")) if "feed" in kwargs else None
        labels: dict[str, Any] = {}
        if loaded and "monitoring" in cls.template_fields:
            names = {"feed_name": loaded.feed.name, "ledger_conn_id": loaded.feed.ledger_conn_id}
            labels = {**names, "monitoring": loaded.monitoring("served")}
        ours = {"map_index_template": "{{ task.tenant }}", "labels": json.dumps(labels)}
        return super().partial(**ours | cls._completed(loaded, kwargs) | ({"feed": loaded} if loaded else {}))

    @classmethod
    def _completed(cls, loaded: LoadedFeed | None, given: dict[str, Any]) -> dict[str, Any]:
        arguments = {"task_id": cls._default_task_id, **given}
        if cls._always_runs:
            arguments.setdefault("trigger_rule", TriggerRule.ALL_DONE)
        if cls._announces and loaded:
            alias, outlets = feed_alias(loaded.feed.name), given.get("outlets") or []
            theirs = outlets if isinstance(outlets, list | tuple) else [outlets]
            arguments["outlets"] = [*(outlet for outlet in theirs if outlet != alias), alias]
        return arguments

    @cached_property
    def _connections(self) -> "Connections":
        from etl_feed.hooks import AirflowConnections

        return AirflowConnections()

    @contextmanager
    def _roster(self, context: Context) -> Iterator["Roster"]:
        from etl_feed.engine.ledger import open_ledger
        from etl_feed.engine.ledger.rosters import Roster

        with open_ledger(self._connections, self.ledger_conn_id) as ledger:
            yield Roster(ledger, self.feed_name, self._holder(context))

    def _learn_tenants(self, context: Context, *, needed: str | None = None) -> None:
        """Complete `feed` with the tenants of its query, as the ledger has them.

        Work that begins asks the query itself, unless a task has just done so: a retry must see a mended row, and the
        clearing of an old run must not send to where a customer's files went then.
        """
        from etl_feed.engine.commands.listing import last_listed, list_tenants

        if self._knows_tenants or not (self.feed.tenants_from or self._lists_tenants or needed):
            return
        before = feed_tasks(self.get_flat_relatives(upstream=True))
        is_listed = any(kind._lists_tenants and feed and feed.name == self.feed_name for _, kind, feed in before)
        afresh = self._lists_tenants or (self._begins and not (is_listed and context["ti"].try_number == 1))
        with self._roster(context) as roster:
            feed = self.feed if afresh else last_listed(roster.ledger, self.feed)
            if afresh or (needed and needed not in feed.directory.by_id):
                feed = list_tenants(roster.ledger, self.feed, self._connections, self._stopper())
        self.feed, self._knows_tenants = feed, True

    def _awake(self, context: Context, tenants: Sequence[str]) -> list[str]:
        """Those that are neither paused, nor gone, nor waiting for their `send_every` to pass.

        One that the run names is never left out in silence: it is served, or it fails.
        """
        from etl_feed.engine.run.roster import resting

        unnamed = sorted({*tenants} - self._named(context))
        reasons = resting(self.feed, unnamed, self._holder(context), self._connections)
        for tenant, reason in reasons.items():
            self.log.info("%s: %s", tenant, reason)
        return [tenant for tenant in tenants if tenant not in reasons]

    def _named(self, context: Context) -> set[str]:
        try:
            return {*read_tenants(self.dag, self._conf(context)).tenants}
        except FeedError:  # which fails the tenants' own tasks
            return set()

    def _conf(self, context: Context) -> Mapping[str, Any] | None:
        return context["dag_run"].conf

    def _overrides(self, context: Context) -> Overrides:
        overrides = read_overrides(self.dag, self._conf(context))
        is_repair = overrides.resend_from or overrides.rewind_to
        if is_repair and context["dag_run"].run_type == "backfill":
            raise FeedError("This run: a backfill would resend or rewind in each of its runs. Trigger a single run.")
        if (is_repair or overrides.accept) and not overrides.only_feed and len(feeds := self._feeds()) > 1:
            raise FeedError(f"This run: say in `only_feed` which feed the repair is for: {', '.join(feeds)}.")
        return overrides

    def _feeds(self) -> dict[str, Feed]:
        return {feed.name: feed for _, _, feed in feed_tasks(self.dag.tasks) if feed} | {self.feed_name: self.feed}

    def _selected_tenants(self, overrides: Overrides) -> list[str]:
        """A run may also name tenants that only another feed of this DAG has."""
        feeds = self._feeds()
        if overrides.only_feed not in (None, *feeds):
            raise FeedError(f"This run: `only_feed` must be one of {', '.join(feeds)}.")
        ours = [tenant for tenant in overrides.tenants if not self._is_only_of_others(tenant, feeds.values())]
        if (ours or not overrides.tenants) and overrides.only_feed in (None, self.feed_name):
            return self.feed.selected_tenants(Overrides(tenants=ours))
        for _, _, later in feed_tasks(self.get_flat_relatives(upstream=False)):
            if later and later.name != self.feed_name:
                raise FeedError(
                    f"This run is for no tenant of the feed {self.feed_name}, and Airflow would skip the feed "
                    f"{later.name} along with it. Add one of its tenants, or use `airflow etl-feed run --tenant`."
                )
        return []

    def _is_only_of_others(self, tenant: str, feeds: Iterable[Feed]) -> bool:
        from etl_feed.engine.commands.listing import query_tenants

        others = (feed for feed in feeds if feed.name != self.feed_name)
        return tenant not in self.feed.directory.by_id and any(
            tenant in query_tenants(feed, self._connections, self._stopper()).directory.by_id for feed in others
        )

    def _pipeline_for(self, tenant: str, context: Context) -> "Pipeline":
        from etl_feed.engine.run.pipeline import Pipeline
        from etl_feed.engine.run.roster import PAUSED_BUT_NAMED

        try:
            overrides = self._overrides(context)
            feed = self.feed.for_tenant(tenant, overrides)
            if feed.paused and self._begins:
                raise FeedError(PAUSED_BUT_NAMED)
        except FeedError as error:
            self._record_refusal(tenant, context, error)
            raise
        holder = replace(self._holder(context), force_restart=overrides.force_restart)
        return Pipeline(feed, self._connections, holder, self._stopper(), ProgressLog())

    def _record_refusal(self, tenant: str, context: Context, error: FeedError) -> None:
        from etl_feed.engine.ledger import open_ledger
        from etl_feed.engine.ledger.failures import record_refusal
        from etl_feed.hooks import AirflowConnections

        with suppress(EtlFeedError), open_ledger(AirflowConnections(), self.ledger_conn_id) as ledger:
            record_refusal(ledger, self.feed_name, tenant, self._holder(context), str(error))


def feed_tasks(tasks: Iterable[Any]) -> Iterator[tuple[Any, type[FeedTask], Feed | None]]:
    """Those that are ours, mapped or not, each with its class and, unless that is mapped too, its feed."""
    for task in tasks:
        if isinstance(task, FeedTask):
            yield task, type(task), task.feed
        elif isinstance(kind := getattr(task, "operator_class", None), type) and issubclass(kind, FeedTask):
            loaded = task.partial_kwargs.get("feed")
            yield task, kind, loaded and loaded.feed

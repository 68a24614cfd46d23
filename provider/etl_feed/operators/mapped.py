"""Tasks for tenants that are known only as the DAG runs: one lists them, and mapped ones serve them."""

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NoReturn

from airflow.sdk import Context, conf
from airflow.sdk.exceptions import AirflowSkipException

from etl_feed.assets import event_extra, feed_alias, tenant_asset
from etl_feed.engine.feed.problems import listing
from etl_feed.engine.model.errors import EtlFeedError, PermanentError
from etl_feed.form import read_tenants
from etl_feed.operators.base import FeedTask
from etl_feed.operators.context import is_last_attempt
from etl_feed.triggers import EtlClaimTrigger

if TYPE_CHECKING:
    from etl_feed.engine.ledger.rosters import Event, Roster
    from etl_feed.engine.run.pipeline import Pipeline

_MOST_WATCHED = 20  # claims, by one trigger


class EtlTenantsOperator(FeedTask):
    """Reads the feed's tenants, and returns the ids of those that this DAG run serves, for `expand(tenant=...)`.

    When it is cleared it returns the same ids, so that each mapped task stays with its tenant.
    """

    _default_task_id = "tenants"
    _lists_tenants = _begins = True

    def _run(self, context: Context) -> list[str]:
        try:
            with self._roster(context) as roster:
                return [_label(shard) for shard in self._fixed(context, roster)]
        except EtlFeedError as error:
            if isinstance(error, PermanentError) or is_last_attempt(context):
                self._alert(context, error)
            raise

    def _fixed(self, context: Context, roster: "Roster") -> list[list[str]]:
        self._learn_tenants(context)
        named = read_tenants(self.dag, self._conf(context))
        # A first try may find the roster of a DAG run of the same id that was deleted.
        if context["ti"].try_number > 1 and (shards := roster.begin_again(self.task_id, named.tenants)):
            return shards
        tenants = self._awake(context, self._selected_tenants(named))
        shards = self._share_out(roster, tenants) if tenants else []
        roster.fix(self.task_id, shards, named.tenants)
        if self.feed.keep_for:
            roster.prune(self.feed.keep_for)
        self.log.info("This run serves %s tenant(s), in %s task(s).", len(tenants), len(shards))
        return shards

    def _share_out(self, roster: "Roster", tenants: list[str]) -> list[list[str]]:
        if len(tenants) > (most := conf.getint("core", "max_map_length")):
            raise PermanentError(
                f"Airflow maps a task over {most:,} values at most, and this run has {len(tenants):,} tenants. "
                "Use feed_task_group with `layout: mapped`, which puts them in shards, or raise max_map_length."
            )
        return [[tenant] for tenant in tenants]

    def _alert(self, context: Context, error: EtlFeedError) -> None:
        """The roll-up alerts by tenant, and will know of none."""
        from etl_feed.engine.run.report import send_feed_alert

        dag_run = context["dag_run"]
        send_feed_alert(self.feed, str(error), self._connections, f"run {dag_run.run_id} of the DAG {dag_run.dag_id}")


class EtlShardsOperator(EtlTenantsOperator):
    """The same for `EtlShardOperator`: returns a label for each shard."""

    template_fields: Sequence[str] = (*FeedTask.template_fields, "monitoring")

    @property
    def monitoring(self) -> dict[str, Any]:
        return self._loaded.monitoring("listed")

    def _share_out(self, roster: "Roster", tenants: list[str]) -> list[list[str]]:
        from etl_feed.engine.run.apart import mix_ups
        from etl_feed.engine.run.roster import share_out
        from etl_feed.engine.run.work import Access

        # Where all tenants have one `remote_dir`, this looks up every connection, which each shard would do at once.
        if not (first := self.feed.for_tenant(tenants[0])).problem:
            with suppress(EtlFeedError):  # its own task meets it again
                list(mix_ups(Access(first, self._connections, self._stopper()), roster.ledger))
        # A shard that waits for a slot would wait out the silent servers of every shard before it.
        shards = min(self.feed.shards, conf.getint("core", "parallelism"), self.dag.max_active_tasks)
        return share_out(tenants, roster.usual_seconds(), max(shards, 1), conf.getint("core", "max_map_length"))


class _Announcing(FeedTask):
    _announces = True

    def _announce(self, context: Context, events: Sequence["Event"]) -> None:
        for tenant, manifest, bucket in events:
            extra = event_extra(manifest, bucket)
            context["outlet_events"][feed_alias(self.feed_name)].add(tenant_asset(self.feed_name, tenant), extra)


class EtlShardOperator(_Announcing):
    """All steps for one tenant or for many. A retry, or a clearing, serves only those that have not ended well.

    :param listed_by: the id of the `EtlShardsOperator` over which it is mapped.
    """

    _default_task_id = "send"
    _serves_shard = _begins = True
    _began_waiting: float | None = None

    def __init__(self, *, shard: str, listed_by: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.shard, self.listed_by = shard, listed_by

    @property
    def tenant(self) -> str | None:
        """For its link to the monitoring page."""
        return None if " " in self.shard else self.shard

    def resume(self, context: Context, event: dict[str, Any]) -> Any:
        self._began_waiting = event["began"]
        return self.execute(context)

    def _run(self, context: Context) -> None:
        from etl_feed.engine.run.shard import Shard

        ti: Any = context["ti"]
        with self._roster(context) as roster:
            tenants = roster.read().get((self.listed_by, ti.map_index))
            if tenants is None:
                raise PermanentError(f"The ledger no longer knows whom this task serves. Clear `{self.listed_by}`.")
            self._learn_tenants(context)
            if not (awake := self._awake(context, tenants)):
                raise AirflowSkipException("None of its tenants gets a run now.")
            ending = Shard(
                roster,
                self.listed_by,
                ti.map_index,
                ti.try_number,
                is_last_attempt(context),
                lambda tenant: self._pipeline_for(tenant, context),
                self._stopper(),
            ).run(awake)
            if ending.busy:
                self._wait_for_claims(ending.busy)
            if lines := list(ending.failed.values()):
                kind = EtlFeedError if ending.may_mend else PermanentError
                raise kind(lines[0] if len(lines) == 1 else listing(lines, f"This shard of {len(awake):,} tenants"))
            self._announce(context, roster.take_events(self.task_id, tenants))

    def _wait_for_claims(self, busy: Sequence["Pipeline"]) -> NoReturn:
        first, *others = busy[:_MOST_WATCHED]
        self.log.info("Waiting for the claims of %s tenant(s), without a worker slot.", len(busy))
        trigger = EtlClaimTrigger(
            feed=first.feed.model_copy(update={"tables": []}).model_dump_json(),
            others=[pipeline.feed.tenant for pipeline in others],
            dag_id=first.holder.dag_id,
            run_id=first.holder.dag_run_id,
            began=self._began_waiting or time.time(),
            longest_pause=EtlClaimTrigger.POLL_SECONDS,
        )
        self.defer(trigger=trigger, method_name="resume")


class EtlAnnounceOperator(_Announcing):
    """Emits the asset events of the deliveries that failed shards have made: Airflow drops a failed task's events."""

    _default_task_id = "announce"
    _always_runs = True

    def _run(self, context: Context) -> None:
        with self._roster(context) as roster:
            for task_id in self.upstream_task_ids:
                self._announce(context, roster.take_events(task_id))


def _label(shard: Sequence[str]) -> str:
    first = shard[0] if shard else "(forgotten)"
    return f"{first} and {len(shard) - 1:,} more" if len(shard) > 1 else first

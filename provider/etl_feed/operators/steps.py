"""The steps of one tenant's run. Each takes `feed` and `tenant`, and finds its run in the ledger."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from airflow.sdk import Context

from etl_feed.assets import event_extra, feed_alias, tenant_asset
from etl_feed.engine.model.errors import ClaimBusy, PermanentError
from etl_feed.operators import lineage
from etl_feed.operators.closing import EtlReportOperator
from etl_feed.operators.context import is_last_attempt
from etl_feed.operators.states import any_is_to_come
from etl_feed.operators.tenant_task import TenantTask
from etl_feed.triggers import EtlClaimTrigger

if TYPE_CHECKING:
    from airflow.providers.openlineage.extractors import OperatorLineage

    from etl_feed.engine.run.pipeline import Pipeline
    from etl_feed.engine.run.report import Outcome


class _ClaimingTask(TenantTask):
    _opens_run = _begins = True

    def _wait_for_claim(self, pipeline: "Pipeline", busy: ClaimBusy) -> NoReturn:
        self.log.info("Waiting, without a worker slot. %s", busy)
        trigger = EtlClaimTrigger(**self._trigger_arguments(pipeline), longest_pause=EtlClaimTrigger.POLL_SECONDS)
        self.defer(trigger=trigger, method_name="resume")


class _DeliveringTask(TenantTask):
    _announces = True

    def _announce(self, context: Context, outcome: "Outcome") -> None:
        if outcome.manifest:
            events = context["outlet_events"][feed_alias(self.feed_name)]
            events.add(tenant_asset(self.feed_name, self.tenant), extra=event_extra(outcome.manifest, outcome.bucket))


class EtlPreflightOperator(TenantTask):
    """Checks connections, tables, keys, rights, folders and logins, and reports every problem at once."""

    _default_task_id = "preflight"
    _begins = True

    def _run(self, context: Context) -> None:
        self._pipeline(context).preflight()


class EtlWindowOperator(_ClaimingTask):
    """Opens a run: takes the tenant's claim, deferred while another run has it, and fixes the window."""

    _default_task_id = "window"

    def _run(self, context: Context) -> None:
        pipeline = self._pipeline(context)
        try:
            run = pipeline.window()
        except ClaimBusy as busy:
            self._wait_for_claim(pipeline, busy)
        self.log.info("Opened run %s, with a window of kind %s.", run.id, run.window_kind)


class EtlGenerateOperator(TenantTask):
    """Writes the file and its log. The built-in export runs in this task; a detached job is only submitted."""

    _default_task_id = "generate"

    def _run(self, context: Context) -> None:
        self._pipeline(context).step("generate")

    def get_openlineage_facets_on_start(self) -> "OperatorLineage[Any, Any]":
        return lineage.between(self._part_for_lineage(), lineage.source_tables, lineage.export_folder)


class EtlLogScanOperator(TenantTask):
    """Blocks delivery on a keyword, on a missing or cut-off log, or on a file that differs from the ledger."""

    _default_task_id = "scan_log"

    def _run(self, context: Context) -> None:
        self._pipeline(context).step("scan_log")


class EtlZipOperator(TenantTask):
    """Zips and encrypts the file, as far as the feed asks for either."""

    _default_task_id = "zip"

    def _run(self, context: Context) -> None:
        self._pipeline(context).step("zip")


class EtlDeliveryOperator(_DeliveringTask):
    """Delivers the file and its manifest, then moves the watermark. Returns the manifest, and emits it as an event.

    Unless an `EtlReportOperator` is still to come, it also closes the run that it delivered.
    """

    _default_task_id = "deliver"

    def _run(self, context: Context) -> dict[str, Any] | None:
        from etl_feed.engine.ledger import open_ledger

        pipeline = self._pipeline(context)
        with open_ledger(pipeline.connections, self.ledger_conn_id) as ledger:
            before = pipeline.outcome(ledger)
        outcome = pipeline.step("deliver")
        if not any_is_to_come(context, {task.task_id for task in self._tasks_of_tenant(EtlReportOperator)}):
            pipeline.report()
        # Events leave only when a task succeeds. So a retry still owes the event of an attempt that delivered
        # and then died, while a task that was cleared after its delivery does not.
        ti = context["ti"]
        is_retry = ti.try_number > ti.max_tries - (self.retries or 0) + 1
        if is_retry or not (before and before.manifest):
            self._announce(context, outcome)
        return outcome.manifest

    def get_openlineage_facets_on_start(self) -> "OperatorLineage[Any, Any]":
        return lineage.between(self._part_for_lineage(), lineage.export_folder, lineage.destination)


class EtlFeedOperator(_ClaimingTask, _DeliveringTask):
    """All steps in one task, which needs no shared disk. Returns the manifest, and emits it as an event."""

    template_fields: Sequence[str] = (*TenantTask.template_fields, "monitoring")

    _default_task_id = "feed"

    def _run(self, context: Context) -> dict[str, Any] | None:
        pipeline = self._pipeline(context)
        try:
            outcome = pipeline.run(last_attempt=is_last_attempt(context))
        except ClaimBusy as busy:
            self._wait_for_claim(pipeline, busy)
        if not outcome.ok:
            raise outcome.error or PermanentError(str(outcome))
        self.log.info("%s", outcome)
        self._announce(context, outcome)
        return outcome.manifest

    def get_openlineage_facets_on_start(self) -> "OperatorLineage[Any, Any]":
        feed = self._part_for_lineage()
        return lineage.between(feed, lineage.source_tables, lineage.destination)

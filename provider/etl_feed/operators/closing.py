"""The tasks that run whatever happened before them, and so must see to it that a failure stays one."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from airflow.sdk import Context
from airflow.sdk.exceptions import AirflowSkipException

from etl_feed.engine.model.errors import EtlFeedError, FeedError, PermanentError
from etl_feed.form import read_tenants
from etl_feed.operators.base import FeedTask
from etl_feed.operators.context import is_last_attempt
from etl_feed.operators.states import States, all_skipped, first_failure, task_states, with_causes
from etl_feed.operators.tenant_states import states_by_tenant
from etl_feed.operators.tenant_task import TenantTask

if TYPE_CHECKING:
    from etl_feed.engine.run.pipeline import Pipeline
    from etl_feed.engine.run.report import Outcome

_NO_RUN = "The ledger has no run for it."


class EtlReportOperator(TenantTask):
    """Always runs: closes the tenant's run, frees its claim, and mails the log.

    After a failed run it fails too, so that it is cleared along with the failed tasks.
    """

    template_fields: Sequence[str] = (*TenantTask.template_fields, "monitoring")

    _default_task_id = "report"
    _always_runs = True

    def _run(self, context: Context) -> None:
        pipeline = self._pipeline(context)
        states = (states_by_tenant(self, context) or {}).get(self.tenant, {})
        if all_skipped(states):
            raise AirflowSkipException(f"The tasks of {self.tenant} were skipped.")
        outcome = _close(pipeline, states)
        self.log.info("%s", outcome)
        if not outcome.ok:
            raise PermanentError(str(outcome))


class EtlRollUpOperator(FeedTask):
    """Always runs: logs a line for each tenant upstream. If any failed, mails `alert_email` and fails, naming them."""

    _default_task_id = "roll_up"
    _always_runs = True

    def _run(self, context: Context) -> None:
        from etl_feed.engine.run.report import send_alert
        from etl_feed.hooks import AirflowConnections

        self._learn_tenants(context)
        outcomes = self._outcomes(context, states_by_tenant(self, context))
        for outcome in outcomes:
            self.log.info("%s", outcome)
        lines = [str(outcome) for outcome in outcomes if not outcome.ok]
        if lines:
            feeds, dag_run = [self.feed.for_tenant(each.tenant) for each in outcomes], context["dag_run"]
            send_alert(feeds, outcomes, AirflowConnections(), f"run {dag_run.run_id} of the DAG {dag_run.dag_id}")
            # Permanent, so that no retry mails the alert again.
            raise PermanentError("\n".join([f"{len(lines)} of {len(outcomes)} tenant(s) failed:", *lines]))
        if failure := first_failure(with_causes(context, task_states(context), self.upstream_task_ids)):
            raise PermanentError(failure[1])
        if not outcomes:
            raise AirflowSkipException("Every tenant was skipped.")

    def _outcomes(self, context: Context, states: Mapping[str, States] | None) -> list["Outcome"]:
        # With none of the feed's tasks before it, the ledger alone speaks, for all.
        if states is None:
            states = {tenant: {} for tenant in self._awake(context, self.feed.selected_tenants())}
        tenants = [tenant for tenant in self.feed.selected_tenants() if tenant in states]
        if not tenants:
            return []
        try:
            selected = {*self._selected_tenants(read_tenants(self.dag, self._conf(context)))}
        except FeedError as error:
            return [_failed(tenant, "preflight", str(error)) for tenant in tenants]
        skipped = {tenant for tenant in tenants if tenant not in selected or all_skipped(states[tenant])}
        for tenant in sorted(skipped):
            self.log.info("%s: skipped.", tenant)
        return self._judge(context, {each: states[each] for each in tenants if each not in skipped})

    def _judge(self, context: Context, states: Mapping[str, States]) -> list["Outcome"]:
        from etl_feed.engine.ledger import open_ledger
        from etl_feed.hooks import AirflowConnections

        connections = AirflowConnections()
        outcomes: dict[str, Outcome] = {}
        try:
            with open_ledger(connections, self.ledger_conn_id) as ledger:
                for tenant, own in states.items():
                    try:
                        pipeline = replace(self._pipeline_for(tenant, context), connections=connections)
                    except FeedError as error:
                        outcomes[tenant] = _failed(tenant, "preflight", str(error))
                        continue
                    # A failed task may have left its run open, where no report task follows or that failed too.
                    outcome = _close(pipeline, own) if first_failure(own) else pipeline.outcome(ledger)
                    outcomes[tenant] = outcome or _failed(tenant, "preflight", _NO_RUN)
        except EtlFeedError as error:
            if not (is_last_attempt(context) or any(map(first_failure, states.values()))):
                raise
            for tenant in states.keys() - outcomes.keys():
                step, cause = first_failure(states[tenant]) or ("roll_up", "Its tasks ended well, unconfirmed.")
                outcomes[tenant] = _failed(tenant, step, f"{cause} The ledger cannot say more: {error}")
        return [outcomes[tenant] for tenant in states]


def _close(pipeline: "Pipeline", states: States) -> "Outcome":
    """A failed task outweighs a good run in the ledger, which may be from before the DAG run was cleared."""
    step, cause = first_failure(states) or (None, None)
    outcome = pipeline.report(cause)
    if step and outcome.ok:
        return _failed(outcome.tenant, step, f"{cause} The last run of this DAG run says: {outcome.message}")
    return outcome


def _failed(tenant: str, step: str, message: str) -> "Outcome":
    from etl_feed.engine.run.report import Outcome

    return Outcome(tenant=tenant, ok=False, step=step, message=message)

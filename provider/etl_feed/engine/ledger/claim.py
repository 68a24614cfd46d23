"""The claim: a lease that lets one run at a time work on a feed and tenant."""

from etl_feed.engine.database import Database
from etl_feed.engine.ledger.runs import Holder, Run, close_run, find_runs, now, reopen_run, update_run
from etl_feed.engine.ledger.schema import RUN_LOCK
from etl_feed.engine.model.errors import ClaimBusy, PermanentError

# A waiting run keeps its place in the queue for as long as it keeps asking.
_FIRST_IN_QUEUE = """
    stream_id = %s AND status = 'RUNNING' AND queued AND heard_at > now() - interval '2 min'
    ORDER BY backfill_start NULLS FIRST, id LIMIT 1
"""


def take_claim(ledger: Database, run: Run, holder: Holder, *, wait_in_queue: bool) -> None:
    """Give `run` the claim, or raise `ClaimBusy`."""
    with ledger.transaction():
        version = ledger.value("SELECT version FROM etl_feed.stream WHERE id = %s FOR UPDATE", [run.stream_id])
        # Read again: since `run` was, another's export may have taken the place of its journal.
        base_version = ledger.value("SELECT base_version FROM etl_feed.run WHERE id = %s FOR UPDATE", [run.id])
        if base_version not in (None, version):
            raise PermanentError(
                f"Run {run.id} cannot be resumed: the tenant has had a delivery or a rewind since, "
                "and this run's file would put old rows back. Clear the task `window` to open a new run."
            )
        if wait_in_queue:
            reopen_run(ledger, run.id)
            update_run(ledger, run.id, queued=True)
        obstacle = _obstacle(ledger, run, holder)
        if obstacle is None:
            reopen_run(ledger, run.id)
            _close_lapsed_runs(ledger, run, holder)
            update_run(
                ledger,
                run.id,
                holds_claim=True,
                queued=False,
                base_version=version,
                claimed_at=run.claimed_at or now(ledger),
            )
            return
    raise ClaimBusy(obstacle)


def claim_is_within_reach(ledger: Database, run: Run, holder: Holder) -> bool:
    """For a run in the queue: keep its place, and say whether `take_claim` would succeed now."""
    update_run(ledger, run.id)
    return run.status != "RUNNING" or _obstacle(ledger, run, holder) is None


def evict(ledger: Database, run_id: int) -> None:
    """End the session that works on a run. Without its connection it can write nothing, and holds no lock."""
    ledger.execute(
        """SELECT pg_terminate_backend(pid) FROM etl_feed.session_lock JOIN pg_stat_activity USING (pid)
           WHERE class = %s AND run_id = %s AND pid <> pg_backend_pid() AND usename = current_user""",
        [RUN_LOCK, run_id],
    )


def _obstacle(ledger: Database, run: Run, holder: Holder) -> str | None:
    for other in find_runs(ledger, "stream_id = %s AND holds_claim AND id <> %s", run.stream_id, run.id):
        if not _lapse(other, holder):
            return (
                f"Tenant {run.tenant} is claimed by {other.description}, at step {other.step}. "
                "Wait for it to end, or take over with force_restart."
            )
    if holder.dag_id and run.base_version is None and not holder.force_restart:
        for first in find_runs(ledger, _FIRST_IN_QUEUE, run.stream_id):
            if first.id != run.id and not _lapse(first, holder):
                return f"Tenant {run.tenant} is next claimed by {first.description}."
    return None


def _lapse(other: Run, holder: Holder) -> str | None:
    """Why `other` has no right to go on, if it has none."""
    if other.died:
        return "Its process died"
    if other.silent:
        return f"It was silent for more than {other.hang_after}"
    if other.dag_id and other.dag_run_id:
        if (other.dag_id, other.dag_run_id) == (holder.dag_id, holder.dag_run_id):
            return "Its task was cleared or retried"
        if holder.dag_run_has_ended(other.dag_id, other.dag_run_id):
            return "Its DAG run ended"
    if holder.force_restart and other.holds_claim:
        return "It was stopped by force_restart"
    return None


def _close_lapsed_runs(ledger: Database, run: Run, holder: Holder) -> None:
    for other in find_runs(ledger, "stream_id = %s AND status = 'RUNNING' AND id <> %s", run.stream_id, run.id):
        reason = _lapse(other, holder)
        if reason is None:
            if other.holds_claim:  # it woke up since we last looked
                raise ClaimBusy(f"Tenant {run.tenant} is claimed by {other.description}.")
            continue
        evict(ledger, other.id)
        ending = f"{reason} in step {other.step or 'preflight'}, and run {run.id} took over."
        if other.delivered_at:
            close_run(ledger, other.id, ok=True, message=f"Delivered. {ending}")
        else:
            close_run(ledger, other.id, ok=False, message=other.message if other.step_failed else ending)

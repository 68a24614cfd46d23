"""Triggers that watch the ledger. They only wake their task, which then looks for itself."""

import asyncio
import time
from abc import abstractmethod
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace
from datetime import datetime
from typing import TYPE_CHECKING, Any

from airflow.triggers.base import BaseTrigger, TriggerEvent
from asgiref.sync import sync_to_async

from etl_feed.engine.feed import TenantFeed
from etl_feed.engine.model.errors import EtlFeedError, PermanentError

if TYPE_CHECKING:
    from etl_feed.engine.run.pipeline import Pipeline

_SHORTEST_PAUSE = 1
# A worker may take five seconds to report that its task deferred. Airflow fails a task that has resumed by then.
_FIRST_PAUSE = 10


class LedgerTrigger(BaseTrigger):
    """
    :param feed: the tenant's part of the feed, as JSON.
    :param began: when the task first deferred, in seconds since the epoch. Pauses grow with the time waited.
    :param longest_pause: in seconds.
    """

    def __init__(self, *, feed: str, dag_id: str, run_id: str, began: float, longest_pause: float) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.feed = feed
        self.dag_id = dag_id
        self.run_id = run_id
        self.began = began
        self.longest_pause = longest_pause

    def serialize(self) -> tuple[str, dict[str, Any]]:
        names = ("feed", "dag_id", "run_id", "began", "longest_pause")
        return f"etl_feed.triggers.{type(self).__name__}", {name: getattr(self, name) for name in names}

    async def run(self) -> AsyncIterator[TriggerEvent]:
        # Threads of asgiref's, through which the task SDK finds its way back to the triggerer's event loop.
        pipeline = await sync_to_async(self._pipeline, thread_sensitive=False)()
        # Asking is what keeps a waiting run alive.
        longest_silence = pipeline.feed.hang_after.total_seconds() / 4
        # This also keeps a task from spinning when its triggerer cannot see what the workers see.
        await asyncio.sleep(min(_FIRST_PAUSE, longest_silence))
        while True:
            try:
                if await sync_to_async(self._wait_is_over, thread_sensitive=False)(pipeline):
                    break
            except PermanentError as error:
                self.log.warning("The triggerer cannot check, so a worker will: %s", error)
                break
            except EtlFeedError as error:
                self.log.warning("Still waiting, after a check that failed: %s", error)
            pause = min(self.longest_pause, longest_silence, (time.time() - self.began) / 10)
            await asyncio.sleep(max(_SHORTEST_PAUSE, pause))
        yield TriggerEvent({"began": self.began})  # type: ignore[no-untyped-call]

    @abstractmethod
    def _wait_is_over(self, pipeline: "Pipeline") -> bool: ...

    def _pipeline(self) -> "Pipeline":
        from etl_feed.engine.ledger.runs import Holder
        from etl_feed.engine.run.pipeline import Pipeline
        from etl_feed.hooks import AirflowConnections
        from etl_feed.hooks.dag_runs import dag_run_has_ended

        holder = Holder(dag_id=self.dag_id, dag_run_id=self.run_id, dag_run_has_ended=dag_run_has_ended)
        return Pipeline(TenantFeed.model_validate_json(self.feed), AirflowConnections(), holder)


class EtlClaimTrigger(LedgerTrigger):
    """Keeps a run's place in the queue for the tenant's claim, and fires when its turn has come.

    :param others: more tenants of the feed whose runs wait. It fires at the first one's turn.
    """

    POLL_SECONDS = 30  # a run keeps its place in the queue for two minutes after it last asked

    def __init__(self, *, others: Sequence[str] = (), **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.others = list(others)

    def serialize(self) -> tuple[str, dict[str, Any]]:
        path, arguments = super().serialize()
        return path, {**arguments, "others": self.others} if self.others else arguments

    def _wait_is_over(self, pipeline: "Pipeline") -> bool:
        feeds = [pipeline.feed, *(pipeline.feed.model_copy(update={"tenant": tenant}) for tenant in self.others)]
        return any(replace(pipeline, feed=feed).claim_is_within_reach() for feed in feeds)


class EtlDoneTrigger(LedgerTrigger):
    """Fires once the DONE check no longer says to wait.

    :param since: ISO 8601. Unless the DAG run has an ETL of its own, one that started earlier does not count.
    """

    def __init__(self, *, since: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.since = since

    def serialize(self) -> tuple[str, dict[str, Any]]:
        path, arguments = super().serialize()
        return path, {**arguments, "since": self.since}

    def _wait_is_over(self, pipeline: "Pipeline") -> bool:
        return not pipeline.etl_is_pending(datetime.fromisoformat(self.since))

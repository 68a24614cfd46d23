"""The one task of the DAG that stands for a feed file with problems."""

from datetime import UTC, timedelta
from pathlib import Path
from typing import Any

from airflow.sdk import BaseOperator, Context
from airflow.sdk.exceptions import AirflowFailException

from etl_feed.engine.model.errors import EtlFeedError


class BrokenFeedOperator(BaseOperator):
    def __init__(self, *, file: Path, problems: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.file, self.problems = file, problems

    def execute(self, context: Context) -> None:
        from etl_feed.engine.feed.models import DEFAULT_SMTP_CONN_ID
        from etl_feed.engine.feed.salvage import alert_settings
        from etl_feed.hooks import AirflowConnections

        settings = alert_settings(self.file)
        if settings.alert_email and _is_time_to_alert(context):
            try:
                AirflowConnections().mailer(settings.smtp_conn_id or DEFAULT_SMTP_CONN_ID).send(
                    settings.alert_email,
                    f"A feed does not run until {self.file.name} is mended",
                    f"{self.problems}\n\nFrom the DAG {self.dag_id}, which says so again each day.\n",
                )
            except EtlFeedError as error:
                self.log.error("The alert could not be mailed: %s", error)
        raise AirflowFailException(self.problems)


def _is_time_to_alert(context: Context) -> bool:
    """The DAG runs each hour while the file is broken. Only the first run of a day, or of a breakage, mails."""
    before = context["ti"].get_previous_dagrun()
    if before is None:
        return True
    then, now = (run.run_after.astimezone(UTC) for run in (before, context["dag_run"]))
    return then.date() != now.date() or now - then > timedelta(hours=1)

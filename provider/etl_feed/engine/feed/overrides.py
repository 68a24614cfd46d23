"""What one run may change, from the trigger form or the command line."""

from collections.abc import Mapping
from typing import Any, ClassVar

from pydantic import Field

from etl_feed.engine.feed.base import Model, is_blank
from etl_feed.engine.feed.names import FileName
from etl_feed.engine.feed.settings import OLD_SPELLINGS, Settings, Trimmed
from etl_feed.engine.feed.times import Moment
from etl_feed.engine.feed.values import CommaSeparated, DbType, Line


class Overrides(Model):
    """What one run may change. It can never change where data comes from or goes."""

    spellings: ClassVar[Mapping[str, str]] = {old: OLD_SPELLINGS[old] for old in ("startDate", "endDate", "toFile")}

    start_date: Moment | None = Field(
        default=None,
        title="Start date",
        description="Send rows whose cursor is at or after this, such as 2026-01-31 or 2026-01-31 18:00. "
        "A run with a date leaves the watermark alone. Airflow's data interval counts only in a backfill.",
    )
    end_date: Moment | None = Field(
        default=None,
        title="End date",
        description="Send rows whose cursor is before this. A date with no offset is in the tenant's time zone.",
    )
    incremental: bool | None = Field(
        default=None, title="Incremental", description="Send only what has changed since the last delivery."
    )
    to_file: FileName | None = Field(
        default=None,
        title="File name",
        description="A bare file name. It may hold `{feed}`, `{tenant}`, `{timestamp}` and `{sequence}`.",
    )
    zip: bool | None = Field(default=None, title="Zip", description="Deliver the file in a zip.")
    db_type: DbType | None = Field(
        default=None, title="Database", description="Write for another database. Such a run leaves the watermark alone."
    )
    sql_end_delimiter: Trimmed | None = Field(
        default=None,
        title="Statement delimiter",
        description="End statements with another delimiter. Such a run leaves the watermark alone.",
    )
    tenants: CommaSeparated[Line] = Field(
        default=[], title="Tenants", description="The ids of the tenants to run. By default, all."
    )
    force_restart: bool = Field(
        default=False, title="Force restart", description="Take the claim from a run that still seems to be alive."
    )
    accept: bool = Field(
        default=False,
        title="Accept",
        description="Go on although an earlier run stopped and asked for this, such as after a change of `value`.",
    )

    @property
    def options(self) -> dict[str, str | bool]:
        """What a repeat of the run is given. `accept` and `force_restart` are a person's word for one run alone."""
        return self.model_dump(mode="json", exclude_defaults=True, exclude={"tenants", "force_restart", "accept"})

    @classmethod
    def _unknown_key(cls, key: str) -> str:
        if key in Settings.model_fields or key in OLD_SPELLINGS:
            return f"can be set only in the feed file; one run may change {', '.join(cls.model_fields)}"
        return super()._unknown_key(key)

    @classmethod
    def _subject(cls, data: Any) -> str:
        return "This run"


def parse_overrides(values: Mapping[str, Any] | None) -> Overrides:
    """Read a DAG run's conf, or command-line flags. None and blank text count as not given."""
    known = {*Overrides.model_fields, *Overrides.spellings}
    return Overrides.model_validate(
        {key: value for key, value in (values or {}).items() if key not in known or not is_blank(value)}
    )

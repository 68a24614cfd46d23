"""What one run may change, from the trigger form or the command line."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from pydantic import Field

from etl_feed.engine.feed.base import Model, is_blank
from etl_feed.engine.feed.names import FileName
from etl_feed.engine.feed.problems import InvalidSettings, Problem, describe
from etl_feed.engine.feed.settings import OLD_SPELLINGS, Settings, Trimmed
from etl_feed.engine.feed.times import Moment, MomentOrAll, instant
from etl_feed.engine.feed.values import CommaSeparated, DbType, Line, Positive
from etl_feed.engine.model.errors import Remedy

OF_DAG_RUNS = frozenset({"resend_from", "rewind_to", "rewind_tables", "replace", "only_feed"})  # no flags of `run`
NOT_SETTINGS = {"tenants", "force_restart", "accept", *OF_DAG_RUNS}


class Overrides(Model):
    """What one run may change. It can never change where data comes from or goes."""

    spellings: ClassVar[Mapping[str, str]] = {old: OLD_SPELLINGS[old] for old in ("startDate", "endDate", "toFile")}

    start_date: Moment | None = Field(
        default=None,
        title="Start date",
        description="Send rows whose cursor is at or after this, such as 2026-01-31 or 2026-01-31 18:00. "
        "A run with a date leaves the watermark alone.",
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
    resend_from: Positive | None = Field(
        default=None,
        title="Resend from",
        description="Send the delivery of this sequence and all later ones again, byte for byte, and nothing new.",
    )
    rewind_to: MomentOrAll | None = Field(
        default=None,
        title="Rewind to",
        description="A date, or `all`. The run's file repeats all that was delivered since then.",
    )
    rewind_tables: CommaSeparated[Line] = Field(
        default=[], title="Rewind tables", description="The tables that `rewind_to` is for. By default, all."
    )
    replace: bool = Field(
        default=False,
        title="Replace",
        description="With `rewind_to: all`, the file first empties those tables in the tenant's database.",
    )
    only_feed: Line | None = Field(
        default=None, title="Only this feed", description="In a DAG with several feeds, the name of the one to run."
    )

    @property
    def options(self) -> dict[str, str | bool]:
        """What a repeat of the run is given. Repairs, `accept` and `force_restart` are a person's word for one run."""
        return self.model_dump(mode="json", exclude_defaults=True, exclude=NOT_SETTINGS)

    def repair_in(self, timezone: str) -> Remedy | None:
        if self.resend_from:
            return Remedy("resend", from_sequence=self.resend_from)
        if self.rewind_to is None:
            return None
        try:
            to = None if isinstance(self.rewind_to, str) else instant(self.rewind_to, timezone)
        except ValueError as error:
            problems = [Problem(("rewind_to",), str(error))]
            raise InvalidSettings(describe(problems, "This run"), problems) from None
        return Remedy("rewind", to=to, tables=tuple(self.rewind_tables), replace=self.replace)

    def _problems(self) -> Iterator[Problem]:
        if self.resend_from and self.rewind_to:
            yield Problem(("resend_from",), "cannot go with `rewind_to`; keep one of them")
        for name in ("rewind_tables", "replace"):
            if getattr(self, name) and not self.rewind_to:
                yield Problem((name,), "needs `rewind_to`")
        if self.replace and self.rewind_to not in (None, "all"):
            yield Problem(("replace",), "sends whole tables, so `rewind_to` must be all")
        if self.resend_from or self.rewind_to:
            why = "cannot go with a resend or a rewind; leave it out, or give it a run of its own"
            yield from (Problem((name,), why) for name in self.options)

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

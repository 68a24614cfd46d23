"""Dates, durations, time zones and schedules."""

import re
from datetime import UTC, date, datetime, time, timedelta
from functools import cache
from typing import Annotated, Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from pydantic import AfterValidator, BeforeValidator, PlainSerializer

from etl_feed.engine.feed.problems import quoted, suggestion
from etl_feed.engine.feed.values import NUMBER, Line, unambiguous, written_as

LONGEST_DURATION = timedelta(days=36_500)

_SECONDS = {
    **dict.fromkeys(["s", "sec", "secs", "second", "seconds"], 1),
    **dict.fromkeys(["m", "min", "mins", "minute", "minutes"], 60),
    **dict.fromkeys(["h", "hr", "hrs", "hour", "hours"], 3600),
    **dict.fromkeys(["d", "day", "days"], 86_400),
    **dict.fromkeys(["w", "week", "weeks"], 604_800),
}
_SPAN = re.compile(rf"({NUMBER})\s?([a-z]+)")
_SPANS = re.compile(rf"(?:{_SPAN.pattern},?\s?){{1,5}}")
_ISO_DURATION = re.compile(rf"p((?:{NUMBER}[wd])*)(?:t((?:{NUMBER}[hms])+))?")
# `fromisoformat` alone takes any character before the time, so it would read 2026-01-01+02:00 as two o'clock.
_ISO_MOMENT = re.compile(
    r"(?:\d{4}-\d\d-\d\d|\d{8})(?:[T ]\d\d(?::?\d\d(?::?\d\d(?:[.,]\d+)?)?)? ?(?:Z|[+-]\d\d(?::?[0-5]\d)?)?)?", re.ASCII
)
_CRON_PRESETS = ("@hourly", "@daily", "@weekly", "@monthly", "@quarterly", "@yearly")


def _duration(value: object) -> timedelta:
    seconds = value.total_seconds() if isinstance(value, timedelta) else _seconds(str(value).strip())
    if not 0 <= seconds <= LONGEST_DURATION.total_seconds():
        raise ValueError(f"must lie between 0 s and {LONGEST_DURATION.days} days")
    return timedelta(seconds=seconds)


def _seconds(written: str) -> float:
    if re.fullmatch(NUMBER, written):
        raise ValueError(
            f"{written} has no unit; write `{written} s`, `{written} min`, `{written} h` or `{written} days`"
        )
    text = written.lower()
    if iso := _ISO_DURATION.fullmatch(text):
        text = "".join(iso.groups(""))
    elif re.fullmatch(rf"{NUMBER}\s?M", written):
        raise ValueError(f"{quoted(written)} may mean minutes or months; write min or days")
    spans = _SPAN.findall(text) if _SPANS.fullmatch(text) else []
    if not spans or any(unit not in _SECONDS for _, unit in spans):
        raise ValueError(
            f"{quoted(written)} is not a duration in seconds, minutes, hours, days or weeks, such as 30 min, 2h or P1D"
        )
    return float(sum((float(number) if iso else float(unambiguous(number))) * _SECONDS[unit] for number, unit in spans))


def _iso_duration(span: timedelta) -> str:
    # pydantic would write 365 days as P1Y, and years are refused.
    return "PT" + f"{span.total_seconds():f}".rstrip("0").rstrip(".") + "S"


def _above_zero(span: timedelta) -> timedelta:
    if not span:
        raise ValueError("must be longer than zero")
    return span


def _moment(value: object) -> datetime:
    if isinstance(value, datetime) and value.tzinfo:
        value = instant(value, "UTC")
    # Going through text also turns dates and pendulum's values into plain datetimes.
    text = value.isoformat() if isinstance(value, date) else str(value).strip().upper()
    text = re.sub(r" ?UTC$", "Z", text)
    if not _ISO_MOMENT.fullmatch(text):
        raise ValueError(
            f"{quoted(value)} is not an ISO 8601 date; write year-month-day, "
            "as in 2026-03-04, 2026-03-04 18:30 or 2026-03-04T18:30:00+01:00"
        )
    try:
        return datetime.fromisoformat(re.sub(" (?=[Z+-])", "", text))
    except ValueError as error:
        raise ValueError(f"{quoted(value)} is not a date: {error}") from None


def _moment_or_all(value: object) -> datetime | str:
    if str(value).strip().lower() == "all":
        return "all"
    try:
        return _moment(value)
    except ValueError as error:
        raise ValueError(f"{error}; or write all") from None


def instant(moment: datetime, timezone: str) -> datetime:
    """The moment in UTC. Raises ValueError if it has no offset and the zone's clocks show it twice, or never."""
    if moment.tzinfo is None:
        first, second = (moment.replace(tzinfo=ZoneInfo(timezone), fold=fold) for fold in (0, 1))
        # Midnight means the start of the day, also where clocks change at midnight.
        if first.utcoffset() != second.utcoffset() and moment.time() != time():
            happens = "is skipped" if first.timestamp() > second.timestamp() else "comes twice"
            raise ValueError(
                f"{moment} {happens} when clocks change in {timezone}; "
                f"write {first.isoformat()} or {second.isoformat()}"
            )
        moment = first
    try:
        return moment.astimezone(UTC)
    except OverflowError:
        raise ValueError("lies outside the years 1 to 9999 in UTC; leave the date out to set no limit") from None


def _timezone(name: str) -> str:
    if name.upper() == "UTC":
        return "UTC"
    try:
        if name not in ("localtime", "posixrules"):  # these differ from one worker to the next
            return ZoneInfo(name).key
    except (ZoneInfoNotFoundError, ValueError, OSError):
        pass
    hint = suggestion(name, _places(), otherwise="use an IANA name, such as Europe/Berlin")
    raise ValueError(f"{quoted(name)} is not a time zone; {hint}")


@cache
def _places() -> list[str]:
    # Etc/GMT+2 lies west of Greenwich, so it is the wrong suggestion for GMT+2.
    return [zone for zone in available_timezones() if "/" in zone and not zone.startswith("Etc/")]


def _schedule(text: str) -> str:
    if text.lower() in _CRON_PRESETS:
        return text.lower()
    from croniter import CroniterError, croniter

    fields = text.split()
    if len(fields) != 5:
        raise ValueError(
            f"{quoted(text)} is not a schedule; give five cron fields, such as '0 2 * * *', "
            f"or one of {', '.join(_CRON_PRESETS)}; leave it out to run by hand"
        )
    try:
        croniter(text).get_next()
    except CroniterError as error:
        raise ValueError(f"{quoted(text)} is not a cron schedule that ever comes due: {error}") from None
    return " ".join(fields)


Pause = Annotated[
    timedelta,
    BeforeValidator(_duration),
    PlainSerializer(_iso_duration, when_used="json"),
    written_as("string", examples=["30 min", "2h", "1 day"]),
]
Duration = Annotated[Pause, AfterValidator(_above_zero)]
Moment = Annotated[
    datetime, BeforeValidator(_moment), written_as("string", examples=["2026-01-01", "2026-01-01T00:00:00+01:00"])
]
MomentOrAll = Annotated[datetime | Literal["all"], BeforeValidator(_moment_or_all)]
Timezone = Annotated[Line, AfterValidator(_timezone)]
Schedule = Annotated[Line, AfterValidator(_schedule)]

"""A repair for one tenant, as values and as the command that carries it out."""

import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from etl_feed.engine.model.errors import RUN_AGAIN, Remedy


@dataclass(frozen=True)
class Repair:
    remedy: Remedy = RUN_AGAIN
    options: Mapping[str, str | bool] = field(default_factory=dict)  # of the run that is to be repeated

    @property
    def overrides(self) -> dict[str, str | bool] | None:
        """What a DAG run's conf needs beside `tenants`, or none if the repair is not a run."""
        if self.remedy.action not in ("run", "accept"):
            return None
        return {**self.options, **({"accept": True} if self.remedy.action == "accept" else {})}

    def command(self, feed_file: str, tenant: str) -> str:
        remedy = self.remedy
        if self.overrides is not None:
            name, flags = "run", [word for option in self.overrides.items() for word in _flag(*option)]
        elif remedy.action == "resend":
            name, flags = "resend", ["--from-sequence", str(remedy.from_sequence)]
        else:
            name, flags = "rewind", ["--to", remedy.to.isoformat()] if remedy.to else ["--all"]
            flags += [word for table in remedy.tables for word in _flag("table", table)]
        return shlex.join(["airflow", "etl-feed", name, feed_file, "--tenant", tenant, *flags])


def _flag(name: str, value: str | bool) -> Iterator[str]:
    flag = name.replace("_", "-")
    if isinstance(value, bool):
        yield f"--{flag}" if value else f"--no-{flag}"
    else:
        yield from (f"--{flag}", value)

"""A repair for one tenant, as values and as the command that carries it out."""

import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from etl_feed.engine.model.errors import RUN_AGAIN, Remedy


@dataclass(frozen=True)
class Repair:
    remedy: Remedy = RUN_AGAIN
    options: Mapping[str, str | bool] = field(default_factory=dict)  # of the run that is to be repeated

    @property
    def is_run(self) -> bool:
        return self.remedy.action in ("run", "accept")

    @property
    def lead_in(self) -> str:
        """The words before its button or its command."""
        return {"run": "Once the cause is gone:", "accept": "If that is meant:"}.get(self.remedy.action, "To mend it:")

    @property
    def overrides(self) -> dict[str, Any]:
        """What a DAG run's conf needs beside `tenants`."""
        remedy = self.remedy
        if self.is_run:
            return {**self.options, **({"accept": True} if remedy.action == "accept" else {})}
        if remedy.action == "resend":
            return {"resend_from": remedy.from_sequence}
        wishes = {"rewind_tables": list(remedy.tables), "replace": remedy.replace}
        to = remedy.to.isoformat() if remedy.to else "all"
        return {"rewind_to": to, **{name: wish for name, wish in wishes.items() if wish}}

    def command(self, feed_file: str, tenant: str) -> str:
        remedy = self.remedy
        if self.is_run:
            name, flags = "run", [word for option in self.overrides.items() for word in _flag(*option)]
        elif remedy.action == "resend":
            name, flags = "resend", ["--from-sequence", str(remedy.from_sequence)]
        else:
            name, flags = "rewind", ["--to", remedy.to.isoformat()] if remedy.to else ["--all"]
            flags += [word for table in remedy.tables for word in _flag("table", table)]
            flags += ["--replace"] * remedy.replace
        return shlex.join(["airflow", "etl-feed", name, feed_file, "--tenant", tenant, *flags])


def _flag(name: str, value: str | bool) -> Iterator[str]:
    flag = name.replace("_", "-")
    if isinstance(value, bool):
        yield f"--{flag}" if value else f"--no-{flag}"
    else:
        yield from (f"--{flag}", value)

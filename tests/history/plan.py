"""The feed of one history, drawn from its seed."""

from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

DAYS = [datetime(2026, 1, 1, tzinfo=UTC) + timedelta(days=n) for n in range(4)]
KEYS = {"person": ("id",), "report": ("id",), "line": ("report_id", "n"), "card": ("id",), "note": (), "event": ()}
REFERENCES = {
    "report": {"person_id": "person", "follows": "report"},
    "line": {"report_id": "report", "person_id": "person"},
}
ANCESTORS = {"report": {"report", "person"}, "line": {"report", "person"}}
IGNORED = "loaded"  # the column under ignore_changes


@dataclass
class Plan:
    tables: list[str]
    settings: dict = field(default_factory=dict)  # those that differ from the defaults
    options: dict = field(default_factory=dict)  # the same, by table
    sftp: bool = False
    partitioned: bool = False
    value: int = 1
    hidden_grade: int = 0  # what the filter leaves out

    @classmethod
    def draw(cls, random):
        def chance(share):
            return random.random() < share

        settings = {}
        if chance(0.65):
            choices = {
                "on_orphan": (0.6, random.choice(["reject", "set_null"])),
                "max_rejects": (0.5, 1000),
                "start_date": (0.35, DAYS[1]),
                "batch_size": (0.35, random.choice([2, 3])),
                "parallelism": (0.15, 2),
                "on_schema_change": (0.5, "add"),
                "deletes": (0.12, "ignore"),
                "full_check_every": (0.08, "0.001 s"),
            }
            settings = {name: value for name, (share, value) in choices.items() if chance(share)}
            if "on_orphan" in settings:
                settings["max_rejects"] = 1000
            elif chance(0.25):
                settings["format"] = "csv"
        extras = ["card"] if "format" in settings else ["card", "note", "event"]
        tables = ["person", "report", "line", *(name for name in extras if chance(0.45))]
        options = {name: {"cursor": "at"} if chance(0.85) else {} for name in tables}
        if "full_check_every" in settings:  # every run is then a full check, so that no late row is excused
            options["report"] = {"cursor": "at", "max_lateness": "1 h"}
        if chance(0.5):
            options["person"]["expressions"] = {"masked": "mask(secret)"}
        if settings and chance(0.25):
            options["report"]["ignore_changes"] = [IGNORED]
        return cls(tables, settings, options, sftp=chance(0.4), partitioned=chance(0.3))

    @property
    def on_orphan(self):
        return self.settings.get("on_orphan", "send")

    @property
    def mirrors(self):
        return "deletes" not in self.settings

    def described(self):
        yield f"{'SFTP' if self.sftp else 'local_only'}, with {_spelled(self.settings)}"
        for table, options in self.options.items():
            yield f"  {table}{' (partitioned)' if table == 'report' and self.partitioned else ''}: {_spelled(options)}"

    def where(self, table):
        """A line has no tenant of its own: it changes hands with its report, without being written."""
        if table == "line":
            return "survives(n) AND report_id IN (SELECT id FROM report WHERE tenant_id = :tenant)"
        return f"grade <> {self.hidden_grade}" if table in ("report", "note") else None

    def feed_tables(self):
        return [{"name": name, **self._entry(name), **self.options[name]} for name in self.tables]

    def _entry(self, name):
        links = REFERENCES.get(name, {})
        entry = {
            "target_types": {"counter": "integer"} if "format" not in self.settings else None,
            "where": self.where(name),
            "references": [{"columns": column, "table": parent} for column, parent in links.items()],
            "exclude": ["secret"] if name == "person" else None,
            "key": ["id"] if name == "card" else None,
            "append_only": name == "event",
        }
        return {key: value for key, value in entry.items() if value}


def _spelled(settings):
    return ", ".join(f"{name}: {value}" for name, value in settings.items()) or "the defaults"

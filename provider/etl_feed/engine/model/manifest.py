"""The manifest, which tenants' programs read: keys may be added, but none may change or go."""

from datetime import UTC
from typing import Annotated, Any, Literal

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, PlainSerializer
from pydantic_core import to_json

SUFFIX = ".manifest.json"
VERSION = 1

Holds = Literal["rows", "deleted"]
# Always as long, so that times sort as text.
Time = Annotated[AwareDatetime, PlainSerializer(lambda time: time.astimezone(UTC).isoformat(timespec="microseconds"))]


def manifest_name(file_name: str) -> str:
    return file_name + SUFFIX


class ListedFile(BaseModel):
    model_config = ConfigDict(strict=True)

    name: str
    size: int
    sha256: Annotated[str, Field(pattern="^[0-9a-fA-F]{64}$")]
    # Of a file that is one table's alone.
    table: str | None = Field(default=None, exclude_if=lambda table: table is None)
    holds: str | None = Field(default=None, exclude_if=lambda holds: holds is None)


class ManifestHead(BaseModel):
    """Enough to check a delivery's files and order. It reads the manifests of earlier and later releases."""

    model_config = ConfigDict(strict=True)

    version: int
    feed: str
    tenant: str
    sequence: Annotated[int, Field(ge=1)]
    previous: str | None
    after: Annotated[int, Field(ge=0)] | None = None  # the last sequence that must have been loaded; not in 0.1.0
    # None of these five is known of a file of release 0.1.0, or of an external job.
    time: Time | None = None  # see `model.turn`
    after_time: Time | None = None  # the time of the sequence `after`
    whole: bool = False  # it holds every row
    format: str | None = None  # a script's db_type, or the format of data files
    one_off: bool = False  # it was run with another db_type or delimiter than the feed's
    files: Annotated[list[ListedFile], Field(min_length=1)]

    @property
    def name(self) -> str:
        """As it was delivered, which is how its successor names it."""
        return manifest_name(self.files[0].name)


class ManifestWindow(BaseModel):
    start: str | None
    end: str | None
    kind: str | None


class ListedColumn(BaseModel):
    name: str
    type: str
    comment: str | None


class TableLayout(BaseModel):
    key: list[str]
    columns: list[ListedColumn]


class SchemaChange(BaseModel):
    table: str
    column: str  # the receiver's
    change: Literal["added", "retyped", "renamed", "dropped"]
    to: str | None = None  # its type, or its new name at the source

    def __str__(self) -> str:
        what = {
            "added": f"is added, as {self.to}",
            "retyped": f"now has the type {self.to}",
            "renamed": f"is now called {self.to} at the source, and keeps its name at the receiver",
            "dropped": "is no longer sent, so its values at the receiver go stale",
        }
        return f"Column {self.table}.{self.column} {what[self.change]}."


class Manifest(ManifestHead):
    """As this release writes it."""

    version: int = VERSION
    window: ManifestWindow
    position: str | None = None  # the time to which its script moves the receiver's position, if it keeps one
    tables: list[dict[str, Any]]  # from `TableCount.for_tenant`, and `TableLayout`
    schema_changes: list[SchemaChange] = []

    def text(self) -> str:
        lists = {"files", "tables", "schema_changes"}  # last, for people who read it
        ordered = self.model_dump(exclude=lists) | self.model_dump(include=lists)
        return to_json(ordered, indent=2, ensure_ascii=True).decode() + "\n"  # json.dumps indents slowly

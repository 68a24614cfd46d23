"""A table of the feed, matched with the source's catalog."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import timedelta

from etl_feed.engine.feed import Table
from etl_feed.engine.model.columns import Target
from etl_feed.engine.model.records import Shape
from etl_feed.engine.model.sqltext import all_of
from etl_feed.engine.source.catalog import Relation, SourceColumn
from etl_feed.engine.source.types import SourceType


@dataclass(eq=False)
class Link:
    """A foreign key, from the catalog or from `references`, between two tables of the feed."""

    columns: list[str]
    parent: "TablePlan"
    parent_columns: list[str]
    is_temporal: bool = False  # its last column is a period, which any number of parents may cover


@dataclass(eq=False)
class TablePlan:
    table: Table
    relation: Relation
    target: Target
    shape: Shape
    values: dict[str, str]  # by column, the SQL that gives it
    types: dict[str, SourceType]  # by column
    expressions: dict[str, str]  # by column, as the feed has them
    ignored: list[str]  # the columns under ignore_changes
    scope: str  # the condition for this tenant's rows
    cursor: SourceColumn | None  # only if it holds a time
    key_is_unique: bool  # by an index
    tenant_column: str | None
    on_orphan: str
    deletes: bool
    full_check_every: timedelta
    links: list[Link] = field(default_factory=list)
    heirs: list["TablePlan"] = field(default_factory=list)  # the feed's tables whose rows are also this one's

    @property
    def name(self) -> str:
        return self.target.name

    @property
    def key_values(self) -> list[str]:
        return [self.values[name] for name in self.shape.key]

    @property
    def has_stamps(self) -> bool:
        """Whether a row that has not been written is sure to read as it did."""
        return self.relation.has_transaction_ids and all(
            name not in self.expressions and not self.relation.columns[name].is_virtual and type.has_stable_text
            for name, type in self.types.items()
        )

    @property
    def only_gains_rows(self) -> bool:
        return not self.target.key and (self.table.append_only or not self.deletes)

    @property
    def is_the_tenants_own(self) -> bool:
        return not self.table.shared

    @property
    def own_links(self) -> list[Link]:
        """Those that give its rows an order."""
        return [link for link in self.links if link.parent is self and self.target.key and not link.is_temporal]

    @property
    def enum_labels(self) -> dict[str, str]:
        """By oid."""
        return {oid: label for type in self.types.values() for oid, label in type.enum_labels.items()}

    def has_renamed_label(self, earlier: Mapping[str, str]) -> bool:
        """That changes the text of rows which nobody has written."""
        labels = self.enum_labels
        return any(labels.get(oid, label) != label for oid, label in earlier.items())

    def columns_to_null(self, link: Link) -> list[str]:
        """For an orphan. A row without a key could not be mended once its parent arrives, so it waits as a reject."""
        if self.on_orphan != "set_null" or not self.target.key:
            return []
        return [name for name in link.columns if name != self.tenant_column and name not in self.shape.key]

    def query(self, outputs: Iterable[str], *conditions: str) -> str:
        # No alias: the feed's own SQL may name the table.
        return f"SELECT {', '.join(outputs)} FROM {self.relation.sql} WHERE {all_of(self.scope, *conditions)}"

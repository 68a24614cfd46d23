"""Whose rows and which columns a file holds. The ledger keeps these as JSON: add fields only, with defaults.

None stands for what release 0.1.0 did not record.
"""

from pydantic import BaseModel


class TableContents(BaseModel):
    name: list[str] | None = None  # at the source
    tests: list[str] | None = None  # each row has passed all of these
    columns: list[str] = []
    expressions: dict[str, str] | None = None  # by column
    derived: list[str] = []  # the columns that the source lacks
    takes_new_columns: bool = False
    fingerprint: str | None = None  # what release 0.1.0 kept in place of tests and expressions


class Contents(BaseModel):
    value: str | None = None
    source: str | None = None  # its address
    source_identity: str | None = None  # the same under any address; known only of a snapshot
    source_schema: str | None = None  # none also where there is none
    job: str | None = None  # a digest of its settings; empty for the built-in export
    tables: dict[str, TableContents] = {}  # by target
    takes_new_columns: bool = False
    made_for: list[str] | None = None  # the places whose keys it may delete

    def is_of(self, value: str | None, source_schema: str | None) -> bool:
        """Whether its rows were picked by these, as far as is known."""
        return self.value in (None, value) and self.source_schema == source_schema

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
    fingerprint: str | None = None  # what release 0.1.0 kept in place of tests and expressions


class Contents(BaseModel):
    value: str | None = None
    source: str | None = None
    job: str | None = None  # a digest of its settings; empty for the built-in export
    tables: dict[str, TableContents] = {}  # by target
    takes_new_columns: bool = False
    made_for: list[str] | None = None  # the places whose keys it may delete

"""A delivery: what goes to the tenant under one sequence number, and how far it has come."""

import json
from typing import Any, Literal

from pydantic import BaseModel

from etl_feed.engine.model.buckets import bucket_among
from etl_feed.engine.model.manifest import manifest_name
from etl_feed.engine.model.records import Parcel, Part

# From `announced` on, the tenant may have it.
Stage = Literal["queued", "announced", "file_sent", "manifest_sent", "done"]


class Delivery(BaseModel):
    stream_id: int
    sequence: int
    run_id: int
    state: Literal["new", "in_doubt", "delivered", "possibly_received"]  # a new one is not in the ledger yet
    stage: Stage
    file: Parcel
    files_sent: int = 0  # by its present sending; the last file is told by the stage
    manifest: str
    places: list[str] | None = None  # of its present sending; release 0.1.0 did not record them

    @property
    def files(self) -> list[Part]:
        """In the order in which they go."""
        return self.file.parts

    @property
    def manifest_name(self) -> str:
        return manifest_name(self.file.name)

    @property
    def bucket(self) -> str | None:
        return bucket_among(self.places)

    @property
    def manifest_data(self) -> dict[str, Any]:
        data: dict[str, Any] = json.loads(self.manifest)
        return data

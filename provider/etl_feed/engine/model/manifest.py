"""The manifest, which tenants' programs read: keys may be added, but none may change or go."""

import json
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

SUFFIX = ".manifest.json"
VERSION = 1


def manifest_name(file_name: str) -> str:
    return file_name + SUFFIX


class ListedFile(BaseModel):
    model_config = ConfigDict(strict=True)

    name: str
    size: int
    sha256: Annotated[str, Field(pattern="^[0-9a-fA-F]{64}$")]


class ManifestHead(BaseModel):
    """Enough to check a delivery's files and order. It reads the manifests of earlier and later releases."""

    model_config = ConfigDict(strict=True)

    version: int
    feed: str
    tenant: str
    sequence: Annotated[int, Field(ge=1)]
    previous: str | None
    files: Annotated[list[ListedFile], Field(min_length=1)]

    @property
    def name(self) -> str:
        """As it was delivered, which is how its successor names it."""
        return manifest_name(self.files[0].name)


class ManifestWindow(BaseModel):
    start: str | None
    end: str | None
    kind: str | None


class Manifest(ManifestHead):
    """As this release writes it."""

    version: int = VERSION
    window: ManifestWindow
    tables: list[dict[str, Any]]  # from `TableCount.for_tenant`

    def text(self) -> str:
        lists = {"files", "tables"}  # last, for people who read it
        return json.dumps(self.model_dump(exclude=lists) | self.model_dump(include=lists), indent=2) + "\n"

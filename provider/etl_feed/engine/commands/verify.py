"""Checking a folder of received files against their manifests, as a tenant would."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

from pydantic import ValidationError

from etl_feed.engine.commands.progress import Progress, in_order
from etl_feed.engine.model.errors import FeedError
from etl_feed.engine.model.manifest import SUFFIX, VERSION, ListedFile, ManifestHead

MAX_MANIFEST_BYTES = 16_000_000


@dataclass
class Load:
    sequence: int
    file: str


@dataclass
class Chain:
    """One feed's deliveries to one tenant."""

    feed: str
    tenant: str
    load: list[Load] = field(default_factory=list)  # in order, up to the first fault
    held_back: list[Load] = field(default_factory=list)


@dataclass
class Verdict:
    chains: list[Chain] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def verify(folder: Path, after: int | str | None = None) -> Verdict:
    """`after` is the time or sequence of the last file loaded. Subfolders and hidden files are left alone."""
    progress = None if after is None else Progress.parse(str(after))
    try:
        names = {path.name for path in folder.iterdir() if not path.name.startswith(".") and not path.is_dir()}
    except OSError as error:
        raise FeedError(f"Cannot read the folder {folder}: {error.strerror}.") from None
    return _Inspection(folder, names, progress).verdict()


class _Fault(Exception):
    pass


class _Inspection:
    def __init__(self, folder: Path, names: set[str], after: Progress | None) -> None:
        self._folder, self._names, self._after = folder, names, after
        self._verdict = Verdict()
        self._unlisted = {name for name in names if not name.endswith(SUFFIX)}

    def verdict(self) -> Verdict:
        verdict = self._verdict
        manifests = sorted(self._manifests(), key=lambda manifest: (manifest.feed, manifest.tenant, manifest.sequence))
        listed = {file.name for manifest in manifests for file in manifest.files}
        self._unlisted -= listed
        groups = {whom: list(group) for whom, group in groupby(manifests, lambda each: (each.feed, each.tenant))}
        if self._after is not None and len(groups) > 1:
            raise FeedError(f"{self._folder} mixes feeds or tenants, and --after is the position of one. Part them.")
        for (feed, tenant), group in groups.items():
            verdict.chains.append(self._follow(Chain(feed, tenant), self._in_one_format(in_order(group))))
        patterns = set(map(_pattern, listed))
        for name in sorted(self._unlisted):
            if name + SUFFIX in self._names:
                continue  # its manifest's fault is on record
            if f"{name}.pgp" in listed:
                verdict.notes.append(f"{name} is taken to be decrypted from {name}.pgp, and was not checked.")
            elif _pattern(name) in patterns:
                verdict.faults.append(f"{name} has no manifest. It may still be arriving; do not load it without one.")
            else:
                verdict.notes.append(f"{name} is in no manifest, and was not checked.")
        if not manifests and not verdict.faults and self._after is None:
            verdict.faults.append(f"{self._folder} holds no file whose name ends in {SUFFIX}.")
        return verdict

    def _manifests(self) -> Iterator[ManifestHead]:
        for name in sorted(self._names - self._unlisted):
            try:
                yield self._read(name)
            except _Fault as fault:
                self._verdict.faults.append(f"{name} {fault}")

    def _read(self, name: str) -> ManifestHead:
        try:
            with self._inside(name).open("rb") as file:
                text = file.read(MAX_MANIFEST_BYTES + 1)
            if len(text) > MAX_MANIFEST_BYTES:
                raise _Fault(f"is no manifest: it has more than {MAX_MANIFEST_BYTES:,} bytes.")
            manifest = ManifestHead.model_validate_json(text)
        except OSError as error:
            raise _Fault(f"cannot be read: {error.strerror}.") from None
        except ValidationError as error:
            first = error.errors()[0]
            cause = ": ".join(filter(None, [".".join(map(str, first["loc"])), first["msg"]]))
            raise _Fault(f"is damaged ({cause}). Ask for it to be sent again.") from None
        if manifest.version != VERSION:
            raise _Fault(f"has version {manifest.version}. Upgrade airflow-provider-etl-feed to read it.")
        return manifest

    def _in_one_format(self, manifests: list[ManifestHead]) -> list[ManifestHead]:
        """Files in another format than the feed's newest are for another database."""
        usual = [each for each in manifests if not each.one_off] or manifests
        wanted, kept = usual[-1].format, []
        for manifest in manifests:
            if wanted and manifest.format not in (None, wanted):
                name = manifest.files[0].name
                self._verdict.notes.append(f"{name} is for {manifest.format}, not {wanted}, and was not checked.")
            else:
                kept.append(manifest)
        return kept

    def _without_replaced(self, manifests: list[ManifestHead]) -> list[ManifestHead]:
        """If the sender cannot tell whether a delivery arrived, the next covers its rows and takes its place."""
        kept: list[ManifestHead] = []
        for manifest in manifests:
            last = kept[-1] if kept else None
            if last and last.sequence < manifest.sequence and last.previous == manifest.previous != last.name:
                kept.pop()
                self._verdict.notes.append(f"{last.files[0].name} was replaced by {manifest.files[0].name}: skip it.")
            kept.append(manifest)
        return kept

    def _follow(self, chain: Chain, manifests: list[ManifestHead]) -> Chain:
        sequences = {manifest.name: manifest.sequence for manifest in manifests}
        whom, verdict = f"{chain.feed} for {chain.tenant}", self._verdict
        start = self._after.among(manifests) if self._after else None
        if self._after and self._after.sequence and any(manifest.time for manifest in manifests):
            verdict.notes.append(
                f"Files up to sequence {self._after.sequence} pass for loaded, but numbers repeat if the sender "
                "loses its ledger. To be sure, give --after the time of the last file loaded."
            )
        manifests = [manifest for manifest in self._without_replaced(manifests) if not (start and start.has(manifest))]
        position = start  # of a receiver that has loaded all of `chain.load`
        faults: list[str] = []
        for before, manifest in zip([None, *manifests], manifests, strict=False):
            own = [*filter(None, map(self._file_fault, manifest.files))]
            # After a rewind, a file stands in for those before it.
            stands_in = position.can_take(manifest) if position else manifest.after == 0
            if stands_in and not own:
                verdict.notes += [
                    f"{load.file} was replaced by {manifest.files[0].name}: skip it." for load in chain.held_back
                ]
                chain.held_back, faults = [], []
            if stands_in and before:
                self._note_skipped(before, manifest)
            elif before:
                own[:0] = filter(None, [self._link_fault(before, manifest, sequences)])
            else:
                self._note_skipped_at_start(manifest)
                own[:0] = filter(None, [None if stands_in else self._start_fault(manifest, sequences, start)])
            faults += [f"{whom}, sequence {manifest.sequence}: {fault}" for fault in own]
            (chain.held_back if faults else chain.load).extend(Load(manifest.sequence, f.name) for f in manifest.files)
            position = position if faults else Progress(manifest.sequence, manifest.time)
        verdict.faults += faults
        if chain.load and self._after is None and (previous := manifests[0].previous) and manifests[0].after != 0:
            verdict.notes.append(
                f"{whom} starts here at sequence {manifests[0].sequence}. "
                f"The file before it, {previous.removesuffix(SUFFIX)}, must have been loaded: --after checks that."
            )
        return chain

    def _start_fault(self, first: ManifestHead, sequences: dict[str, int], start: Progress | None) -> str | None:
        """Without a position, a folder may start anywhere, but not after a delivery of which a part is here."""
        previous = first.previous
        if start:
            needed, loaded = first.after, start.sequence
            if needed is None:
                needed = min(sequences.get(previous, first.sequence), first.sequence - 1) if previous else 0
                if loaded is not None and needed <= loaded:
                    return None
            if loaded is None or loaded >= needed:
                return f"it comes too early: it follows sequence {needed}. Ask for a resend of what you lack."
            return f"it comes too early. Sequence {loaded + 1} is due: ask for a resend from there."
        if previous in (None, first.name) or not {previous, previous.removesuffix(SUFFIX)} & self._names:
            return None
        return f"it must wait for {previous}, which is missing, damaged or out of order."

    def _link_fault(self, before: ManifestHead, manifest: ManifestHead, sequences: dict[str, int]) -> str | None:
        if before.sequence == manifest.sequence:
            return f"two manifests have this number, for {before.files[0].name} and {manifest.files[0].name}."
        if manifest.previous == before.name:
            self._note_skipped(before, manifest)
            return None
        if manifest.previous is None or manifest.previous in sequences:
            follows = manifest.previous or "no delivery"
            return f"out of order: it follows {follows}, but sequence {before.sequence} is {before.name}."
        return (
            f"there is a gap before it: {manifest.previous} is missing. "
            f"Ask for a resend from sequence {before.sequence + 1}."
        )

    def _note_skipped(self, before: ManifestHead, manifest: ManifestHead) -> None:
        if manifest.sequence <= before.sequence + 1:
            return
        self._verdict.notes.append(
            f"Sequence {manifest.sequence} follows {before.sequence}. That is no gap: it replaces what lay between."
        )
        self._note_replaced(self._unlisted, before.files[0].name, manifest.files[0].name)

    def _note_skipped_at_start(self, first: ManifestHead) -> None:
        """A delivery that was given up may have left some of its parts."""
        if first.after is not None and first.sequence > first.after + 1:
            patterns = {_pattern(file.name) for file in first.files}
            alike = {name for name in self._unlisted if _pattern(name) in patterns}
            self._note_replaced(alike, first.previous or "", first.files[0].name)

    def _note_replaced(self, names: set[str], low: str, high: str) -> None:
        for name in sorted(name for name in names if low < name < high):
            self._unlisted.remove(name)
            self._verdict.notes.append(f"{name} has no manifest, and was replaced by {high}: skip it.")

    def _file_fault(self, listed: ListedFile) -> str | None:
        try:
            path = self._inside(listed.name)
            if (size := path.stat().st_size) != listed.size:
                raise _Fault(f"has {size:,} bytes, and its manifest says {listed.size:,}.")
            with path.open("rb") as content:
                if hashlib.file_digest(content, "sha256").hexdigest() != listed.sha256.lower():
                    raise _Fault("differs from its checksum.")
        except OSError as error:
            return f"{listed.name} cannot be read: {error.strerror}."
        except _Fault as fault:
            return f"{listed.name} {fault}"
        return None

    def _inside(self, name: str) -> Path:
        if re.search(r"[/\\\x00-\x1f]", name) or name in ("", ".", ".."):
            raise _Fault("is not a bare file name.")
        if name not in self._names:
            raise _Fault("is missing.")
        path = self._folder / name
        if not path.is_file() or path.resolve().parent != self._folder.resolve():
            raise _Fault("is not a plain file of this folder.")
        return path


def _pattern(name: str) -> str:
    """What the names of one feed's files have in common."""
    return re.sub(r"\d+", "0", name)

"""Copying a file out of the export folder. Like every way out, it needs a passed scan and a matching checksum."""

import hashlib
import os
import secrets
from contextlib import ExitStack
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import IO

from etl_feed.engine.database import BLOCK_SIZE, Database
from etl_feed.engine.feed import TenantFeed
from etl_feed.engine.ledger import deliveries
from etl_feed.engine.ledger.runs import Run, find_stream, get_run, newest_export, note_downloaded
from etl_feed.engine.model.cancellation import Cancellation
from etl_feed.engine.model.delivery import Delivery
from etl_feed.engine.model.errors import PermanentError, raise_all
from etl_feed.engine.model.records import Parcel, StoredFile
from etl_feed.engine.parcel.files import host_name, locate, open_private
from etl_feed.engine.run.apart import mix_ups
from etl_feed.engine.run.guards import Withheld, why_kept_back
from etl_feed.engine.run.work import Access


@dataclass(frozen=True)
class Download:
    file: Path  # the first
    sha256: str
    files: list[Path]
    manifest: Path | None  # none, like the sequence, for an export that was never delivered
    sequence: int | None


def download(ledger: Database, access: Access, sequence: int | None, folder: Path) -> Download:
    """Without a sequence, the newest export."""
    feed, stop = access.feed, access.cancellation
    stream_id = find_stream(ledger, feed.feed, feed.tenant)
    delivery: Delivery | None
    if sequence is None:
        run, file, delivery = _newest(ledger, stream_id, feed)
    else:
        delivery = _numbered(ledger, stream_id, feed, sequence)
        run, file = get_run(ledger, delivery.run_id), delivery.file
    for part in file.parts:
        if not locate(part).is_file():
            raise PermanentError(f"{part.path} is not on {host_name()}. Run this where the feed's export_location is.")
    raise_all(mix_ups(access, ledger))
    if why := why_kept_back(access, ledger, run, file):
        raise Withheld(file, why, was_delivered=run.delivered_at is not None)
    targets = [folder / part.name for part in file.parts]
    manifest = folder / delivery.manifest_name if delivery else None
    for path in filter(None, (*targets, manifest)):
        _require_free(path)
    if not delivery:
        note_downloaded(ledger, run)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with ExitStack() as undo:  # some of the parts are of no use, and would be in the way of a second try
            for part, target in zip(file.parts, targets, strict=True):
                with locate(part).open("rb") as content:
                    _copy(content, target, stop, part)
                undo.callback(target.unlink)
            if delivery and manifest:
                _copy(BytesIO(delivery.manifest.encode()), manifest, stop)
            undo.pop_all()
    except OSError as error:
        raise PermanentError(f"Cannot copy {file.path} to {folder}: {error.strerror}.") from None
    return Download(targets[0], file.sha256, targets, manifest, delivery.sequence if delivery else None)


def _numbered(ledger: Database, stream_id: int | None, feed: TenantFeed, sequence: int) -> Delivery:
    """Only a file that passed its scan gets a sequence."""
    if delivery := deliveries.numbered(ledger, stream_id, sequence):
        if delivery.state == "possibly_received":
            raise PermanentError(f"The file of sequence {sequence} was lost. The delivery after it covers its rows.")
        return delivery
    latest = deliveries.next_sequence(ledger, stream_id) - 1 if stream_id else 0
    if sequence <= latest:
        raise PermanentError(f"Sequence {sequence} was pruned. After `rewind --all`, the next run sends its rows.")
    have = f"has had sequences 1 to {latest}" if latest else "has had no delivery"
    raise PermanentError(f"There is no sequence {sequence}: tenant {feed.tenant} {have}.")


def _newest(ledger: Database, stream_id: int | None, feed: TenantFeed) -> tuple[Run, Parcel, Delivery | None]:
    if run := newest_export(ledger, stream_id):
        for delivery in reversed(deliveries.of_run(ledger, run)):
            if delivery.state != "possibly_received":
                return run, delivery.file, delivery
        return run, _undelivered(run, feed), None
    raise PermanentError(f"Tenant {feed.tenant} has no export yet. Make one with `run`.")


def _undelivered(run: Run, feed: TenantFeed) -> Parcel:
    assert run.export
    assert run.export.file
    if run.scan_passed is None:
        fault = "has not been scanned"
    elif not run.scan_passed:
        fault = "failed its scan"
    elif feed.pgp_public_key and not (run.parcel and run.parcel.name.endswith(".pgp")):
        fault = "has not been encrypted"
    else:
        return run.parcel or run.export.file
    raise PermanentError(
        f"The newest export, {run.export.file.name} of run {run.id}, {fault}, so it may not leave. "
        "Run the feed again, or name an earlier delivery with --sequence."
    )


def _copy(content: IO[bytes], target: Path, stop: Cancellation, original: StoredFile | None = None) -> None:
    """The bytes are checked as they are copied, and get their name only afterwards."""
    partial = target.with_name(f".etl-feed-{secrets.token_hex(8)}.part")
    digest = hashlib.sha256()
    try:
        with open_private(partial) as copy:
            while block := content.read(BLOCK_SIZE):
                stop.check()
                digest.update(block)
                copy.write(block)
            copy.flush()
            os.fsync(copy.fileno())
        if original and digest.hexdigest() != original.sha256:
            raise PermanentError(
                f"{original.path} differs from the ledger's checksum, so it may not leave. "
                "Restore it, or use `rewind --all` to have the next run send its rows."
            )
        _require_free(target)
        partial.rename(target)
    finally:
        partial.unlink(missing_ok=True)


def _require_free(path: Path) -> None:
    if os.path.lexists(path):
        raise PermanentError(f"{path} exists, and is left as it is. Move it away, or choose another folder with --to.")

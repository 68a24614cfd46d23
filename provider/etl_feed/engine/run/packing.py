"""Between export and delivery: the scan, and then zipping and encrypting."""

from etl_feed.engine.database import BLOCK_SIZE
from etl_feed.engine.model.errors import PermanentError
from etl_feed.engine.model.records import Export, Parcel, Part, StoredFile
from etl_feed.engine.parcel.archive import packed_output
from etl_feed.engine.parcel.files import NewFile, host_name, is_intact, is_whole, locate
from etl_feed.engine.run import runlog
from etl_feed.engine.run.guards import why_unprotected
from etl_feed.engine.run.work import Work

_WAY_OUT = "Nothing was sent. Run it again, or clear its task `generate`."


def scan(work: Work) -> None:
    export = _finished_export(work)
    try:
        for part in export.file.parts if export.file else ():
            _require_intact(export, part)
        if work.feed.scan_log:
            try:
                runlog.scan(work.log.path, work.feed.keywords)
            except PermanentError as finding:
                raise PermanentError(f"{finding} {_WAY_OUT}") from None
    except PermanentError:
        work.session.update(scan_passed=False)
        raise
    work.log.info("Scan passed")
    work.session.update(scan_passed=True)


def pack(work: Work) -> None:
    """The built-in export zips as it writes, which leaves only other jobs' files, and encryption, to do here."""
    export, feed, earlier = scanned_export(work), work.feed, work.session.run.parcel
    if export.file is None or not needs_packing(work, export):
        return
    if earlier and is_whole(earlier) and not why_unprotected(feed, earlier):
        return
    parcel = Parcel.of([_pack_part(work, export, part) for part in export.file.parts])
    work.log.info(f"Packed as {parcel}, {parcel.total_size:,} bytes")
    work.session.update(parcel=parcel)


def added_by_packing(work: Work) -> int:
    """The most by which a part of the built-in export grows before it leaves."""
    feed = work.feed
    if not (feed.max_file_size and feed.pgp_public_key):
        return 0
    from etl_feed.engine.parcel.encryption import most_added

    return most_added(feed.max_file_size, feed.pgp_public_key, work.signing_key())


def needs_packing(work: Work, export: Export) -> bool:
    return bool(work.feed.pgp_public_key) or (work.feed.zip and not export.zipped)


def scanned_export(work: Work) -> Export:
    export = _finished_export(work)
    if work.session.run.scan_passed is None:
        raise PermanentError("The file has not been scanned, so it may not leave. Run the step scan_log first.")
    if not work.session.run.scan_passed:
        raise PermanentError(f"The file failed its scan. {_WAY_OUT}")
    return export


def missing_file(export: Export, file: StoredFile) -> PermanentError:
    where = "this worker" if export.host == host_name() else f"{host_name()}; it was written on {export.host}"
    return PermanentError(
        f"{file.path} is not on {where}. With `layout: steps`, export_location must be a folder that all workers "
        f"share; without one, set `layout: compact`. {_WAY_OUT}"
    )


def _finished_export(work: Work) -> Export:
    run = work.session.run
    if run.export is None and run.job_file:
        raise PermanentError("No step has seen the job end well. An EtlDoneSensor must pass between generate and here.")
    if run.export is None:
        raise PermanentError(f"This run has no finished export. {_WAY_OUT}")
    return run.export


def _require_intact(export: Export, file: StoredFile) -> None:
    if not locate(file).exists():
        raise missing_file(export, file)
    if not is_intact(file):
        raise PermanentError(f"{file.path} differs from the ledger's checksum: it changed after the export. {_WAY_OUT}")


def _pack_part(work: Work, export: Export, part: Part) -> Part:
    feed = work.feed
    packed: StoredFile = part
    if feed.zip and not export.zipped:
        packed = _zip(work, export, packed)
    if feed.pgp_public_key:
        packed = _encrypt(work, export, packed, feed.pgp_public_key)
    if feed.max_file_size and packed.size > feed.max_file_size:
        raise PermanentError(f"{packed.name} is over max_file_size: the feed has changed since the export. {_WAY_OUT}")
    return part.model_copy(update=dict(packed))


def _zip(work: Work, export: Export, plain: StoredFile) -> StoredFile:
    if not locate(plain).exists():
        raise missing_file(export, plain)
    with NewFile(work.folders.work_file("zip")) as file:
        with packed_output(file, plain.name) as output, locate(plain).open("rb") as content:
            output.write(b"")
            while block := content.read(BLOCK_SIZE):
                work.cancellation.check()
                output.write(block)
        _require_intact(export, plain)
        return file.keep_as(work.folders.file(plain.name, zipped=True))


def _encrypt(work: Work, export: Export, clear: StoredFile, public_key: str) -> StoredFile:
    from etl_feed.engine.parcel.encryption import encrypt

    if not locate(clear).exists():
        raise missing_file(export, clear)
    with NewFile(work.folders.work_file("pgp")) as file:
        encrypt(locate(clear), file.write, public_key, work.signing_key(), work.cancellation)
        _require_intact(export, clear)
        return file.keep_as(work.folders.file(f"{clear.name}.pgp"))

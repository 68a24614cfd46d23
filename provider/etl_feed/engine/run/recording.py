"""Putting a step, and how it ended, into the ledger and the log."""

import errno
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from etl_feed.engine.ledger import audit
from etl_feed.engine.ledger.runs import update_run
from etl_feed.engine.ledger.session import Session
from etl_feed.engine.model.errors import ClaimBusy, EtlFeedError
from etl_feed.engine.parcel.files import host_name
from etl_feed.engine.run.runlog import RunLog


@contextmanager
def recorded_step(
    session: Session, name: str, notes: list[str], log: Callable[[], RunLog] | None = None
) -> Iterator[None]:
    """`notes` are read when the step ends."""
    run_id = session.run.id
    try:
        notes.clear()
        with session.fenced() as ledger:
            audit.fail_unfinished(ledger, run_id, "Its process died, and a retry took over.")
            fresh = {"step_failed": False, "error_code": None, "remedy": None}
            update_run(ledger, run_id, step=name, message=f"At step {name}.", **fresh)
            row = audit.start(ledger, run_id, "step", name)
        try:
            session.cancellation.check()
            yield
        except ClaimBusy as busy:
            audit.finish(session.ledger, row, message=str(busy))
            session.update(message=f"Waiting. {busy}")
            raise
        audit.finish(session.ledger, row, message=" ".join(dict.fromkeys(notes)) or None)
    except ClaimBusy:
        raise
    except OSError as error:
        explained = _explain(error)
        _record_failure(session, name, explained, log)
        raise explained from error
    except BaseException as error:
        _record_failure(session, name, error, log)
        raise


def record_barred_step(session: Session, name: str, error: EtlFeedError) -> None:
    """For a step that may not even begin."""
    audit.start(session.ledger, session.run.id, "step", name)
    _record_failure(session, name, error, None)


def describe(error: BaseException) -> str:
    return str(error) if isinstance(error, EtlFeedError) else f"{type(error).__name__}: {error}".rstrip(": ")


def _explain(error: OSError) -> EtlFeedError:
    full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    way_out = "Free some space in export_location" if full else "Check export_location and its permissions"
    return EtlFeedError(f"A local file failed on {host_name()}: {error}. {way_out}; no row is lost meanwhile.")


def _record_failure(session: Session, step: str, error: BaseException, log: Callable[[], RunLog] | None) -> None:
    message = describe(error)
    if log:
        log().note(f"Step {step} failed: {message}", logging.ERROR)
    still_ours = True
    with suppress(EtlFeedError):  # the ledger may be what failed; the next run then finds this one dead
        if still_ours := session.recover():
            with session.fenced() as ledger:
                audit.fail_unfinished(ledger, session.run.id, message)
                update_run(ledger, session.run.id, step=step, step_failed=True, message=message)
                if isinstance(error, EtlFeedError):
                    update_run(ledger, session.run.id, error_code=error.code, remedy=error.remedy)
    if not still_ours and isinstance(error, EtlFeedError):  # a take-over first shows as a broken connection
        raise session.lost() from error

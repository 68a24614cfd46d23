"""From a feed's `job:` setting to the job."""

import pkgutil
from typing import TYPE_CHECKING

from etl_feed.engine.jobs.base import EtlJob
from etl_feed.engine.jobs.command import CommandJob
from etl_feed.engine.model.errors import PermanentError

if TYPE_CHECKING:
    from etl_feed.engine.feed import Job


def job_for(settings: "Job") -> EtlJob:
    """A new job, whose `context` is still to be set."""
    path = settings.class_path
    if path is None:
        return CommandJob(settings.command or "", settings.ssh_conn_id, settings.env)
    try:
        found = pkgutil.resolve_name(path)
    except Exception as error:  # importing runs the user's code
        raise PermanentError(
            f"Cannot import the job class {path}: {error!r}. Correct `class`, or install its package on every "
            "worker and triggerer."
        ) from error
    if not (isinstance(found, type) and issubclass(found, EtlJob)):
        raise PermanentError(f"{path} is not a subclass of etl_feed.EtlJob. Correct `class`.")
    try:
        return found(**settings.arguments)
    except Exception as error:
        raise PermanentError(f"Cannot make the job {path}: {error!r}. Correct `arguments`, or the class.") from error

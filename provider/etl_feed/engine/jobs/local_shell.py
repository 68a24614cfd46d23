"""Running a script on this host, as `RemoteShell` does on another."""

import os
import subprocess
from collections.abc import Callable

from etl_feed.engine.model.errors import EtlFeedError

# All else is left out, since a worker's environment holds Airflow's connections and keys.
INHERITED_VARIABLES = ("HOME", "LANG", "LC_ALL", "LC_CTYPE", "LOGNAME", "PATH", "TMPDIR", "TZ", "USER")


class LocalShell:
    def run(self, script: str, write: Callable[[bytes], object]) -> None:
        ended = subprocess.run(
            ["/bin/sh", "-s"],
            input=os.fsencode(script),
            capture_output=True,
            env={name: os.environ[name] for name in INHERITED_VARIABLES if name in os.environ},
            start_new_session=True,  # killing the worker's process group must not cut a submit short
        )
        if ended.returncode:
            said = ended.stderr.decode(errors="replace").strip() or f"exit status {ended.returncode}"
            raise EtlFeedError(
                f"Cannot manage the job on {os.uname().nodename}: {said}. Check the disk and its rights."
            )
        write(ended.stdout)

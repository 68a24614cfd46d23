"""A command as a job, on this host or over SSH."""

import os
import re
import shlex
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from datetime import timedelta
from importlib import resources
from pathlib import Path

from etl_feed.engine.jobs.attempt import Attempt
from etl_feed.engine.jobs.base import DetachedJob, JobResult, JobStatus
from etl_feed.engine.jobs.local_shell import LocalShell
from etl_feed.engine.model.cancellation import Cancellation
from etl_feed.engine.model.connections import RemoteShell
from etl_feed.engine.model.errors import EtlFeedError, PermanentError

SSH_TIMEOUT = timedelta(minutes=2)
SSH_POLL_SECONDS = 3


class CommandJob(DetachedJob):
    """Runs a command, detached, so that it outlives the worker. Its host must be Linux with `flock` and `setsid`.

    The command starts in the home folder, with `env`, a few basic variables such as PATH and HOME (none of
    Airflow's), and these, each empty where it does not apply:

    - ETL_OUTPUT_FILE: the file to write.
    - ETL_LOG_FILE: the log, to append to. Standard output and standard error go there too.
    - ETL_COUNTS_FILE: may be given lines such as `rows_read=10`, for rows_read, rows_written, rows_succeeded and
      rows_failed.
    - ETL_WINDOW_START, ETL_WINDOW_END (ISO 8601 with an offset) and ETL_WINDOW_KIND.
    - ETL_FEED, ETL_TENANT, ETL_TENANT_VALUE, and ETL_JOB_KEY, which is the same for every retry.

    Exit status 0 is success. Processes that the command leaves in the background are ended. An attempt that follows
    a failed one starts with no output file and an empty log.

    :param command: a line for `/bin/sh`, or a program and its arguments.
    :param ssh_conn_id: run it over this SSH connection. The output and the log are then fetched from there.
    :param env: more environment variables.
    """

    template_fields: Sequence[str] = ("command", "env")  # for EtlJobOperator

    def __init__(
        self, command: str | Sequence[str], ssh_conn_id: str | None = None, env: Mapping[str, str] | None = None
    ) -> None:
        self.command = command
        self.ssh_conn_id = ssh_conn_id
        self.env = dict(env or {})
        if not (command.strip() if isinstance(command, str) else command):
            raise PermanentError("The job's `command` is empty.")
        for name in self.env:
            if not re.fullmatch("[A-Za-z_][A-Za-z0-9_]*", name):
                raise PermanentError(f"{name!r} in the job's `env` is not the name of an environment variable.")
        if ssh_conn_id:
            self.poll_seconds = SSH_POLL_SECONDS

    def submit(self) -> None:
        """Start the command, unless it is running, or has ended well and its output still exists."""
        output = self.context.output_file
        collected = "yes" if output and output.exists() else "no"
        supervisor = self._script(f"run_command() {{\n{self._command_script()}\n}}\nsupervise")
        with self._shell() as shell:
            self._call(shell, f"submit {_quote(supervisor)} {collected}")

    def poll(self) -> JobResult | None:
        with self._shell() as shell:
            attempt = Attempt.parse(self._call(shell, "poll"))
        return attempt.result(quote_log=self.context.log_file is None) if attempt else None

    def collect(self) -> None:
        wanted = {"log": self.context.log_file, "output": self.context.output_file}
        targets = {name: path for name, path in wanted.items() if path}
        if not (self.ssh_conn_id and targets):
            return
        with self._shell() as shell:
            attempt = Attempt.parse(self._call(shell, "poll"))
            if attempt is None or (result := attempt.result(quote_log=False)).status == JobStatus.RUNNING:
                return
            for name, path in targets.items():
                if (name == "log" or not result.error_code) and self._call(shell, f'[ ! -e "${name}" ] || echo there'):
                    self._fetch(shell, name, path)
            fetched = " ".join(f'"${name}"' for name in targets)
            self._call(shell, f"release {_quote(attempt.started)} {fetched}")

    def cancel(self) -> None:
        """SIGTERM to the command's process group, and SIGKILL five seconds later."""
        with self._shell(Cancellation()) as shell:  # the context's own has usually fired by now
            self._call(shell, "cancel")

    def _shell(self, cancellation: Cancellation | None = None) -> AbstractContextManager[RemoteShell]:
        if not self.ssh_conn_id:
            return nullcontext(LocalShell())
        server = self.context.connections.server(self.ssh_conn_id)
        return server.shell(SSH_TIMEOUT, cancellation or self.context.cancellation)

    def _call(self, shell: RemoteShell, call: str) -> bytes:
        answer = bytearray()
        shell.run(self._script(call), answer.extend)
        return bytes(answer)

    def _fetch(self, shell: RemoteShell, name: str, path: Path) -> None:
        try:
            with tempfile.TemporaryDirectory(dir=path.parent, prefix=".fetch-") as folder:
                part = Path(folder, name)
                part.touch(0o660)
                with part.open("wb") as file:
                    shell.run(self._script(f'cat "${name}"'), file.write)
                    file.flush()
                    os.fsync(file.fileno())  # the host's copy is removed next
                part.replace(path)
        except OSError as error:
            raise EtlFeedError(f"Cannot write the job's {name} to {path}: {error.strerror}.") from None

    def _script(self, call: str) -> str:
        functions = resources.files("etl_feed.engine.jobs").joinpath("command.sh").read_text(encoding="utf-8")
        return f"set -e\n{self._places()}\n{functions}\nmain() {{\n{call}\n}}\nmain\n"

    def _places(self) -> str:
        """Sets $state, $output and $log. Beside a feed's files, the state is seen by every worker that sees those."""
        key, output, log = self.context.key, self.context.output_file, self.context.log_file
        if not re.fullmatch(r"[^/.\n][^/\n]*", key):
            raise PermanentError(f"The job key {key!r} cannot serve as a file name.")
        beside = None if self.ssh_conn_id else log or output
        if beside:
            lines = ["umask 007", f"state={_quote(beside.absolute().parent / '.jobs' / key)}"]
        else:
            lines = ["umask 077", f'state="${{HOME:-$(echo ~"$(id -un)")}}"/.local/state/etl-feed/jobs/{_quote(key)}']
        for name, path in ("output", output), ("log", log):
            # Tools choose their format by the file's extension, so the name stays the same on an SSH host.
            inside = f'"$state"/{name}/{_quote(path.name if path else name)}'
            lines.append(f"{name}={_quote(path.absolute()) if beside and path else inside}")
        return "\n".join(lines)

    def _command_script(self) -> str:
        context = self.context
        variables = self.env | {
            "ETL_JOB_KEY": context.key,
            "ETL_FEED": context.feed,
            "ETL_TENANT": context.tenant,
            "ETL_TENANT_VALUE": context.tenant_value,
            "ETL_WINDOW_START": context.window_start and context.window_start.isoformat(),
            "ETL_WINDOW_END": context.window_end and context.window_end.isoformat(),
            "ETL_WINDOW_KIND": context.window_kind,
        }
        arguments = ["/bin/sh", "-c", self.command] if isinstance(self.command, str) else self.command
        exports = " ".join(f"{name}={_quote('' if value is None else value)}" for name, value in variables.items())
        files = 'ETL_OUTPUT_FILE="$output" ETL_LOG_FILE="$log" ETL_COUNTS_FILE="$state/counts"'
        return f"export {exports} {files}\nexec {' '.join(map(_quote, arguments))}"


def _quote(value: object) -> str:
    if "\0" in str(value):
        raise PermanentError("A job's command and environment cannot hold a NUL character.")
    return shlex.quote(str(value))

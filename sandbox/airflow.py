"""A real Airflow on loopback: API server, scheduler with LocalExecutor, DAG processor and triggerer."""

import base64
import json
import os
import secrets
import shlex
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

import httpx

from sandbox import folders
from sandbox.postgres import Database
from sandbox.processes import Daemon, Server, free_port, is_listening, run, wait_until

# Log servers listen on every interface, and the API server can read the logs from disk.
_COMPONENTS = {
    "api-server": ["api-server"],
    "scheduler": ["scheduler", "--skip-serve-logs"],
    "dag-processor": ["dag-processor"],
    "triggerer": ["triggerer", "--skip-serve-logs"],
}


class Airflow(Server):
    """`cli` works once the database is migrated; the rest needs `start` or a `with` block.

    :param metadata: an empty database, or a copy of one that `migrate` has filled.
    :param connections: values for AIRFLOW_CONN_* variables, by connection id.
    :param env: variables to add or replace. The attribute `env` may be changed until a process is started.
    :param python: the interpreter of the environment that holds Airflow.
    """

    user = "admin"

    def __init__(
        self,
        metadata: Database,
        dags_folder: Path,
        *,
        connections: Mapping[str, str] | None = None,
        env: Mapping[str, str] | None = None,
        python: str | Path = sys.executable,
    ) -> None:
        self.metadata = metadata
        self.port = free_port()
        self.url = f"http://{self.host}:{self.port}"
        self.home = folders.scratch("airflow")
        self.password = secrets.token_urlsafe(9)
        self.daemons: dict[str, Daemon] = {}
        self._command = [python, "-m", "airflow"]
        self.env = {
            **{name: value for name, value in os.environ.items() if not name.startswith("AIRFLOW")},
            "PYTHONDONTWRITEBYTECODE": "",  # without cached bytecode, every task starts seconds later
            "AIRFLOW_HOME": str(self.home),
            **{f"AIRFLOW__{name}": str(value) for name, value in self._settings(dags_folder).items()},
            **{f"AIRFLOW_CONN_{name.upper()}": value for name, value in (connections or {}).items()},
            **(env or {}),
        }

    def _settings(self, dags_folder: Path) -> dict[str, object]:
        return {
            "CORE__DAGS_FOLDER": dags_folder,
            "CORE__EXECUTOR": "LocalExecutor",
            "CORE__PARALLELISM": 4,
            "CORE__LOAD_EXAMPLES": False,
            "CORE__EXECUTION_API_SERVER_URL": f"{self.url}/execution/",
            "CORE__FERNET_KEY": base64.urlsafe_b64encode(secrets.token_bytes(32)).decode(),
            "CORE__SIMPLE_AUTH_MANAGER_USERS": f"{self.user}:admin",
            "CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": self.home / "passwords.json",
            "CORE__DAGBAG_IMPORT_TIMEOUT": 120,
            "CORE__MIN_SERIALIZED_DAG_UPDATE_INTERVAL": 0,
            "DATABASE__SQL_ALCHEMY_CONN": self.metadata.uri.replace("postgresql:", "postgresql+psycopg2:", 1),
            "API__HOST": self.host,
            "API__PORT": self.port,
            "API__BASE_URL": self.url,
            "API__SECRET_KEY": secrets.token_hex(32),
            "API_AUTH__JWT_SECRET": secrets.token_hex(32),
            "SCHEDULER__SCHEDULER_IDLE_SLEEP_TIME": 0.2,
            "DAG_PROCESSOR__PARSING_PROCESSES": 1,
            "DAG_PROCESSOR__DAG_FILE_PROCESSOR_TIMEOUT": 180,
            "DAG_PROCESSOR__REFRESH_INTERVAL": 5,  # new files show soon
            "DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL": 300,  # unchanged ones cost nothing
            "WORKERS__EXECUTION_API_TIMEOUT": 60,
            "LOGGING__COLORED_CONSOLE_LOG": False,
        }

    def migrate(self) -> None:
        """Create Airflow's tables, unless the database has them."""
        if self.metadata.query("SELECT to_regclass('alembic_version')") == [(None,)]:
            self.cli("db", "migrate")

    def start(self) -> None:
        self.migrate()
        # A user that the caller has added through `env` gets the same password.
        users = [entry.split(":")[0] for entry in self.env["AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS"].split(",")]
        (self.home / "passwords.json").write_text(json.dumps(dict.fromkeys(users, self.password)))
        for name, arguments in _COMPONENTS.items():
            self.spawn(name, *arguments)
        self.daemons["api-server"].wait_until_ready(lambda: is_listening(self.port))
        self._client = httpx.Client(base_url=self.url, timeout=120, trust_env=False)
        login = self._client.post("/auth/token", json={"username": self.user, "password": self.password})
        self.token = login.raise_for_status().json()["access_token"]
        self._client.headers["Authorization"] = f"Bearer {self.token}"

    def stop(self) -> None:
        while self.daemons:
            self.daemons.popitem()[1].stop()

    def spawn(
        self, name: str, *arguments: str, env: Mapping[str, str] | None = None, cwd: Path | None = None
    ) -> Daemon:
        """Run `airflow ARGUMENTS` in the background until `stop`, with its output in `<home>/<name>.log`."""
        self.daemons[name] = Daemon(
            [*self._command, *arguments],
            self.home / f"{name}.log",
            stop_signal=signal.SIGKILL,  # Airflow's processes keep nothing that an orderly end would save
            env={**self.env, **(env or {})},
            cwd=cwd or self.home,
        )
        return self.daemons[name]

    def cli(self, *arguments: object, check: bool = True) -> subprocess.CompletedProcess[str]:
        return run([*self._command, *arguments], check=check, env=self.env, cwd=self.home)

    def write_shell_profile(self) -> Path:
        """A file that, once sourced, points a shell's `airflow` command at this installation."""
        changed = {name: value for name, value in self.env.items() if os.environ.get(name) != value}
        lines = [f"export {name}={shlex.quote(value)}\n" for name, value in changed.items()]
        programs = shlex.quote(str(Path(self._command[0]).parent))
        profile = self.home / "profile.sh"
        profile.write_text("".join(lines) + f'export PATH={programs}:"$PATH"\n')
        return profile

    def api(self, method: str, path: str, **options: Any) -> Any:
        """Call the REST API, such as `api("GET", "/dags")`, and return its answer. `options` go to httpx."""
        response = self._client.request(method, f"/api/v2{path}", **options)
        if response.is_error:
            raise RuntimeError(f"{method} {path} gave {response.status_code}: {response.text}")
        return response.json() if response.content else None

    def wait_for_dag(self, dag_id: str) -> None:
        """Wait until the DAG is parsed. The error on a timeout shows the import errors."""
        parsed = "SELECT 1 FROM serialized_dag WHERE dag_id = %s"
        try:
            self.wait_until(lambda: self.metadata.query(parsed, [dag_id]), dag_id, "to be parsed")
        except TimeoutError as error:
            error.add_note("\n".join(trace for (trace,) in self.metadata.query("SELECT stacktrace FROM import_error")))
            raise

    def unpause(self, dag_id: str) -> None:
        """A DAG with a schedule then starts the run of its latest interval."""
        self.wait_for_dag(dag_id)
        self.api("PATCH", f"/dags/{dag_id}", json={"is_paused": False})

    def trigger(self, dag_id: str, conf: Mapping[str, object] | None = None, logical_date: str | None = None) -> str:
        """Unpause the DAG, start a manual run, and return its id."""
        self.unpause(dag_id)
        body = {"conf": conf or {}, "logical_date": logical_date}
        return str(self.api("POST", f"/dags/{dag_id}/dagRuns", json=body)["dag_run_id"])

    def runs(self, dag_id: str) -> dict[str, str]:
        """The state of each run by its id, oldest first."""
        return dict(self.metadata.query("SELECT run_id, state FROM dag_run WHERE dag_id = %s ORDER BY id", [dag_id]))

    def first_run(self, dag_id: str) -> str:
        """Wait until the DAG has a run, such as the one that its schedule starts, and return its id."""
        self.wait_until(lambda: self.runs(dag_id), dag_id, "to have a run")
        return next(iter(self.runs(dag_id)))

    def wait_for_run(self, dag_id: str, run_id: str) -> str:
        """Wait for a run's end, and return `success` or `failed`."""
        try:
            self.wait_until(lambda: self.runs(dag_id).get(run_id) in ("success", "failed"), dag_id, f"to end {run_id}")
        except TimeoutError as error:
            error.add_note(f"Its tasks: {self.task_states(dag_id, run_id)}")
            raise
        return self.runs(dag_id)[run_id]

    def task_states(self, dag_id: str, run_id: str) -> dict[str, str | None]:
        """An instance of a mapped task goes by `task[label]`."""
        label = "'[' || coalesce(rendered_map_index, map_index::text) || ']'"
        states = f"""SELECT task_id || CASE WHEN map_index < 0 THEN '' ELSE {label} END, state
                     FROM task_instance WHERE dag_id = %s AND run_id = %s ORDER BY start_date"""
        return dict(self.metadata.query(states, [dag_id, run_id]))

    def task_log(self, dag_id: str, run_id: str, task_id: str) -> str:
        """The log of all a task's attempts, a JSON object a line."""
        folder = self.home / "logs" / f"dag_id={dag_id}" / f"run_id={run_id}" / f"task_id={task_id}"
        return "".join(path.read_text() for path in sorted(folder.rglob("*.log")))

    def run_url(self, dag_id: str, run_id: str) -> str:
        return f"{self.url}/dags/{dag_id}/runs/{quote(run_id, safe='')}"

    def wait_until(self, condition: Callable[[], object], dag_id: str, what: str) -> None:
        """Wait for as long as the DAG's tasks move on: a run may stand behind any number of others."""
        tasks = "SELECT state, count(*) FROM task_instance WHERE dag_id = %s GROUP BY 1 ORDER BY 1"

        def checked() -> object:
            for name in _COMPONENTS.keys() & self.daemons.keys():
                self.daemons[name].require_alive()
            return condition()

        wait_until(
            checked, f"the DAG {dag_id} {what}", interval=0.3, progress=lambda: self.metadata.query(tasks, [dag_id])
        )

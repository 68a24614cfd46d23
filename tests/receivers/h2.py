"""H2, a Java database whose compatibility modes run the row statements of the commercial dialects."""

import subprocess
from pathlib import Path

from sandbox import packages, tools
from sandbox.processes import Server
from tests.receivers.base import LoadError


class H2(Server):
    """One session at a time, in a JVM that ends when its input does. Nothing commits by itself."""

    def start(self):
        jar = packages.debian("libh2-java") / "usr/share/java/h2.jar"
        options = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xss16m", "-Duser.timezone=UTC", "-cp", jar]
        command = [tools.program("java", "java"), *options, Path(__file__).with_name("H2Session.java")]
        self._jvm = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def stop(self):
        self._jvm.communicate()

    def connect(self, database, mode):
        """End the last session, which rolls it back, and begin one in this in-memory database."""
        self.run(f"jdbc:h2:mem:{database};MODE={mode};DB_CLOSE_DELAY=-1")

    def run(self, statement):
        """The statement's rows, as dicts of text. `changed` then has the number of rows that it changed."""
        print(statement.encode().hex(), file=self._jvm.stdin, flush=True)
        rows = []
        while True:
            kind, *fields = self._jvm.stdout.readline().split()
            if kind == "done":
                self.changed = int(fields[0])
                return rows
            if kind == "error":
                raise LoadError(_text(fields[0])[:1500])
            rows.append(dict(map(_text, field.split("=")) for field in fields))


def _text(field):
    return None if field == "null" else bytes.fromhex(field).decode()

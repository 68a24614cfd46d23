"""A tenant who watches its folder, loads each file with psql as it appears, and judges what it gets."""

import hashlib
import io
import json
import re
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

from tests.chaos.source import SCHEMA, TENANTS

MANIFEST, TEMPORARY = ".manifest.json", ".part"
_LOOK_EVERY_SECONDS = 0.02
_STATE = """
    SELECT ARRAY(SELECT what FROM imbalance WHERE NOT (needs_live_run AND %(backfill)s)),
           ARRAY(SELECT commits FROM tally ORDER BY writer),
           ARRAY(SELECT tenant_id FROM report UNION SELECT tenant_id FROM journal UNION SELECT tenant_id FROM tally
                 UNION SELECT tenant_id FROM chip UNION SELECT tenant_id FROM receipt)
"""
_PART = re.compile(r"\.\d{4}\.txt$")
_RECEIPT = re.compile(r"receipt-[0-9a-f]{32}")


class Receiver:
    def __init__(self, tenant, inbox, database, random, record):
        self.tenant, self.inbox, self.database = tenant, inbox, database
        self._random, self._record = random, record
        self._lock = threading.Lock()
        self._loader = ThreadPoolExecutor(1)
        self._loads = []
        self._present = {}  # the final names in the folder, each with its inode, size and time of change
        self._digests = {}  # of all that ever arrived
        self._newest, self._sequence, self._commits = None, 0, []
        self._receipts = {}  # of each loaded file
        self._confirmed = set()  # those of the files whose manifest has come
        self._parts = {}  # by name
        database.execute(SCHEMA)

    @contextmanager
    def watching(self):
        stop = threading.Event()

        def watch():
            while not stop.wait(_LOOK_EVERY_SECONDS):
                self.look()

        with self._loader, ThreadPoolExecutor(1) as pool:
            watcher = pool.submit(watch)
            try:
                yield
            finally:
                stop.set()
            watcher.result()

    def look(self):
        """Take a copy of whatever is new under a final name, in the order in which the names appeared."""
        with self._lock:
            found, named_at = {}, {}
            for path in self.inbox.iterdir():
                if path.suffix != TEMPORARY:
                    with suppress(FileNotFoundError):
                        status = path.stat()
                        found[path] = (status.st_mtime_ns, status.st_ino, status.st_size)
                        named_at[path] = status.st_ctime_ns
            for path in self._present.keys() - found.keys():
                self._complain("overwritten", f"{path.name} was removed")
                del self._present[path]
            for path in sorted(found, key=lambda path: (named_at[path], _place_in_order(path.name))):
                if self._present.get(path) != found[path]:
                    with suppress(FileNotFoundError):  # the next look complains of it
                        self._take(path, found[path])

    def catch_up(self):
        self.look()
        with self._lock:
            while self._loads:
                self._loads.pop().result()

    def litter(self):
        return sorted(path.name for path in self.inbox.glob(f"*{TEMPORARY}"))

    def _take(self, path, identity):
        if path in self._present:
            self._complain("overwritten", f"{path.name} changed under its final name")
        self._present[path] = identity
        self._loads.append(self._loader.submit(self._receive, path.name, path.read_bytes()))
        if self._random.random() < 0.5:  # collected at once, which leaves a run that dies now in doubt
            path.unlink()
            del self._present[path]

    def _receive(self, name, content):
        digest, again = hashlib.sha256(content).hexdigest(), name in self._digests
        if self._digests.setdefault(name, digest) != digest:
            self._complain("broken file", f"{name} came again with other bytes")
        if name.endswith(MANIFEST):
            try:
                self._check_manifest(name, json.loads(content))
            except ValueError as error:
                self._complain("broken file", f"{name}, {len(content)} bytes: {error}")
        elif _PART.search(name):  # only the manifest tells how many there are
            self._parts[name] = content
        else:
            self._receive_script(name, content, again=again)

    def _receive_script(self, name, content, *, again):
        try:
            script = _script(name, content)
        except (ValueError, zipfile.BadZipFile) as error:
            self._complain("broken file", f"{name}, {len(content)} bytes: {error}")
            return
        if again and name != self._newest:
            self._complain("order", f"{name} came again after {self._newest}")
        self._newest = name
        if again:
            self._record.count("files that came twice in a row")
        else:
            self._load(name, script)

    def _check_manifest(self, name, manifest):
        file, *rest = files = manifest["files"]
        if any(self._digests.get(each["name"]) != each["sha256"] for each in files):
            self._complain("broken file", f"{name} describes a file that has not arrived")
        elif file["name"] in self._parts:
            self._record.count(*["deliveries in several parts"] * bool(rest))
            script = b"".join(self._parts[each["name"]] for each in files)
            self._receive_script(file["name"], script, again=file["name"] in self._receipts)
        if file["name"] != self._newest or manifest["sequence"] < self._sequence:
            self._complain("order", f"{name} came after {self._newest}, or after sequence {self._sequence}")
        self._sequence = manifest["sequence"]
        self._confirmed |= self._receipts.get(file["name"], set())

    def _load(self, name, script):
        is_backfill = "backfill" in script.partition("\n")[0]
        self._record.count("files loaded", *(["files loaded from backfills"] if is_backfill else []))
        self._receipts[name] = set(_RECEIPT.findall(script))
        is_replaced = '\nDELETE FROM "receipt";' in script
        if not is_replaced and (doubled := self._receipts[name] & self._confirmed):
            self._complain(
                "doubled", f"{name} has {len(doubled)} append_only row(s) of a delivery that was in no doubt"
            )
        loaded = self.database.psql("--file", "-", input=script, check=False)
        if loaded.returncode:
            self._complain("does not load", f"{name}: {loaded.stderr.strip()}")
            return
        [(imbalance, commits, tenants)] = self.database.query(_STATE, {"backfill": is_backfill})
        if imbalance:
            self._complain("not one instant", f"after {name}, these do not add up: {', '.join(imbalance[:3])}")
        if tenants != [TENANTS[self.tenant]]:
            self._complain("tenants not apart", f"after {name}, the receiver has rows of tenants {tenants}")
        if any(now < before for now, before in zip(commits, self._commits, strict=False)):
            self._complain("order", f"{name} took the writers' commits back from {self._commits} to {commits}")
        self._commits = commits

    def _complain(self, check, detail):
        self._record.violation(check, f"{self.tenant}: {detail}")


class PatientReceiver(Receiver):
    """For `upload: direct`, where a final name may be half written: it takes a file once its manifest is whole."""

    _taken = 0  # the newest sequence

    def look(self):
        with self._lock:
            for path, manifest in sorted(self._whole_manifests(), key=lambda found: found[1]["sequence"]):
                if manifest["sequence"] > self._taken:
                    self._taken = manifest["sequence"]
                    self._take_delivery([self.inbox / file["name"] for file in manifest["files"]], path, manifest)

    def _whole_manifests(self):
        for path in self.inbox.glob(f"*{MANIFEST}"):
            with suppress(FileNotFoundError, ValueError):
                yield path, json.loads(path.read_bytes())

    def _take_delivery(self, files, manifest_file, manifest):
        self._record.count("files taken after a direct upload")
        for file in files:
            with suppress(FileNotFoundError):  # the manifest's check complains of it
                self._loads.append(self._loader.submit(self._receive, file.name, file.read_bytes()))
        self._loads.append(self._loader.submit(self._check_manifest, manifest_file.name, manifest))
        if self._random.random() < 0.5:
            for file in *files, manifest_file:
                file.unlink(missing_ok=True)


def _place_in_order(name):
    """For names that appeared within one tick of the clock."""
    return name.partition(".")[0], name.endswith(MANIFEST), name


def _script(name, content):
    if name.endswith(".zip"):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            [member] = archive.namelist()
            content = archive.read(member)  # checks the CRC
    if b"\nCOMMIT;\n" not in content:
        raise ValueError("the script is cut short")
    return content.decode()

"""Starts runs, carries their files to the tenant in order, and has each load judged."""

import json
from datetime import datetime

from etl_feed.engine.ledger.runs import Holder
from tests.history.keyed import KeyedVerdict
from tests.history.keyless import KeylessVerdict
from tests.history.model import File, Model
from tests.history.plan import KEYS
from tests.history.tenant import text_of

_MANIFEST = ".manifest.json"


class Courier:
    def __init__(self, rig, plan, source, tenant, tell):
        self._rig, self._plan, self._source, self._tenant, self._tell = rig, plan, source, tenant, tell
        self.model = Model(plan)
        self._files = {}  # by name, in the order in which they were made
        self._unconfirmed = []  # names whose manifest has not come
        self._local = rig.exports / "acme" / "etl"
        self._seen = set()

    def received(self):
        return {table: self._tenant.rows(table) for table in self._plan.tables}

    def attempt(self, kind="live", dates=(None, None), *, backfill=False, snapshot=None, **overrides):
        """One run, which may fail. Returns its error message, or None."""
        details = [f"{day:%F}" for day in dates if day] + [f"{name}={value}" for name, value in overrides.items()]
        self._tell(" ".join([f"  {'backfill' if backfill else kind} run", *details]))
        snapshot = snapshot or self._source.snapshot()
        if kind == "full":
            overrides["incremental"] = False
        elif kind == "dated" and not backfill:
            overrides |= {"start_date": dates[0].isoformat(), "end_date": dates[1].isoformat()}
        earlier = set(self._local.glob("*"))
        outcome = self._rig.pipeline(Holder(backfill=dates if backfill else None), **overrides).run()
        made = [path for path in set(self._local.glob("*")) - earlier if path.suffix in (".txt", ".zip")]
        if outcome.ok or (made and outcome.step == "deliver"):
            [path] = made
            self._files[path.name] = file = File(kind, dates, snapshot, text_of(path))
            self._unconfirmed.append(path.name)
            self.model.made(file)
        if outcome.ok:
            return None
        self._tell(f"  it fails in {outcome.step}: {outcome.message}")
        return outcome.message

    def run(self, *arguments, **options):
        error = self.attempt(*arguments, **options)
        assert error is None, f"the run failed: {error}"

    def deliver(self, *arguments, **options):
        self.run(*arguments, **options)
        self.collect()
        assert [*self._files.values()][-1].loaded, "no file: the run was green"

    def must_stop(self, why):
        """It may still finish an earlier delivery that was in doubt."""
        made = len(self._files)
        assert self.attempt(), f"did not stop: {why}"
        assert len(self._files) == made, f"did not stop before its delivery: {why}"
        self.collect()

    def collect(self):
        """A file is loaded once, even if its manifest is not there yet."""
        for path in self._arrivals():
            if not self._files[path.name].loaded:
                self._load(path)
        self._rig.empty_inbox()

    def lose(self):
        """Returns the first sequence that is lost."""
        lost = [self._files[path.name] for path in self._arrivals()]
        self._tell(f"  {len(lost)} file(s) are lost")
        self._rig.empty_inbox()
        return min((file.manifest["sequence"] for file in lost if file.manifest), default=None)

    def resend(self, sequence):
        self._tell(f"  resend from {sequence}")
        self._rig.pipeline().resend(sequence)
        self.collect()
        assert [*self._files.values()][-1].loaded, "no file: the resend was green"

    def rewind_to_last_load(self):
        """The file of that moment may go again too, since it was delivered a little later."""
        files = list(self._files.values())
        last = max(n for n, file in enumerate(files) if file.loaded and file.manifest and file.kind == "live")
        self._tell(f"  rewind to the end of sequence {files[last].manifest['sequence']}")
        self._rig.pipeline().rewind(datetime.fromisoformat(files[last].manifest["window"]["end"]))
        self.lose()
        for file in files[last:]:
            self.model.doubt(file)

    def rewind_all(self, tables=None):
        self._tell(f"  rewind {tables or 'all'}")
        self._rig.pipeline().rewind(None, **({"tables": tables} if tables else {}))
        self.lose()
        for file in self._files.values():
            if not file.loaded:
                self.model.follow_skipped(file)
        self.model.doubt_all(tables or self._plan.tables)

    def _arrivals(self):
        folder = self._rig.inbox if self._plan.sftp else self._local
        found = {path.name: path for path in folder.glob("[!.]*") if path.name not in self._seen}
        if not self._plan.sftp:  # a local file stays, and counts as handed over once it has a manifest
            found = {name: path for name, path in found.items() if name.removesuffix(_MANIFEST) + _MANIFEST in found}
            self._seen |= found.keys()
        strays = {name.removesuffix(_MANIFEST) for name in found} - self._files.keys()
        assert not strays, f"a file left: {strays}, of a run that did not get as far as delivery"
        for name, file in self._files.items():
            if manifest := found.get(name + _MANIFEST):
                file.manifest = json.loads(manifest.read_text())
        return [found[name] for name in self._files if name in found]

    def _load(self, path):
        file = self._files[path.name]
        while (name := self._unconfirmed.pop(0)) != path.name:
            if not self._files[name].manifest:
                self.model.doubt(self._files[name])
        self._unconfirmed.insert(0, name)
        sent = {table: sorted(file.sent(table).elements()) for table in self._plan.tables}
        self._tell(f"  the tenant loads sequence {(file.manifest or {}).get('sequence', 'unknown')}: {sent}")
        before = self.received()
        self._tenant.load(path)
        file.loaded, after = True, self.received()
        self.model.follow_skipped(file)
        verdicts = [KeyedVerdict(self.model, file, before, after)]
        verdicts += [KeylessVerdict(self.model, file, table, before, after) for table in after if not KEYS[table]]
        faults = [fault for verdict in verdicts for fault in verdict.faults()]
        assert not faults, "\n".join(faults)
        for verdict in verdicts:
            verdict.remember()

"""Rounds of faults. Each starts with new databases and ends with the verdict."""

import shutil
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property
from random import Random

from etl_feed.engine.destinations.sftp import SshServer
from etl_feed.engine.feed import Feed
from sandbox import folders
from sandbox.proxy import Proxy
from sandbox.s3 import S3Server
from tests.chaos import bucket, faults, source
from tests.chaos.mutants import MUTANTS
from tests.chaos.receiver import PatientReceiver, Receiver
from tests.chaos.record import Record
from tests.chaos.scheduler import LAYOUTS, Scheduler
from tests.chaos.sites import open_site
from tests.chaos.worker import Order, fork_server

FAULTS_IN_A_ROUND = 50
_BACKFILLS = 0.15  # of all runs
_UNFINISHED = """
    SELECT 'run ' || run_id FROM etl_feed.etl_job_status WHERE tenant = %(tenant)s AND status NOT IN ('OK', 'ERROR')
    UNION SELECT 'run ' || run_id FROM etl_feed.etl_audit WHERE tenant = %(tenant)s AND status = 'IN PROGRESS'
"""


class Harness:
    def __init__(self, postgres, start_worker, sites, servers):
        self._servers = servers
        self._postgres, self._start_worker, self._sites = postgres, start_worker, sites
        self._usual = Counter()  # the points of each step, when it was last done

    def seeded(self, count, seed, *, mutant=None, progress=lambda record: None):
        """Go on until `count` faults have hit, or a check has failed."""
        record = Record()
        while record.total < count and not record.violations:
            goal = min(count, record.total + FAULTS_IN_A_ROUND)

            def play(scheduler, random, goal=goal):
                # Some runs are left in peace, or no fault would ever meet a stream that is in good order.
                scheduler.next_fault = lambda: faults.draw(random) if random.random() < 0.7 else None
                while record.total < goal and not record.violations:
                    scheduler.fault = aimed = scheduler.fault or faults.draw(random)
                    scheduler.run(random.choice(LAYOUTS), backfill=random.random() < _BACKFILLS)
                    if scheduler.fault is aimed:  # the run did not come that way
                        scheduler.fault = None

            number = record.events["rounds"]
            direct = (None, "globex", None, "acme")[(seed + number) % 4]
            in_parts = None if (seed + number) % 3 else "globex"
            in_bucket = None if mutant else ("acme", None, None, "globex")[(seed + number) % 4]
            self._round(f"{seed}/{number}", play, record, direct, MUTANTS.get(mutant), in_bucket, in_parts)
            progress(record)
        return record

    def directed(self, aimed, layout):
        """Each fault once, shared between the tenants, with a run to recover in before the next."""
        record, waiting = Record(), iter(aimed)

        def play(scheduler, random):
            for scheduler.fault in waiting:
                if scheduler.run(layout).state != "ok" and (ending := scheduler.run(layout)).state != "ok":
                    record.violation("no recovery", ending.message)

        self._round(layout, play, record)
        return record

    def _round(self, seed, play, record, direct=None, mutation=None, in_bucket=None, in_parts=None):
        """`direct`, `in_bucket` and `in_parts` name who has `upload: direct`, `destination`, `max_file_size`."""
        record.trace.clear()
        record.count("rounds")
        with ExitStack() as stack:
            origin, ledger = self._database(stack), self._database(stack)
            source.fill(origin)
            tenants = []
            for tenant, site in self._sites.items():
                inbox, exports = (_folder(stack, disk) for disk in (site.server_disk, site.export_disk))
                kind, changes = (PatientReceiver, {"upload": "direct"}) if tenant == direct else (Receiver, {})
                changes |= {"max_file_size": "20 kB"} if tenant == in_parts else {}
                store = None
                if tenant == in_bucket:
                    record.count("rounds with a bucket")
                    inbox, proxy = (
                        bucket.Inbox(self._s3, self._s3.new_bucket()),
                        stack.enter_context(Proxy(self._s3.port)),
                    )
                    site = replace(site, proxies={**site.proxies, "server cut": proxy})
                    store = bucket.Store(proxy.port, "owner" if tenant == "acme" else "writer", self._s3.secret)
                receiver = kind(tenant, inbox, self._database(stack), Random(f"{seed}/{tenant}/collect"), record)
                stack.enter_context(receiver.watching())
                order = Order(
                    feed=_feed(tenant, inbox, exports, changes | (mutation or {})),
                    databases={"source": origin.params, "ledger": ledger.params},
                    sftp=_login(site.sshd),
                    bucket=store,
                )
                random = Random(f"{seed}/{tenant}/schedule")
                tenants.append(
                    (Scheduler(order, self._start_worker, site, receiver, random, record, self._usual), receiver)
                )

            def storm(scheduler, receiver):
                play(scheduler, Random(f"{seed}/{receiver.tenant}/faults"))
                scheduler.calm_down()

            with source.writing(origin, seed):
                _side_by_side(storm, tenants)
            _side_by_side(lambda *tenant: _verdict(*tenant, origin, ledger, record), tenants)
            logs = [log for site in self._sites.values() for log in site.export_disk.path.rglob("*.log")]
            record.count(*("exports resumed from their batches" for log in logs if "Resuming" in log.read_text()))

    @cached_property
    def _s3(self):
        return self._servers.enter_context(S3Server())

    def _database(self, stack):
        database = self._postgres.create_database()
        stack.callback(self._postgres.drop_database, database)
        return database


@contextmanager
def open_harness(postgres):
    with ExitStack() as stack:
        sites = {tenant: stack.enter_context(open_site(postgres)) for tenant in source.TENANTS}
        yield Harness(postgres, stack.enter_context(fork_server()), sites, stack)


def _verdict(scheduler, receiver, origin, ledger, record):
    """One plain run, with no force_restart and no repair, must put everything right."""
    tenant = receiver.tenant
    if (ending := scheduler.run("command")).state != "ok":
        record.violation("no recovery", f"{tenant}: {ending.message}")
    receiver.catch_up()
    received = source.contents(receiver.database)
    for table, rows in source.contents(origin, tenant).items():
        if rows != received[table]:
            lacking, surplus = (rows - received[table]).total(), (received[table] - rows).total()
            record.violation("differs from the source", f"{tenant}: {table} lacks {lacking} rows, has {surplus} others")
    if unfinished := ledger.query(_UNFINISHED, {"tenant": tenant}):
        record.violation("still running", f"{tenant}: {', '.join(run for (run,) in unfinished)}")
    if litter := receiver.litter():
        record.violation("litter", f"{tenant}: {', '.join(litter)}")


def _side_by_side(work, tenants):
    with ThreadPoolExecutor(len(tenants)) as pool:
        for job in [pool.submit(work, *tenant) for tenant in tenants]:
            job.result()


def _folder(stack, disk):
    folder = folders.give_to_server(folders.scratch("round", disk.path))
    stack.callback(shutil.rmtree, folder)
    return folder


def _feed(tenant, inbox, exports, changes):
    place = {"sftp_conn_id": "sftp", "remote_dir": str(inbox)}
    if isinstance(inbox, bucket.Inbox):
        place = {"destination": f"s3://{inbox.bucket}", "destination_conn_id": "s3"}
    settings = {
        "name": "chaos",
        "source_conn_id": "source",
        "ledger_conn_id": "ledger",
        "export_location": str(exports),
        "tenant_column": "tenant_id",
        "incremental": True,
        "db_type": "postgres",
        "zip": tenant == "acme",
        "hang_after": "1 s",
        "tables": source.FEED_TABLES,
        "tenants": [{"id": tenant, "value": source.TENANTS[tenant], **place}],
    }
    return Feed.model_validate(settings | changes).for_tenant(tenant)


def _login(sshd):
    return SshServer(
        host=sshd.host,
        port=sshd.port,
        username=sshd.user,
        key_file=str(sshd.key_file),
        host_key=sshd.host_key,
        look_for_keys=False,
    )

"""The things that happen to a feed, and their odds."""

import shutil
from contextlib import closing
from random import Random

from etl_feed.engine.ledger.runs import Holder
from etl_feed.engine.model.errors import EtlFeedError
from tests.history.courier import Courier
from tests.history.plan import DAYS, Plan
from tests.history.rows import TOO_LARGE, Session
from tests.history.source import Source
from tests.history.tenant import CsvTenant, ScriptTenant
from tests.support import STEPS

EPISODES = 5


class History:
    def __init__(self, seed, rig, postgres, database, interrupt, stack):
        self._rig, self._postgres, self._database, self._interrupt = rig, postgres, database, interrupt
        self._stack, self._random, self.story = stack, Random(seed), []
        self._plan = plan = Plan.draw(self._random)
        self._tell(*plan.described())
        self._source = Source(rig.source, plan, self._random, self._tell)
        self._tenant = CsvTenant(plan) if "format" in plan.settings else ScriptTenant(rig.receiver, plan)
        stack.callback(lambda: self._source.session.close())
        stack.callback(self._tenant.close)
        self._courier = Courier(rig, plan, self._source, self._tenant, self._tell)
        rig.configure(name=f"history_{seed}", tenant_column="tenant_id", **plan.settings)
        if "format" in plan.settings:
            del rig.settings["db_type"]
        if not plan.sftp:
            rig.configure(tenants=[{"id": "acme", "local_only": True}])
        self._configure()

    def play(self):
        self._source.edit(12 * len(self._source.tables))
        if self._chance(0.15):
            self.dated_run()
        self._courier.deliver()
        odds = self._odds()
        for episode in self._random.choices(list(odds), list(odds.values()), k=EPISODES):
            self._tell(episode.__name__.replace("_", " "))
            if self._chance(0.8):
                self._edit()
            episode()
        self._tell("the end")
        self._courier.deliver()
        if self._chance(0.4):  # a quiet run
            self._courier.deliver()

    def _odds(self):
        settings, sftp = self._plan.settings, self._plan.sftp
        return {
            self.live_run: 10,
            self.open_transaction: 5,
            self.migration: 12,
            self.changed_filter: 4,
            self.dated_run: 9,
            self.full_run: 0 if "start_date" in settings else 3,
            self.crash: 12 if "batch_size" in settings else 2,
            self.abandoned_run: 2,
            self.wrong_tenant_value: 1,
            self.new_tenant_value: 1,
            self.unfit_row_stops_the_run: 0 if settings.keys() & {"max_rejects", "format"} else 2,
            self.delivery_in_doubt: 16 if sftp else 0,
            self.lost_files_resent: 5 if sftp else 0,
            self.lost_files_rewound: 6,
            self.emptied_tables: 3,
            self.pruning: 2,
            self.copied_database: 0.7,
            self.promotion: 0.7,
        }

    def live_run(self):
        self._courier.deliver()

    def open_transaction(self):
        """It begins before others that commit, and ends after the run."""
        tables = self._random.sample(self._source.tables, len(self._source.tables))
        with closing(Session(self._source.database, autocommit=False)) as slow:
            self._tell("  in the open transaction")
            self._source.edit(3, tables[:2], slow)
            self._tell("  beside it")
            self._source.edit(2, tables[2:])
            self._courier.deliver(**self._any_run())
            self._source.execute(self._random.choice(["COMMIT"] * 4 + ["ROLLBACK"]), session=slow)

    def migration(self):
        for _ in range(self._random.randint(1, 2)):
            self._source.migrate()
        if self._chance(0.5):
            self._courier.deliver()

    def changed_filter(self):
        self._plan.hidden_grade = self._random.randrange(7)
        self._tell(f"  where {self._plan.where('report')}")
        self._configure()

    def dated_run(self):
        self._courier.deliver(**self._some_days())

    def full_run(self):
        self._courier.deliver("full")

    def crash(self):
        """The source ends the session after so many rows of `line`, if the run reads as many."""
        self._source.edit(5, ["line"])
        snapshot = self._source.snapshot()
        self._source.execute(f"INSERT INTO fuse VALUES ({self._random.randrange(30)})")
        error = self._courier.attempt(snapshot=snapshot)
        self._source.execute("DELETE FROM fuse")
        self._courier.collect()
        if error:
            assert "connection" in error, f"the run failed: {error}"
            self._courier.model.crashed(snapshot, self._courier.received())

    def abandoned_run(self):
        self._abandon()
        self._courier.model.crashed(self._source.snapshot(), self._courier.received())

    def wrong_tenant_value(self):
        """A file of the other tenant's rows is made, but never leaves."""
        self._courier.deliver()
        self._swap_tenant_value()
        self._abandon(accept=True)
        self._swap_tenant_value()

    def new_tenant_value(self):
        self._courier.deliver()
        self._swap_tenant_value()
        self._courier.must_stop("the tenant's value has changed")
        self._courier.deliver(accept=True)

    def unfit_row_stops_the_run(self):
        self._source.put_person(9, TOO_LARGE)
        self._courier.must_stop("a new reject, and max_rejects is 0")
        self._source.put_person(9, 0)

    def delivery_in_doubt(self):
        renamed = self._chance(0.6)

        def drop_connection():
            raise EtlFeedError("The connection dropped.")

        self._tell(f"  the connection drops {'after' if renamed else 'before'} the rename")
        self._interrupt("rename", ".zip" if "format" in self._plan.settings else ".txt", drop_connection, after=renamed)
        error = self._courier.attempt(**self._any_run())
        assert "The connection dropped" in str(error), f"the run failed: {error}"
        self._courier.collect()
        if self._chance(0.7):
            self._tell("  the export folder is lost")
            shutil.rmtree(self._rig.exports / "acme")

    def lost_files_resent(self):
        self._courier.resend(self._lose_files())

    def lost_files_rewound(self):
        self._lose_files()
        if self._chance(0.5):
            self.pruning()
        if self._chance(0.7):
            self._courier.rewind_to_last_load()
        else:
            self._courier.rewind_all()
        self._recover()

    def emptied_tables(self):
        """The tenant empties all its tables, or one that nothing points to."""
        self._courier.deliver()
        tables = None if self._chance(0.3) else [self._random.choice(self._plan.tables[2:])]
        self._tenant.empty(tables or self._plan.tables)
        self._courier.rewind_all(tables)
        self._recover()

    def pruning(self):
        self._rig.prune_all()

    def copied_database(self):
        self._source.session.close()
        self._use(self._database(template=self._source.database))
        self._edit()
        self._courier.must_stop("the source is another database")
        self._courier.deliver(accept=True)

    def promotion(self):
        """The standby may lack the last delivered commits, and then gives their transaction ids to others."""
        standby = self._stack.enter_context(self._postgres.standby())
        standby.catch_up_with(self._postgres)
        standby.promote()
        if self._chance(0.6):
            self._tell("  the standby never gets these")
            self._edit()
            self._courier.deliver()
        self._tell("  the standby takes over")
        self._use(self._source.database.at(standby.port))
        self._postgres, self._database = standby, standby.create_database
        self._edit()
        self._courier.deliver()

    def _lose_files(self):
        for _ in range(self._random.randint(1, 2)):
            self._courier.run(**self._any_run())
            self._edit()
        return self._courier.lose()

    def _recover(self):
        if self._chance(0.5):
            self._edit()
        self._courier.deliver()

    def _abandon(self, **overrides):
        """A DAG run is marked failed with its file ready."""
        holder = Holder(dag_id="history", dag_run_id=f"abandoned {len(self.story)}")
        pipeline = self._rig.pipeline(holder, **overrides)
        pipeline.preflight()
        pipeline.window()
        for step in STEPS[2:-2]:
            pipeline.step(step)
        pipeline.report()
        self._courier.collect()

    def _any_run(self):
        return self._some_days() if self._chance(0.25) else {}

    def _some_days(self):
        return {"kind": "dated", "dates": tuple(sorted(self._random.sample(DAYS, 2))), "backfill": self._chance(0.4)}

    def _swap_tenant_value(self):
        self._plan.value = 3 - self._plan.value
        self._tell(f"  value: {self._plan.value}")
        self._configure()

    def _use(self, database):
        self._source.move_to(database)
        self._rig.connect("source", database.airflow_connection())

    def _configure(self):
        self._rig.configure(*self._plan.feed_tables())
        self._rig.settings["tenants"][0]["value"] = self._plan.value

    def _edit(self):
        self._source.edit(self._random.randint(2, 7))

    def _chance(self, share):
        return self._random.random() < share

    def _tell(self, *lines):
        self.story += lines

"""A `DagRun` that also expands mapped tasks, and a source whose tenants stand in a table."""

from airflow.sdk import XComArg

from etl_feed import Feed, feed_dag
from tests.operators.tasks import DagRun

QUERY = "SELECT slug AS id, id AS value, folder AS remote_dir, email, NOT active AS paused FROM customer ORDER BY 2"


class Customers:
    """Each has two rows of `item`, and a folder on the SFTP server."""

    def __init__(self, rig, *slugs, **settings):
        self.rig, self.inboxes = rig, {}
        rig.source.execute(
            """CREATE TABLE customer (id serial, slug text, folder text, email text, active bool DEFAULT true,
                                      server text);
               DROP TABLE IF EXISTS item;
               CREATE TABLE item (id serial PRIMARY KEY, tenant_id int, at timestamptz DEFAULT '2020-01-01 12:00Z')"""
        )
        del rig.settings["tenants"]
        table = {"name": "item", "cursor": "at"}
        rig.configure(table, tenant_column="tenant_id", sftp_conn_id="sftp", tenants_from={"query": QUERY})
        rig.configure(**settings)
        self.sign_up(*slugs)

    def sign_up(self, *slugs):
        for slug in slugs:
            self.inboxes[slug] = self.rig.sshd.new_folder()
            self.rig.source.execute(
                """WITH new AS (INSERT INTO customer (slug, folder) VALUES (%s, %s) RETURNING id)
                   INSERT INTO item (tenant_id) SELECT id FROM new, generate_series(1, 2)""",
                [slug, str(self.inboxes[slug])],
            )

    def change(self, slug, **columns):
        assignments = ", ".join(f"{name} = %s" for name in columns)
        self.rig.source.execute(f"UPDATE customer SET {assignments} WHERE slug = %s", [*columns.values(), slug])

    def leave(self, slug):
        self.rig.source.execute("DELETE FROM customer WHERE slug = %s", [slug])

    def feed(self):
        return Feed.model_validate(self.rig.settings)

    def dag_run(self, run_id="manual", **options):
        return MappedRun(feed_dag(self.feed()), run_id, **options)

    def files(self):
        """How many each has got."""
        return {slug: len(self.rig.manifests(inbox)) for slug, inbox in self.inboxes.items()}

    def assert_equal(self, slug, receiver):
        for path in self.rig.delivered(self.inboxes[slug]):
            receiver.psql("-f", path)
        theirs = "SELECT item.* FROM item JOIN customer c ON c.id = tenant_id WHERE slug = %s ORDER BY 1"
        assert receiver.query("SELECT * FROM item ORDER BY 1") == self.rig.source.query(theirs, [slug]) != []


class MappedRun(DagRun):
    """An instance of a mapped task goes by `<task id>_<map index>`, as it does in Airflow's answers."""

    _index = -1

    def run(self, *names):
        """One attempt at each of these tasks or instances, or at all that Airflow would start."""
        for name in names or [task.task_id for task in self.dag.topological_sort()]:
            task_id, index = (name, None) if name in self.dag.task_dict else name.rsplit("_", 1)
            task = self.dag.get_task(task_id)
            before = {state for key, state in self.states.items() if self._task_of(key) in task.upstream_task_ids}
            if not (names or task.trigger_rule == "all_done" or before <= {"success"}):
                self.states[name] = "skipped" if before == {"skipped"} else "upstream_failed"
            elif not task.is_mapped:
                self.attempt(task.prepare_for_execution())
            elif not self._values(task):
                self.states[name] = "skipped"
            else:
                for position in range(len(self._values(task))) if index is None else [int(index)]:
                    self._as_instance(task, position, self.attempt)
        return self.states.get(name)

    def resume_instance(self, task_id, position, event):
        def resume(task):
            return self._call(task, lambda context: task.resume_execution("resume", {"event": event}, context))

        return self._as_instance(self.dag.get_task(task_id), position, resume)

    def clear(self, *names):
        for name in names or list(self.states):
            self._max_tries[name] = self._tries.get(name, 0) + self.dag.get_task(self._task_of(name)).retries
            self.states.pop(name, None)

    def _task_of(self, name):
        return name if name in self.dag.task_dict else name.rpartition("_")[0]

    def _values(self, task):
        [values] = task.expand_input.value.values()
        return self.results[values.operator.task_id] if isinstance(values, XComArg) else values

    def _as_instance(self, task, position, action):
        """`DagRun` files all under the task's id, so the instance's entries stand there while it runs."""
        [argument], name = task.expand_input.value, f"{task.task_id}_{position}"
        books = (self.states, self.errors, self.results, self.deferrals, self._tries, self._max_tries)
        for book in books[-2:]:
            book.update({task.task_id: book[name]} if name in book else {})
        self._index = position
        try:
            return action(task.unmap({argument: self._values(task)[position]}))
        finally:
            self._index = -1
            for book in books:
                book.update({name: book.pop(task.task_id)} if task.task_id in book else {})

    def _call(self, task, method):
        emitted = len(self.events)
        if (state := super()._call(task, method)) != "success":  # Airflow drops them
            del self.events[emitted:]
        return state

    def _task_instance(self, task):
        ti = super()._task_instance(task)
        ti.map_index = self._index
        ti.xcom_pull = lambda task_ids, **_: self.results[task_ids]
        return ti

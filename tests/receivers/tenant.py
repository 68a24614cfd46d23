"""A rig's feed, joined to a receiver."""

import re

from etl_feed.engine.model.sqltext import identifier
from tests.receivers.base import assert_same_rows


class Tenant:
    def __init__(self, rig, receiver):
        self.rig, self.receiver, self.source = rig, receiver, rig.source
        rig.configure(**receiver.settings)

    def create(self, table, columns, rows=(), **options):
        """Make a source table with these rows, and add it to the feed with these options."""
        self.source.execute(f"CREATE TABLE {identifier(table)} ({columns})")
        self.insert(table, rows)
        self.rig.settings.setdefault("tables", []).append({"name": identifier(table), **options})

    def insert(self, table, rows):
        if rows:
            values = ", ".join(["%s"] * len(rows))
            self.source.execute(f"INSERT INTO {identifier(table).replace('%', '%%')} VALUES {values}", list(rows))

    def export(self):
        """Run the feed, and return the delivered file."""
        self.rig.run()
        return self.rig.delivered()[-1]

    def sync(self):
        """Run the feed, and load and return its file."""
        path = self.export()
        self.receiver.load(path)
        return path

    def assert_equal(self, table, where="true"):
        return assert_same_rows(self.receiver, self.source, table, where)

    def rejects(self, table):
        """The open rejects: column, code and message, by key."""
        query = """
            SELECT row_key, column_name, error_code, message FROM etl_feed.etl_reject WHERE table_name = %s AND is_open
        """
        return {key: tuple(details) for key, *details in self.rig.ledger.query(query, [table])}

    def make(self, *statements):
        """Run the tenant's own SQL. Names in <angle brackets> are written as its database needs them."""
        for statement in statements:
            self.receiver.execute(re.sub(r"<(\w+)>", lambda name: self.receiver.quote(name[1]), statement))

    def held(self, table, *columns):
        """The receiver's rows, sorted, as tuples of text."""
        rows = [{name.lower(): value for name, value in row.items()} for row in self.receiver.rows(table)]
        return sorted((tuple(row[name] for name in columns or row) for row in rows), key=str)

    def position(self):
        return [int(sequence) for (sequence,) in self.held("etl_feed_position", "sequence") if sequence]

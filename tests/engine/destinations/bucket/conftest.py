from dataclasses import dataclass

import pytest


@dataclass
class Inbox:
    """The prefix `in` of tenant acme's bucket, as the tenant uses it."""

    rig: object
    server: object
    bucket: str

    @property
    def url(self):
        return f"{self.server.scheme}://{self.bucket}/in"

    def log_in(self, login="owner", port=None):
        self.rig.connect("store", self.server.airflow_connection(login, port))

    def files(self):
        return self.server.files(self.bucket, "in/")

    def put(self, name, content):
        self.server.put(self.bucket, f"in/{name}", content)

    def collect(self):
        """Move all files to the rig's own inbox, and load them. Returns their names."""
        files = self.files()
        for name, content in files.items():
            (self.rig.inbox / name).write_bytes(content)
            self.server.remove(self.bucket, f"in/{name}")
        self.rig.collect()
        return sorted(files)


@pytest.fixture(params=["s3", "azurite"])
def inbox(request, rig):
    server = request.getfixturevalue(request.param)
    inbox = Inbox(rig, server, server.new_bucket())
    inbox.log_in()
    rig.source.execute("CREATE TABLE note (id int PRIMARY KEY, body text); INSERT INTO note VALUES (1), (2)")
    settings = {"destination": inbox.url, "destination_conn_id": "store", "to_file": "{sequence}.sql"}
    rig.configure("note", tenants=[{"id": "acme"}], **settings)
    return inbox

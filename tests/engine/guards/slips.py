"""What the tests of slips share."""

from etl_feed.engine.commands.download import download as copy_out
from etl_feed.engine.ledger import open_ledger
from etl_feed.engine.model.errors import EtlFeedError


def bytes_in(folder):
    """Of every file, temporary ones included. These feeds do not zip."""
    return b"".join(path.read_bytes() for path in folder.glob("*"))


def change_table(rig, **settings):
    rig.settings["tables"][0].update(settings)


def move(rig):
    """Give acme another folder, and return the old one."""
    old, rig.inbox = rig.inbox, rig.sshd.new_folder()
    rig.acme["remote_dir"] = str(rig.inbox)
    return old


def try_locally(rig, **settings):
    rig.configure(tenants=[{"id": "acme", "local_only": True, **settings}])
    rig.run()
    rig.configure(tenants=[rig.acme])


def download(rig, sequence=None):
    access = rig.access()
    with open_ledger(access.connections, "ledger") as ledger:
        return copy_out(ledger, access, sequence, rig.folder / "copies")


def drop_connection():
    raise EtlFeedError("The connection dropped.")

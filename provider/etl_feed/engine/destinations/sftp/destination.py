"""`sftp_conn_id` and `remote_dir`: a folder on the tenant's server."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from etl_feed.engine.destinations.base import Attempt, Destination
from etl_feed.engine.destinations.sftp.publishing import Publisher, temporary_name
from etl_feed.engine.model.connections import Presence, RemoteFolder, Server
from etl_feed.engine.model.delivery import Delivery
from etl_feed.engine.model.places import folder_path


class SftpDestination(Destination):
    resumes = True

    def places(self) -> list[str]:
        return [f"sftp://{self._server().login}/{folder_path(self._path)}"]

    def dataset(self) -> tuple[str, str]:
        """As the SFTP provider names remote paths."""
        return f"file://{self._server().address}", self._path

    def check(self) -> list[str]:
        with self._open() as folder:
            folder.check()
        return folder.notes

    def rehearse(self) -> list[str]:
        if self.feed.upload == "direct":  # that server collects whatever is written
            return []
        name, new_name = temporary_name(), temporary_name()
        with self._open() as folder:
            folder.upload(b"", name, hashlib.sha256().hexdigest(), lambda sent: None)
            try:
                folder.rename(name, new_name)
                name = new_name
            finally:
                stays = folder.remove(name) == Presence.UNKNOWN
        return [f"The server would not remove the empty trial file {name}."] if stays else []

    def holds(self, names: Sequence[str]) -> dict[str, int | None]:
        with self._open() as folder:
            found = {name: folder.presence(name) for name in names}
        return {name: size for name, (presence, size) in found.items() if presence == Presence.PRESENT}

    def clear_up(self, attempt: Attempt) -> None:
        if not (temporaries := [(name, is_old) for name, is_old in attempt.temporaries() if "/" not in name]):
            return
        with self._open() as folder:
            for name, is_old in temporaries:
                attempt.check_claim()  # a run that was taken over must not remove its successor's upload
                removed = folder.remove(name)
                if removed == Presence.UNKNOWN:
                    attempt.note(f"The server would not remove {name}.")
                # An absent name is remembered for a while: a stalled attempt may yet create it, and then die.
                if removed == Presence.PRESENT or is_old:
                    attempt.forget_temporary(name)

    def send(self, delivery: Delivery, attempt: Attempt) -> None:
        if delivery.stage == "manifest_sent":
            return
        with self._open() as folder:
            try:
                Publisher(self.feed, folder, delivery, attempt).publish()
            finally:
                for note in folder.notes:
                    attempt.note(note)

    @property
    def _path(self) -> str:
        assert self.feed.remote_dir
        return self.feed.remote_dir

    def _server(self) -> Server:
        assert self.feed.sftp_conn_id
        return self.connections.server(self.feed.sftp_conn_id)

    @contextmanager
    def _open(self) -> Iterator[RemoteFolder]:
        feed, server = self.feed, self._server()
        with (
            self.slot(f"sftp {server.address}", feed.max_sftp_connections),
            server.folder(self._path, feed.sftp_timeout, self.cancellation) as folder,
        ):
            yield folder

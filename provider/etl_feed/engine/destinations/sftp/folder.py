"""A tenant's folder over SFTP, asking as little of the server as it can."""

import io
import posixpath
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import asyncssh
from asyncssh import SFTPError

from etl_feed.engine.destinations.sftp.session import Session
from etl_feed.engine.destinations.sftp.upload import Upload, reading
from etl_feed.engine.model.connections import Presence
from etl_feed.engine.model.errors import EtlFeedError, NameTaken, PermanentError

MISSING = (asyncssh.SFTPNoSuchFile, asyncssh.SFTPNoSuchPath)
REFUSED = (asyncssh.SFTPPermissionDenied, asyncssh.SFTPOpUnsupported, asyncssh.SFTPWriteProtect)
# SFTP 3 has no code for "it exists", so servers answer with the general failure.
MAYBE_TAKEN = (asyncssh.SFTPFailure, asyncssh.SFTPFileAlreadyExists)


class SftpFolder:
    """A `RemoteFolder`. It never lists, reads, makes folders or sets attributes, as many servers forbid those."""

    def __init__(self, session: Session, path: str) -> None:
        self._session = session
        self._path = path or "."
        self._where = f"{self._path} on {session.server.address}"
        self._vanished: set[str] = set()
        self.notes: list[str] = []
        if session.server.no_host_key_check and not session.server.host_key:
            self._note("The server's host key was not checked, as `no_host_key_check` is set.")
        try:
            self._sftp = session.call(session.connection.start_sftp_client(path_errors="replace"))
        except (asyncssh.ChannelOpenError, SFTPError) as error:
            raise EtlFeedError(
                f"{session.server.address} took the login but started no SFTP session: {error.reason}. "
                "Ask the server's owner to allow SFTP for this user."
            ) from None

    def check(self) -> None:
        try:
            kind = self._session.call(self._sftp.stat(self._path)).type
        except MISSING:
            raise self._no_folder() from None
        except SFTPError:
            self._note("The server refuses stat, so the folder could not be checked.")
            return
        if kind == asyncssh.FILEXFER_TYPE_REGULAR:
            raise self._no_folder()

    def presence(self, name: str) -> tuple[Presence, int | None]:
        try:
            return Presence.PRESENT, self._session.call(self._sftp.stat(self._full(name))).size
        except MISSING:
            return Presence.ABSENT, None
        except SFTPError:
            return Presence.UNKNOWN, None

    def upload(
        self,
        content: Path | bytes,
        name: str,
        sha256: str,
        progress: Callable[[int], None],
        *,
        spread: bool = False,
        before_removing: Callable[[], None] = lambda: None,
    ) -> None:
        with reading(content):
            source = io.BytesIO(content) if isinstance(content, bytes) else content.open("rb")
        with source:
            size = source.seek(0, io.SEEK_END)
            source.seek(0)
            file = self._create(name)
            upload = Upload(self._session, self._full(name), file, self._sftp.limits.max_write_len)
            try:
                upload.send(source, size, sha256, progress, spread)
                self._sync(file)
                upload.close()
                self._check_size(name, size)
            except BaseException as error:
                before_removing()
                self._discard(upload, name)
                if isinstance(error, SFTPError):
                    raise self._cannot_write(name, error) from None
                raise

    def rename(self, old: str, new: str) -> None:
        presence = self._refuse_taken(new)
        try:
            self._session.call(self._sftp.rename(self._full(old), self._full(new)))
        except MISSING:
            raise self._gone(old) from None
        except SFTPError as error:
            self._refuse_taken(new, after=error)
            source, _ = self.presence(old)
            # posix-rename replaces, so it is only for a server that has shown that it tells what is there.
            if (source, presence) == (Presence.PRESENT, Presence.ABSENT):
                with suppress(SFTPError):
                    return self._session.call(self._sftp.posix_rename(self._full(old), self._full(new)))
            if source is Presence.ABSENT and not isinstance(error, REFUSED):
                raise self._gone(old) from None
            raise PermanentError(
                f"The server refuses to rename {old} to {new} in {self._where}: {error.reason}. "
                "Ask its owner to allow renaming, or set `upload: direct` for this tenant."
            ) from None

    def remove(self, name: str) -> Presence:
        try:
            self._session.call(self._sftp.remove(self._full(name)))
        except MISSING:
            return Presence.ABSENT
        except SFTPError:
            if self.presence(name)[0] is Presence.ABSENT:
                return Presence.ABSENT
            self._note(f"The server refuses to remove {name}.")
            return Presence.UNKNOWN
        return Presence.PRESENT

    def _create(self, name: str) -> asyncssh.SFTPClientFile:
        def open_with(flags: int) -> asyncssh.SFTPClientFile:
            flags |= asyncssh.FXF_WRITE | asyncssh.FXF_CREAT
            return self._session.call(self._sftp.open(self._full(name), flags, encoding=None, block_size=0))

        presence = self._refuse_taken(name)
        try:
            try:
                return open_with(asyncssh.FXF_EXCL)
            except asyncssh.SFTPOpUnsupported:
                if presence is not Presence.ABSENT:
                    raise
                return open_with(asyncssh.FXF_TRUNC)
        except MISSING:
            raise self._no_folder() from None
        except SFTPError as error:
            self._refuse_taken(name, after=error)
            raise self._cannot_write(name, error) from None

    def _refuse_taken(self, name: str, after: SFTPError | None = None) -> Presence:
        """Also asked beforehand, since some servers replace a file when the protocol says that they must not."""
        presence, _ = self.presence(name)
        taken = presence is Presence.PRESENT or isinstance(after, asyncssh.SFTPFileAlreadyExists)
        if taken or (presence is Presence.UNKNOWN and isinstance(after, MAYBE_TAKEN)):
            raise NameTaken(name, self._where, surely=taken) from None
        return presence

    def _sync(self, file: asyncssh.SFTPClientFile) -> None:
        with suppress(*REFUSED):
            self._session.call(file.fsync())

    def _check_size(self, name: str, expected: int) -> None:
        presence, size = self.presence(name)
        if presence is Presence.ABSENT:
            self._vanished.add(name)
            self._note("The server takes or hides a file as soon as it is closed, so its size could not be checked.")
        elif size is None:
            self._note("The server refuses stat, so the file's size could not be checked.")
        elif size != expected:
            raise EtlFeedError(
                f"{name} in {self._where} has {size} bytes, but {expected} were sent. "
                "Ask the server's owner whether it is out of space or alters files."
            )

    def _discard(self, upload: Upload, name: str) -> None:
        # Removing comes first, since some servers collect whatever is closed; others cannot remove an open file.
        removed = False
        with self._session.tidying(), suppress(SFTPError):
            self._session.call(self._sftp.remove(self._full(name)))
            removed = True
        with self._session.tidying():
            upload.close()
        if not removed:
            with self._session.tidying():
                self.remove(name)

    def _cannot_write(self, name: str, error: SFTPError) -> EtlFeedError:
        start = f"Cannot write {name} in {self._where}: {error.reason}."
        if isinstance(error, REFUSED):
            return PermanentError(f"{start} Ask the server's owner to let this user create files there.")
        return EtlFeedError(f"{start} The server may be out of space or over a quota: ask its owner.")

    def _gone(self, name: str) -> EtlFeedError:
        kind = PermanentError if name in self._vanished else EtlFeedError
        return kind(
            f"{name} was gone from {self._where} before it could be renamed. If the server collects each file as "
            "soon as it is closed, set `upload: direct` for this tenant."
        )

    def _no_folder(self) -> PermanentError:
        return PermanentError(
            f"There is no folder {self._where}. Correct `remote_dir`, or ask the server's owner to create it."
        )

    def _full(self, name: str) -> str:
        if "/" in name or "\0" in name or name in ("", ".", ".."):
            raise PermanentError(f"{name!r} is not a bare file name. Correct `to_file`.")
        return posixpath.join(self._path, name)

    def _note(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)

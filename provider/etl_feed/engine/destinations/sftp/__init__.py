"""SSH and SFTP behind a synchronous API. asyncssh is imported at the first login, since it is slow to load."""

from etl_feed.engine.destinations.sftp.server import SshServer

__all__ = ["SshServer"]

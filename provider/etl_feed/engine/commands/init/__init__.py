"""Proposing a feed from a live database, for `init`."""

from etl_feed.engine.commands.init.proposal import Proposal, propose
from etl_feed.engine.commands.init.text import feed_file_text

__all__ = ["Proposal", "feed_file_text", "propose"]

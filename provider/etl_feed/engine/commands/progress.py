"""How far a receiver has come, and so which files it takes: the rule of `model.turn`, applied to manifests."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import pairwise

from etl_feed.engine.model.errors import FeedError
from etl_feed.engine.model.manifest import ManifestHead

_GIVE_THE_TIME = "Give --after the `time` of the last file loaded, from etl_feed_position or that file's manifest."


def in_order(manifests: Sequence[ManifestHead]) -> list[ManifestHead]:
    """By sequence, unless the numbers have started again."""
    by_number = sorted(manifests, key=lambda each: (each.sequence, _time_of(each)))
    times = [each.time for each in by_number if each.time]
    return by_number if times == sorted(times) else sorted(by_number, key=_time_of)


def _time_of(manifest: ManifestHead) -> datetime:
    return manifest.time or datetime.min.replace(tzinfo=UTC)


@dataclass(frozen=True)
class Progress:
    """The last file that a receiver has loaded; sequence 0 for none. Times decide where both sides have one."""

    sequence: int | None
    time: datetime | None = None

    @classmethod
    def parse(cls, text: str) -> "Progress":
        """A number, or a time as databases print it, which is UTC if it has no zone."""
        if re.fullmatch("[0-9]{1,18}", text := text.strip()):
            return cls(int(text))
        try:
            time = datetime.fromisoformat(re.sub(r"-(\d\d)\.(\d\d)\.(?=\d\d)", r" \1:\2:", text).replace(" +", "+"))
        except ValueError:
            raise FeedError(
                f"--after takes a sequence, or a time such as 2026-12-25T02:00:01.204518, and not {text!r}."
            ) from None
        return cls(None, time if time.tzinfo else time.replace(tzinfo=UTC))

    def among(self, manifests: Sequence[ManifestHead]) -> "Progress":
        """With the half that was not given, as far as these manifests tell it. They are in order."""
        timed = [each for each in manifests if each.time]
        if self.time:
            numbers = [each.sequence for each in timed if each.time == self.time]
            numbers += [each.after for each in timed if each.after and each.after_time == self.time]
            if not numbers and len(timed) < len(manifests):
                raise FeedError("Some of these manifests have no time. Give --after the last sequence loaded.")
            return Progress(numbers[0] if numbers else None, self.time)
        if not (self.sequence and timed):
            return self
        times = {each.time for each in timed if each.sequence == self.sequence}
        times |= {each.after_time for each in timed if each.after == self.sequence and each.after_time}
        has_restarted = any(first.sequence > second.sequence for first, second in pairwise(timed))
        if len(times) > 1 or (not times and (has_restarted or manifests[-1].sequence < self.sequence)):
            raise FeedError(
                f"Sequence {self.sequence} does not tell which of these files are loaded: their numbers may have "
                f"started again. {_GIVE_THE_TIME}"
            )
        return Progress(self.sequence, next(iter(times), None))

    def has(self, manifest: ManifestHead) -> bool:
        if self.time and manifest.time:
            return manifest.time <= self.time
        return manifest.sequence <= (self.sequence or 0)

    def can_take(self, manifest: ManifestHead) -> bool:
        """False also for a manifest of release 0.1.0, which does not say what it needs."""
        if manifest.after is None or self.has(manifest):
            return False
        if manifest.after == 0 or (self.sequence == 0 and manifest.whole):
            return True
        if self.time and manifest.after_time:
            return manifest.after_time <= self.time
        return manifest.after <= (self.sequence or 0)
